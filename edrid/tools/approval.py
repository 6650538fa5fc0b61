"""Whether a call needs a decision, and the ports that give one."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import structlog

from edrid.router import call, clocks_stopped
from edrid.tools.arguments import digest
from edrid.tools.calls import ApprovalDecision, ApprovalRequest, ToolCall, ToolContext
from edrid.tools.errors import ApprovalDenied, ApprovalPending, ToolUsageError
from edrid.tools.spec import ToolSpec

log = structlog.get_logger()

REMEMBERED_REQUESTS = 10_000

Answer = ApprovalDecision | bool


@runtime_checkable
class ApprovalPort(Protocol):
    def review(self, request: ApprovalRequest) -> Answer | Awaitable[Answer]:
        """Decide one call, sync or async. Raising, or any answer but a clear yes, denies it."""


class CallbackApproval:
    """Asks a function, sync or async."""

    def __init__(self, callback: Callable[[ApprovalRequest], Answer | Awaitable[Answer]]) -> None:
        if not callable(callback):
            raise ToolUsageError("CallbackApproval takes a function of one ApprovalRequest.")
        self._callback = callback

    async def review(self, request: ApprovalRequest) -> ApprovalDecision:
        return as_decision(await call(self._callback, request))


class AutoApprove:
    async def review(self, request: ApprovalRequest) -> ApprovalDecision:
        return ApprovalDecision(True, decided_by="auto")


class AutoDeny:
    def __init__(self, reason: str | None = None) -> None:
        self._reason = reason

    async def review(self, request: ApprovalRequest) -> ApprovalDecision:
        return ApprovalDecision(False, reason=self._reason, decided_by="auto")


class DeferredApproval:
    """Review out of band, from any thread. A decision serves one run id, call id, tool and arguments, once.

    Past `REMEMBERED_REQUESTS` it forgets the request asked about longest ago, which is then asked anew.
    """

    def __init__(self) -> None:
        self._requests: OrderedDict[tuple[str, ...], ApprovalRequest] = OrderedDict()
        self._decisions: dict[tuple[str, ...], ApprovalDecision] = {}
        self._lock = threading.Lock()

    def pending(self) -> list[ApprovalRequest]:
        """The requests that have no decision."""
        with self._lock:
            return [request for key, request in self._requests.items() if key not in self._decisions]

    def decide(self, request: ApprovalRequest, decision: Answer) -> None:
        """Answer a pending request. The first answer stands."""
        key = _identity(request)
        with self._lock:
            if key not in self._requests or key in self._decisions:
                raise ToolUsageError("That request is not pending. Decide one from pending(), unchanged.")
            self._decisions[key] = as_decision(decision)

    async def review(self, request: ApprovalRequest) -> ApprovalDecision:
        return self.take([request])[0]

    def take(self, requests: Sequence[ApprovalRequest]) -> list[ApprovalDecision]:
        """Register them all, then spend all their decisions, or none and raise `ApprovalPending`."""
        keys = [_identity(request) for request in requests]
        with self._lock:
            for key, request in zip(keys, requests, strict=True):
                self._requests.setdefault(key, request)
                self._requests.move_to_end(key)
            while len(self._requests) > max(REMEMBERED_REQUESTS, len(keys)):
                self._decisions.pop(self._requests.popitem(last=False)[0], None)
            if waiting := sum(key not in self._decisions for key in keys):
                raise ApprovalPending(f"Calls that wait for a decision: {waiting}. Decide, then ask again.")
            for key in keys:
                self._requests.pop(key, None)
            spent = ApprovalDecision(False, reason="Its decision served another call.")
            return [self._decisions.pop(key, spent) for key in keys]


def _identity(request: ApprovalRequest) -> tuple[str, ...]:
    return request.run_id, request.call_id, request.tool, digest(request.args)


def as_decision(answer: object) -> ApprovalDecision:
    """Only `True`, or a well-formed decision that holds it, is a yes."""
    if isinstance(answer, bool):
        return ApprovalDecision(answer)
    if (
        isinstance(answer, ApprovalDecision)
        and isinstance(answer.approved, bool)
        and isinstance(answer.edited_args, Mapping | None)
    ):
        return answer
    return ApprovalDecision(False, reason="The approver gave no clear answer.")


def denial(tool: str, reason: str | None) -> ApprovalDenied:
    return ApprovalDenied(f"The call to {tool!r} was denied" + (f": {reason}" if reason else "."))


def require_port(port: object) -> None:
    if not isinstance(port, ApprovalPort) or isinstance(port, type):
        raise ToolUsageError(
            "An approval port is an object with review(), such as CallbackApproval(function)."
        )


async def ask(port: ApprovalPort, request: ApprovalRequest) -> ApprovalDecision:
    """The port's decision. A port that breaks denies."""
    try:
        with clocks_stopped():
            return as_decision(await call(port.review, request))
    except ApprovalPending:
        raise
    except Exception:
        log.exception("approval port failed", tool=request.tool)
        return ApprovalDecision(False, reason="The approver failed.")


async def needs_approval(spec: ToolSpec, tool_call: ToolCall, ctx: ToolContext) -> bool:
    """What `confirm` says of this call. A rule that raises, or answers with no bool, denies it."""
    if isinstance(spec.confirm, bool):
        return spec.confirm
    try:
        answer = await call(spec.confirm, tool_call, ctx)
    except Exception as error:
        log.exception("confirm rule failed", tool=spec.name)
        raise denial(spec.name, "Its confirm rule failed.") from error
    if not isinstance(answer, bool):
        log.error("confirm rule must return True or False", tool=spec.name, returned=type(answer).__name__)
        raise denial(spec.name, "Its confirm rule answered neither True nor False.")
    return answer
