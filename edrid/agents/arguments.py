"""Keeps a call's arguments the same from the moment that they are shown to the moment that they run."""

from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext, Tool, ToolCallPart, ToolsetTool
from pydantic_core import to_json

from edrid.encoding import explain
from edrid.errors import Invalid
from edrid.tools import GuardrailBlocked, ToolArgsInvalid, ToolUsageError, exact_json
from edrid.tools.pydantic_ai import arguments_to_approve, spec_of

Json = dict[str, Any]


def exact(tool: ToolsetTool[Any] | Tool[Any], args: Json, raw: Json) -> Json:
    """Arguments that passed Pydantic AI's validation, as JSON. A registry tool validates its own.

    Where they have no JSON form, the `raw` ones that they came from stand for them.
    """
    spec = spec_of(tool)
    try:
        return exact_json(spec.validate(args) if spec else args)
    except ToolUsageError:
        return raw


def comes_to(tool: ToolsetTool[Any], args: Json, raw: Json, wanted: Json) -> bool:
    try:
        return exact(tool, args, raw) == wanted
    except ToolArgsInvalid:
        return False


def _validate(tool: ToolsetTool[Any] | Tool[Any], raw: Json, context: Any = None) -> Json:
    validator = tool.function_schema.validator if isinstance(tool, Tool) else tool.args_validator
    return exact(tool, validator.validate_json(to_json(raw), context=context), raw)


def validated(tool: ToolsetTool[Any], raw: Json, context: Any) -> Json | None:
    """What the tool would run with, or None if `raw` is not valid. No hook or tool runs."""
    try:
        return _validate(tool, raw, context)
    except (ValidationError, ToolArgsInvalid):
        return None


def spelling(tool: ToolsetTool[Any], raw: Json, wanted: Json, context: Any = None) -> Json | None:
    """Raw arguments that validate to exactly `wanted`, if there are any.

    The first candidate fails on a `default_factory`, and the last on an alias or a validator that converts.
    """
    properties = tool.tool_def.parameters_json_schema.get("properties", {})
    defaults = {name: value for name, value in wanted.items() if name in properties}
    candidates = (raw, defaults | raw, wanted)
    return next((each for each in candidates if validated(tool, each, context) == wanted), None)


async def to_show(
    tool: ToolsetTool[Any], call: ToolCallPart, args: Json | None, ctx: RunContext[Any]
) -> Json:
    """What an approver sees: the arguments after validation, and after a registry tool's guardrails.

    `args` are those that Pydantic AI validated, if it came that far.
    """
    raw = call.args_as_dict()
    try:
        if spec_of(tool):
            return exact_json(await arguments_to_approve(tool, raw if args is None else args, ctx))
        if args is not None:
            return exact(tool, args, raw)
    except (GuardrailBlocked, ToolArgsInvalid, ToolUsageError):
        pass  # the executor refuses the call, whatever is decided
    shown = validated(tool, raw, ctx.validation_context)
    return raw if shown is None else shown


def check_edit(tool: Tool[Any] | None, schema: Json, edit: Json) -> Json:
    """An approver's arguments, validated. For a tool that exists only during a run, by its schema."""
    try:
        if tool is not None:
            return _validate(tool, edit)
    except ValidationError as error:
        raise Invalid(explain(error, "args")) from None
    except ToolArgsInvalid as error:
        raise Invalid(error.message) from None
    except Exception:
        pass  # a validator needs the run's context. The run validates again, and asks if the result differs

    from jsonschema import Draft202012Validator
    from referencing import Registry

    # An empty registry, or a `$ref` in a server's schema would be fetched.
    for problem in Draft202012Validator(schema, registry=Registry()).iter_errors(edit):
        raise Invalid(f"{problem.json_path.replace('$', 'args', 1)}: {problem.message[:300]}")
    return edit
