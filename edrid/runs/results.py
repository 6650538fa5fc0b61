"""A tool call's outcome as a journal entry, and back."""

from typing import Any

from msgspec import Raw
from pydantic_ai import ModelRequest, ModelRetry, ToolCallPart, ToolReturn, ToolReturnPart, UserPromptPart
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError

from edrid.errors import EdridError
from edrid.runs import history
from edrid.runs.entries import Returned

FOR_THE_MODEL = (ToolRetryError, ToolFailedError, ModelRetry, ToolFailed)
"""Exceptions that become a call's result, and do not end the run."""


def returned(call: ToolCallPart, outcome: Any) -> Returned:
    """`outcome` is what the tool returned, one of `FOR_THE_MODEL`, or a part that the library made."""
    name, call_id = call.tool_name, call.tool_call_id
    parts: list[Any]
    match outcome:
        case ToolReturnPart():
            parts = [outcome]
        case ToolRetryError():
            parts = [outcome.tool_retry]
        case ToolFailedError():
            parts = [outcome.tool_failed]
        case ModelRetry() | ToolFailed():
            kind: Any = "retried" if isinstance(outcome, ModelRetry) else "failed"
            parts = [ToolReturnPart(name, outcome.message, call_id, outcome=kind)]
        case ToolReturn():
            parts = [ToolReturnPart(name, outcome.return_value, call_id, metadata=outcome.metadata)]
            parts += [UserPromptPart(outcome.content)] if outcome.content else []
        case _:
            parts = [ToolReturnPart(name, outcome, call_id)]
    try:
        message = history.dump(ModelRequest(parts))
        if not isinstance(outcome, str):  # what is stored must load again, or it would wedge the conversation
            history.load([message])
    except (ValueError, TypeError, RecursionError) as error:
        raise EdridError(
            f"The tool {name!r} returned something that cannot be stored as JSON. Return text, numbers, "
            "lists, dicts, dataclasses or Pydantic models.",
            kind="tool-result-unstorable",
        ) from error
    revealed = outcome.tools if isinstance(outcome, ToolReturn) else None
    return Returned(call_id, Raw(message), revealed, call.ui_visibility)


def replay(entry: Returned) -> Any:
    """Return or raise what the call did the first time."""
    part: Any
    part, *added = history.load([entry.message])[0].parts
    if part.outcome == "retried":
        raise ToolRetryError(part)
    if part.outcome != "success":
        raise ToolFailedError(part)
    content: Any = added[0].content if added else None  # type: ignore[union-attr]
    return ToolReturn(part.content, content=content, metadata=part.metadata, tools=entry.revealed)
