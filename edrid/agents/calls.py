"""The tool calls of the step in progress, and what has been decided about each."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ModelResponse, ToolCallPart, UnexpectedModelBehavior

from edrid.agents.questions import Decision


@dataclass
class Call:
    """What is known about one tool call of the step in progress."""

    id: str
    args: dict[str, Any] | None = None
    """What the call was approved or first started with, as JSON. It never runs with anything else."""
    validated: dict[str, Any] | None = None
    """What validation and its hooks last made of the arguments. None if one of them deferred the call."""
    decision: Decision | None = None
    asked: bool = False
    """Whether it has asked for approval in this execution."""
    in_doubt: bool = False
    recovery: Decision | None = None
    """The answer, not yet spent, to whether a call in doubt runs again."""

    def note(self, kind: str, decision: Decision) -> None:
        if kind == "recovery":
            self.recovery = decision
        else:
            self.decision = decision
        self.args = decision.args

    def start(self, args: dict[str, Any] | None) -> None:
        self.args, self.in_doubt, self.recovery = args, True, None

    def defer(self) -> None:
        """The tool itself asked for approval, before it did anything."""
        self.args, self.in_doubt = None, False


def check_ids(response: Any) -> None:
    """Pydantic AI compares only calls of one kind. Two with one id would share a decision or a result."""
    calls = response.tool_calls if isinstance(response, ModelResponse) else []
    if len({call.tool_call_id for call in calls}) < len(calls):
        raise UnexpectedModelBehavior("Two tool calls of one response have the same id.")


def show_edits(messages: list[Any], calls: dict[str, Call]) -> None:
    """Put edited arguments into the last response, so that the history shows what really runs."""
    edits: dict[str, Any] = {
        call.id: call.decision.edited_args
        for call in calls.values()
        if call.decision and call.decision.edited_args is not None
    }
    if edits and isinstance(response := messages[-1], ModelResponse):
        parts = [
            replace(part, args=edits[part.tool_call_id])
            if isinstance(part, ToolCallPart) and part.tool_call_id in edits
            else part
            for part in response.parts
        ]
        messages[-1] = replace(response, parts=parts)
