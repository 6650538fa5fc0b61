"""A decision on its way from a host that keeps approvals itself to the one call that it is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from edrid.tools.calls import ApprovalDecision, ToolContext


@dataclass(slots=True)
class _Handover:
    call_id: str
    tool_name: str
    run_id: str | None
    decision: ApprovalDecision | None


_handover: ContextVar[_Handover | None] = ContextVar("edrid.approved_call", default=None)


@contextmanager
def approved_call(
    tool_call_id: str, tool_name: str, decision: ApprovalDecision, *, run_id: str | None = None
) -> Iterator[None]:
    """Hand `decision`, once, to the executor of this call, in place of its port.

    The caller has checked the arguments, applied any edit and made `ctx.tool_call_approved` true.
    `tool_name` is the name that the model used. With `run_id`, Pydantic AI's own, no other run can take it.
    """
    handover = _Handover(tool_call_id, tool_name, run_id, decision)
    token = _handover.set(handover)
    try:
        yield
    finally:
        handover.decision = None  # a task started inside keeps its copy of the context
        _handover.reset(token)


def take_decision(ctx: ToolContext, tool_name: str | None) -> ApprovalDecision | None:
    """Spend the decision handed over for this call, if there is one."""
    handover = _handover.get()
    if (
        handover is None
        or (handover.call_id, handover.tool_name) != (ctx.call_id, tool_name)
        or handover.run_id not in (None, ctx.run_id)
    ):
        return None
    decision, handover.decision = handover.decision, None
    return decision
