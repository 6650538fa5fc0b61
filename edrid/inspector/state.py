"""Runs, actions and attempts, as far as the action stream has described them."""

from collections import OrderedDict
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from msgspec import Raw, Struct, field
from msgspec.json import decode
from msgspec.structs import replace

from edrid.audit import FAILURES, AgentActionOutcome, AgentActionPhase
from edrid.encoding import encode

_RECORD_BYTES = 64
"""Charged for the ids and times of every run, action and attempt, so that none is free."""
_NEVER = datetime.max.replace(tzinfo=UTC)


def _unpacked(content: Raw | None) -> Any:
    return None if content is None else decode(content)


class AttemptState(Struct, gc=False):
    """One try at an action. Its start and its end are separate events, and either may be missing."""

    attempt: int
    started_at: datetime | None = None
    ended_at: datetime | None = None
    phase: AgentActionPhase | None = None
    outcome: AgentActionOutcome | None = None
    duration: float | None = None
    usage: dict[str, Any] | None = None
    request: Any = None
    """Inside the store, content is encoded JSON, so that `max_bytes` is close to the memory it takes."""
    response_data: Any = None
    error: dict[str, Any] | None = None
    bytes: int = 0
    model: str | None = None
    metadata: dict[str, Any] = {}
    event_ids: tuple[UUID, ...] = ()

    @property
    def start_missing(self) -> bool:
        return self.started_at is None

    @property
    def terminal_missing(self) -> bool:
        return self.ended_at is None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES or (self.outcome is None and self.phase is AgentActionPhase.ERROR)

    def measure(self) -> int:
        held = (self.model, self.usage, self.metadata, self.error, self.request, self.response_data)
        return _RECORD_BYTES + len(encode(held))

    def detached(self) -> "AttemptState":
        usage, metadata, error = deepcopy((self.usage, self.metadata, self.error))
        return replace(
            self,
            usage=usage,
            metadata=metadata,
            error=error,
            request=_unpacked(self.request),
            response_data=_unpacked(self.response_data),
        )


class ActionState(Struct, gc=False):
    """One operation, with the attempts that the store still holds. The latest gives `metadata`."""

    action_id: UUID
    root_action_id: UUID
    parent_action_id: UUID | None = None
    namespace: str = ""
    operation: str = ""
    name: str | None = None
    agent: str | None = None
    model: str | None = None
    provider: str | None = None
    metadata: dict[str, Any] = {}
    attempts: dict[int, AttemptState] = {}
    truncated: bool = False
    bytes: int = 0

    @property
    def first(self) -> AttemptState:
        return self.attempts[min(self.attempts)]

    @property
    def latest(self) -> AttemptState:
        return self.attempts[max(self.attempts)]

    @property
    def first_seen_at(self) -> datetime:
        first = self.first
        return first.started_at or first.ended_at or _NEVER

    @property
    def start_missing(self) -> bool:
        return any(attempt.started_at is None for attempt in self.attempts.values())

    @property
    def terminal_missing(self) -> bool:
        return any(attempt.ended_at is None for attempt in self.attempts.values())

    def measure(self) -> int:
        names = (self.namespace, self.operation, self.name, self.agent, self.model, self.provider)
        size = _RECORD_BYTES + len(encode(names))
        for attempt in self.attempts.values():
            size += attempt.bytes
        return size

    def detached(self) -> "ActionState":
        attempts = {number: attempt.detached() for number, attempt in sorted(self.attempts.items())}
        return replace(self, metadata=deepcopy(self.metadata), attempts=attempts)


class RunState(Struct, gc=False):
    """One invocation of an agent, known by its root action."""

    root_action_id: UUID
    generation_id: UUID
    revision: int = 0
    run_id: str | None = None
    conversation_id: str | None = None
    agent: str | None = None
    created_at: datetime | None = None
    """This and `updated_at` are by the store's clock."""
    updated_at: datetime | None = None
    actions: OrderedDict[UUID, ActionState] = field(default_factory=OrderedDict)
    truncated: bool = False
    event_ids: set[UUID] = set()
    bytes: int = 0
    edri_event_id: UUID | None = None
    first_action_at: datetime = _NEVER
    """The earliest time on any of its events. The listing is ordered and filtered by it."""
    # Kept up as events arrive, so that a summary costs the same however long the run is.
    root: ActionState | None = None
    failures: int = 0
    half_seen_attempts: int = 0
    missing_parents: set[UUID] = set()
    forgotten_until: datetime | None = None
    """The latest time on the events of actions that were trimmed. It keeps a replay from reviving them."""

    def __post_init__(self) -> None:
        self.root = self.actions.get(self.root_action_id)

    @property
    def completed(self) -> bool:
        root = self.root
        return root is not None and not root.latest.terminal_missing

    @property
    def outcome(self) -> AgentActionOutcome | None:
        root = self.root
        return None if root is None else root.latest.outcome

    @property
    def failed(self) -> bool:
        """Some attempt ended in an error or a timeout, even if the run recovered."""
        return self.failures > 0

    @property
    def partial(self) -> bool:
        """A start, an end, a parent or the root was never seen, or retention has removed something."""
        return bool(self.truncated or self.half_seen_attempts or self.missing_parents or self.root is None)

    @property
    def caused_by(self) -> UUID | None:
        """The action, in another run, that started this one."""
        root = self.root
        if root is None or "caused_by" not in root.metadata:
            return None
        try:
            return UUID(str(root.metadata["caused_by"]))
        except ValueError:
            return None

    def measure_identity(self) -> int:
        return _RECORD_BYTES + len(encode((self.run_id, self.conversation_id, self.agent)))

    def measure(self) -> int:
        return self.measure_identity() + sum(action.bytes for action in self.actions.values())

    def detached(self) -> "RunState":
        return replace(
            self,
            actions=OrderedDict((key, action.detached()) for key, action in self.actions.items()),
            event_ids=set(self.event_ids),
            missing_parents=set(self.missing_parents),
        )
