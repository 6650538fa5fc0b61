"""Checks and rewrites around a call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import structlog

from edrid.router import call
from edrid.tools.calls import ToolCall, ToolContext
from edrid.tools.errors import GuardrailBlocked, ToolUsageError

log = structlog.get_logger()

Before = Callable[[ToolCall, ToolContext], Any]
After = Callable[[ToolCall, Any, ToolContext], Any]


@dataclass(frozen=True, slots=True)
class Guardrail:
    """`before(call, ctx)` may return new arguments, and `after(call, result, ctx)` a new result.

    Either returns `None` to change nothing, and raises `GuardrailBlocked` to block.
    """

    before: Before | None = None
    after: After | None = None


def as_guardrails(given: Iterable[Guardrail | Before]) -> tuple[Guardrail, ...]:
    """A bare function is a `before`."""
    if not isinstance(given, Iterable):
        raise ToolUsageError("guardrails takes a list, such as guardrails=[check].")
    guardrails = tuple(each if isinstance(each, Guardrail) else Guardrail(each) for each in given)
    for each in guardrails:
        hooks = [hook for hook in (each.before, each.after) if hook is not None]
        if not hooks or not all(map(callable, hooks)):
            raise ToolUsageError("A guardrail is a function, or Guardrail(before=function, after=function).")
    return guardrails


async def consult(hook: Callable[..., Any], tool_call: ToolCall, *rest: Any) -> Any:
    """The hook's answer. One that breaks blocks the call."""
    try:
        return await call(hook, tool_call, *rest)
    except GuardrailBlocked:
        raise
    except Exception as error:
        log.exception("guardrail failed", tool=tool_call.name)
        raise GuardrailBlocked(f"A guardrail of {tool_call.name!r} failed.") from error
