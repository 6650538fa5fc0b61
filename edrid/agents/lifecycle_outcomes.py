"""What Pydantic AI's exceptions mean for an action. It uses them for control flow as much as for failure."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from pydantic_ai import exceptions

from edrid.audit import AgentActionOutcome, outcome_of

_DEFERRALS = (exceptions.ApprovalRequired, exceptions.CallDeferred)
_TIMEOUTS = (exceptions.ModelTimeoutError, exceptions.ModelRequestTimeout, exceptions.RunTimedOut)
_TOLD_TO_MODEL = (
    exceptions.ModelRetry,
    exceptions.ToolRetryError,
    exceptions.ToolRetriesExceeded,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
)
_TIMER_SLACK = timedelta(milliseconds=5)  # the loop rounds timers, so one may fire just before its time
_MAX_CHAIN = 8


def run_outcome(deadline: datetime | None) -> Callable[[BaseException], AgentActionOutcome]:
    """`outcome_of` within a run. Its own `timeout=`, which ends at `deadline`, arrives as a cancellation."""

    def classify(error: BaseException) -> AgentActionOutcome:
        cls = type(error)
        if issubclass(cls, _DEFERRALS):
            return AgentActionOutcome.DEFERRED
        if issubclass(cls, _TIMEOUTS):
            return AgentActionOutcome.TIMEOUT
        outcome = AgentActionOutcome.CANCELLED if cls is exceptions.RunCancelled else outcome_of(error)
        if (
            outcome is AgentActionOutcome.CANCELLED
            and deadline
            and datetime.now(UTC) + _TIMER_SLACK >= deadline
        ):
            return AgentActionOutcome.TIMEOUT
        return outcome

    return classify


def deferred_by(error: BaseException) -> bool:
    """Whether validation raised `error` to defer the call. The type that carries a deferral is private."""
    for _ in range(_MAX_CHAIN):
        if not type(error).__module__.startswith("pydantic_ai.") or error.__cause__ is None:
            break
        error = error.__cause__
    return issubclass(type(error), _DEFERRALS)


def timed_out_by(error: BaseException) -> bool:
    """Whether `error` is how a tool's timeout gets reported to the model."""
    for _ in range(_MAX_CHAIN):
        if not issubclass(type(error), _TOLD_TO_MODEL):
            break
        if (cause := error.__context__ if error.__cause__ is None else error.__cause__) is None:
            break
        error = cause
    return issubclass(type(error), TimeoutError)
