"""What a function's signature and docstring say about it as a tool."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from edrid.tools.calls import ToolContext
from edrid.tools.errors import ToolUsageError

# NaN is refused because it fails every comparison, and so would slip under a rule like `amount > 100`.
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=True)


class _Untitled(GenerateJsonSchema):
    """A title repeats its field's name, and costs tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """Raises `ToolUsageError` for a function that a model could not call."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ToolUsageError(f"Tool {name!r} is a generator. Return its result instead.")
        documented = function.func if isinstance(function, partial) else function
        self.description, notes = _read_docstring(inspect.getdoc(documented) or "")
        self.context_parameters: list[str] = []
        fields = {}
        for parameter in _parameters(name, function):
            if parameter.annotation in (ToolContext, ToolContext | None):
                self.context_parameters.append(parameter.name)
            else:
                fields[parameter.name] = _annotation(parameter, notes.get(parameter.name))
        try:
            arguments = with_config(_CONFIG)(TypedDict(name, fields))  # type: ignore[operator]
            self.adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(arguments)
            self.json_schema = self.adapter.json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise ToolUsageError(
                f"A parameter of tool {name!r} has a type that JSON cannot describe. "
                "Use a type that Pydantic knows, or ToolContext for the run's ids and deps."
            ) from error
        self.json_schema.pop("title", None)


def _parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    except NameError as error:
        raise ToolUsageError(
            f"An annotation of tool {name!r} names {error.name!r}. Define it in the module, before the tool."
        ) from error
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ToolUsageError(
                f"Parameter {parameter.name!r} of tool {name!r} is {parameter.kind.description}. "
                "A model passes each argument by name, so make it an ordinary parameter."
            )
    bound = function.keywords if isinstance(function, partial) else ()
    return [parameter for parameter in parameters if parameter.name not in bound]


def _annotation(parameter: inspect.Parameter, note: str | None) -> Any:
    annotation: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    if parameter.default is None:
        # With `limit: int = None`, the filled-in default must validate when an approval sends it back.
        annotation = annotation if _admits_none(annotation) else annotation | None
    if note:
        annotation = Annotated[annotation, Field(description=note)]
    if (default := parameter.default) is not parameter.empty:
        annotation = Annotated[annotation, default if isinstance(default, FieldInfo) else Field(default)]
    return annotation


def _admits_none(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _admits_none(get_args(annotation)[0])
    return annotation is Any or annotation | None == annotation


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter, from Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import griffe  # slow to import

    # The style is told by patterns that need a line break on each side.
    style, _ = griffe.infer_docstring_style(griffe.Docstring(f".\n{text}\n."))
    if style is None:
        return text, {}
    paragraphs = []
    notes: dict[str, str] = {}
    for section in griffe.Docstring(f"\n{text}").parse(style, warnings=False):
        if isinstance(section, griffe.DocstringSectionParameters):
            notes |= {each.name: each.description for each in section.value}
        elif isinstance(section, griffe.DocstringSectionText):
            paragraphs.append(section.value)
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            paragraphs.append(f"{section.title}: {section.value.contents}")
        elif isinstance(section, griffe.DocstringSectionReturns):
            paragraphs.append("Returns: " + " ".join(each.description for each in section.value))
    return "\n\n".join(paragraphs), notes
