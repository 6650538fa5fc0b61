"""A function described as a tool."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack, overload

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from edrid.encoding import explain
from edrid.tools.arguments import exact_json
from edrid.tools.calls import ToolCall, ToolContext
from edrid.tools.errors import ToolArgsInvalid, ToolFailed, ToolUsageError
from edrid.tools.guardrails import Before, Guardrail, as_guardrails
from edrid.tools.signature import Signature

Function = Callable[..., Any]
Rule = Callable[[ToolCall, ToolContext], bool | Awaitable[bool]]


class ToolOptions(TypedDict, total=False):
    name: str | None
    confirm: bool | Rule
    timeout: float | None
    retries: int
    idempotent: bool
    guardrails: Iterable[Guardrail | Before]
    targets: Iterable[str] | None


class ToolSpec:
    """A tool and its policy. It is not callable, so that nothing runs it past its gate by accident."""

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        confirm: bool | Rule = False,
        timeout: float | None = None,
        retries: int = 0,
        idempotent: bool = False,
        guardrails: Iterable[Guardrail | Before] = (),
        targets: Iterable[str] | None = None,
    ) -> None:
        if not callable(function):
            raise ToolUsageError("A tool is made from a function. Give options by keyword: tool(name=...).")
        self.name: str = getattr(function, "__name__", "") if name is None else name
        for valid, fix in (
            (re.fullmatch(r"[\w.-]{1,64}", self.name, re.ASCII), "name is 1 to 64 of A-Z a-z 0-9 _ . -"),
            (isinstance(confirm, bool) or callable(confirm), "confirm is True, False or a rule (call, ctx)"),
            (timeout is None or (isinstance(timeout, int | float) and timeout > 0), "timeout is above 0"),
            (isinstance(retries, int) and retries >= 0, "retries is a whole number, 0 or more"),
            (isinstance(idempotent, bool), "idempotent is True or False"),
        ):
            if not valid:
                raise ToolUsageError(f"Tool {self.name!r}: {fix}.")
        self.function = function
        self.confirm = confirm
        self.timeout = timeout
        self.retries = retries
        self.idempotent = idempotent
        self.guardrails = as_guardrails(guardrails)
        self.targets = frozenset([targets] if isinstance(targets, str) else targets or ())
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        signature = Signature(self.name, function)
        self.description = signature.description
        self.json_schema = signature.json_schema
        self.context_parameters = signature.context_parameters
        self._adapter = signature.adapter

    def __repr__(self) -> str:
        return f"<ToolSpec {self.name}>"

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, with defaults filled in, or `ToolArgsInvalid`.

        `args` are read as JSON, as a model would send them, so the result shares no object with them.
        """
        if not isinstance(args, Mapping):
            raise ToolArgsInvalid(f"The arguments of {self.name!r} must be an object.")
        try:
            text = to_json(exact_json(args))
        except (ToolUsageError, PydanticSerializationError, UnicodeError, RecursionError):
            raise ToolArgsInvalid(f"The arguments of {self.name!r} cannot be written as JSON.") from None
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ToolArgsInvalid(f"Invalid arguments for {self.name!r}: {explain(error)}") from None
        except Exception as error:
            raise ToolFailed(f"A validator of {self.name!r} raised {type(error).__name__}.") from error


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> ToolSpec: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], ToolSpec]: ...
def tool(function: Function | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Turn a function, sync or async, into a `ToolSpec`. Use it as `@tool` or `@tool(...)`."""
    return partial(ToolSpec, **options) if function is None else ToolSpec(function, **options)
