"""What the store may keep, and what it reports about itself."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from uuid import UUID

from msgspec import Struct


@dataclass(frozen=True)
class StoreLimits:
    """Each bounds the whole store, indexes included, except `max_attempts_per_action`."""

    max_runs: int = 256
    max_actions: int = 8192
    max_attempts_per_action: int = 32
    max_bytes: int = 16 * 2**20
    ttl: timedelta | None = None
    """A run is forgotten this long after its last action."""

    def __post_init__(self) -> None:
        for name in ("max_runs", "max_actions", "max_attempts_per_action", "max_bytes"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
        if self.ttl is not None and not (isinstance(self.ttl, timedelta) and self.ttl > timedelta(0)):
            raise ValueError(f"ttl must be a positive duration, not {self.ttl!r}.")


@dataclass(frozen=True)
class StoreStats:
    """What the store holds, and what it knows that it has let go."""

    runs: int
    actions: int
    attempts: int
    bytes: int
    incomplete_runs: int
    dedupe_entries: int
    evicted_runs: int
    """Runs removed whole, by a limit or by age."""
    trimmed_runs: int
    """Runs that lost actions, attempts or content to a limit."""
    limits: StoreLimits
    unfiled_actions: int = 0
    """Events that named no run, or an action of another run."""
    evicted_until: datetime | None = None
    """When the newest evicted run began. Up to this time, the history has holes."""


class ChangeKind(StrEnum):
    UPDATED = "updated"
    INVALIDATED = "invalidated"
    """The run is gone from the store: drop any copy of it."""


class StoreChange(Struct, frozen=True, gc=False):
    """A revision compares only within its generation: a run that is evicted and seen again restarts at 1."""

    kind: ChangeKind
    root_action_id: UUID
    generation_id: UUID
    revision: int
    action_id: UUID | None = None
    run_id: str | None = None
    agent: str | None = None
