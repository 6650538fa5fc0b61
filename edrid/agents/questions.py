"""How a run asks a person whether a call may run."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from edrid.router import Event, Response


class Question(Struct, frozen=True):
    call_id: str
    tool: str
    args: dict[str, Any]
    """Validated, with defaults filled in: exactly what would run."""
    schema: dict[str, Any]
    kind: Literal["confirm", "recovery"]


class Decision(Struct, frozen=True):
    approval_id: str
    approved: bool
    args: dict[str, Any]
    """What was approved: after an edit, the edit validated."""
    status: str
    edited_args: dict[str, Any] | None = None
    reason: str | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None


class Decisions(Response):
    decisions: list[Decision]


class AskApproval(Event[Decisions]):
    """Puts questions in the inbox and waits for all the answers. Giving up the wait withdraws them."""

    run_id: str
    agent: str
    questions: list[Question]
    timeout: float
