"""One-use proof that a port approved one paused call."""

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import structlog

from edrid.tools.arguments import digest
from edrid.tools.calls import ApprovalDecision
from edrid.tools.errors import ToolArgsInvalid, ToolUsageError
from edrid.tools.executor import Screened
from edrid.tools.spec import ToolSpec

log = structlog.get_logger()

MAX_TOKENS = 256
TOKEN_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Pause:
    """A call that stopped for approval: its arguments as they came, and as the approver sees them."""

    spec: ToolSpec
    call_id: str
    sent: Mapping[str, Any]
    shown: Screened


class Token:
    def __init__(self, anchor: object, pause: Pause, decision: ApprovalDecision) -> None:
        self.anchor = anchor  # held, so that no other object can come to have its id
        self.decision = decision
        self._pause = pause
        self._expires = time.monotonic() + TOKEN_SECONDS
        edit = decision.edited_args
        self._sent = _digest(pause.sent if edit is None else edit)
        self._validated = _digest(pause.shown) if edit is None else _digest(edit, pause.spec)

    @property
    def expired(self) -> bool:
        return time.monotonic() > self._expires

    def covers(self, spec: ToolSpec, call_id: str, args: Mapping[str, Any]) -> bool:
        if spec is not self._pause.spec or call_id != self._pause.call_id or self.expired:
            return False
        # The same input counts too, since a default factory makes it validate differently each time.
        return _same(self._sent, _digest(args)) or _same(self._validated, _digest(args, spec))

    def arguments(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """What to run: the edit, which arrives as `given`, or else the very values that were shown."""
        return deepcopy(self._pause.shown) if self.decision.edited_args is None else given


def _digest(args: Mapping[str, Any], validated_by: ToolSpec | None = None) -> str | None:
    with suppress(ToolArgsInvalid, ToolUsageError, RecursionError):
        return digest(args if validated_by is None else validated_by.validate(args))
    return None


def _same(approved: str | None, given: str | None) -> bool:
    return approved is not None and approved == given


class Tokens:
    """Pauses and tokens, found by the identity of an anchor: the object that stands for the call."""

    def __init__(self) -> None:
        self._pauses: dict[int, Pause] = {}
        self._tokens: OrderedDict[int, Token] = OrderedDict()
        self._lock = threading.Lock()

    def remember(self, anchor: object, pause: Pause) -> None:
        """Keep `pause` for as long as `anchor` lives."""
        if id(anchor) not in self._pauses:
            weakref.finalize(anchor, self._pauses.pop, id(anchor), None)
        self._pauses[id(anchor)] = pause

    def pause_of(self, anchor: object) -> Pause | None:
        return self._pauses.get(id(anchor))

    def issue(self, decided: Sequence[tuple[object, Pause, ApprovalDecision]]) -> None:
        """Give each approved call a token. Any decision withdraws the call's earlier token."""
        approved = [(anchor, pause, decision) for anchor, pause, decision in decided if decision.approved]
        tokens = {id(each[0]): Token(*each) for each in approved[:MAX_TOKENS]}
        dropped = len(approved[MAX_TOKENS:])
        with self._lock:
            for anchor, _, _ in decided:
                self._tokens.pop(id(anchor), None)
            self._tokens.update(tokens)
            while len(self._tokens) > MAX_TOKENS:
                dropped += not self._tokens.popitem(last=False)[1].expired
        if dropped:
            log.warning(
                "too many approval tokens; these calls fall back to the executor's port", count=dropped
            )

    def take(self, anchor: object, spec: ToolSpec, call_id: str, args: Mapping[str, Any]) -> Token | None:
        """Spend the token for exactly this call, if there is one."""
        token = self._tokens.get(id(anchor))
        if token is None or not token.covers(spec, call_id, args):
            return None
        with self._lock:
            return self._tokens.pop(id(anchor)) if self._tokens.get(id(anchor)) is token else None
