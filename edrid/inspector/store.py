"""A bounded, in-memory history of runs. It may forget, but it never pretends."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

from edrid.audit import AgentAction, new_id
from edrid.inspector import filing
from edrid.inspector.listing import matching, page
from edrid.inspector.records import ChangeKind, StoreChange, StoreLimits, StoreStats
from edrid.inspector.state import ActionState, AttemptState, RunState


class InspectorStore:
    """Rebuilds runs from `AgentAction` events that may be shuffled, repeated or missing. Not thread-safe.

    `run`, `runs` and `action` return copies. `held` and `owner` return the store's own
    objects, which are for reading at once.
    """

    def __init__(
        self, *, limits: StoreLimits | None = None, clock: Callable[[], datetime] | None = None
    ) -> None:
        self.limits = limits or StoreLimits()
        self.clock = clock or partial(datetime.now, UTC)
        self._runs: dict[UUID, RunState] = {}
        # The indexes go by `UUID.int`, as hashing a UUID is a call into Python.
        self._owners: dict[int, RunState] = {}
        # Every run is in one of these, the longest untouched first.
        self._finished: OrderedDict[int, RunState] = OrderedDict()
        self._unfinished: OrderedDict[int, RunState] = OrderedDict()
        self._invalidations: list[StoreChange] = []
        self._bytes = self._attempts = self._events = 0
        self._evicted = self._trimmed = self._unfiled = 0
        self._evicted_until: datetime | None = None

    def ingest(self, action: AgentAction) -> tuple[StoreChange, ...]:
        """Apply one event. Returns an invalidation for each run removed, then the update if it is news."""
        payload = filing.copy_payload(action)
        now = self.clock()
        self._expire(now)
        root_id = action.root_action_id
        run = None if root_id is None else self._runs.get(root_id)
        owner = self._owners.get(action.action_id.int)
        if root_id is None or (owner is not None and owner is not run):
            self._unfiled += 1
            return self.drain_changes()
        if run is None:
            run = self._runs[root_id] = RunState(root_id, new_id(), created_at=now)
        state = None if owner is None else run.actions[action.action_id]
        if filing.is_known(run, state, action, payload.at) or self._is_outdated(state, action):
            return self.drain_changes()

        self._apply(run, state, action, payload)
        run.updated_at = now
        run.revision += 1
        if self._finished.pop(root_id.int, None) is None:
            self._unfinished.pop(root_id.int, None)
        if not self._make_room(run):
            self._evict(run)
            return self.drain_changes()
        (self._finished if run.completed else self._unfinished)[root_id.int] = run
        change = StoreChange(
            ChangeKind.UPDATED,
            root_id,
            run.generation_id,
            run.revision,
            action.action_id,
            run.run_id,
            run.agent,
        )
        return (*self.drain_changes(), change)

    def held(self) -> Mapping[UUID, RunState]:
        """Every run, by root action."""
        self._expire(self.clock())
        return self._runs

    def owner(self, action_id: UUID) -> RunState | None:
        self._expire(self.clock())
        return self._owners.get(action_id.int)

    def runs(
        self, *, limit: int | None = None, offset: int | None = None, **filters: Any
    ) -> tuple[list[RunState], int]:
        """A page of the runs that pass the filters of `matching`, and how many matched in all."""
        runs = matching(self.held().values(), **filters)
        return [run.detached() for run in page(runs, limit, offset)], len(runs)

    def run(self, root_action_id: UUID) -> RunState | None:
        run = self.held().get(root_action_id)
        return None if run is None else run.detached()

    def action(self, action_id: UUID) -> tuple[RunState, ActionState] | None:
        """An action and its run."""
        if (owner := self.owner(action_id)) is None:
            return None
        run = owner.detached()
        return run, run.actions[action_id]

    def stats(self) -> StoreStats:
        return StoreStats(
            runs=len(self.held()),
            actions=len(self._owners),
            attempts=self._attempts,
            bytes=self._bytes,
            incomplete_runs=len(self._unfinished),
            dedupe_entries=self._events,
            evicted_runs=self._evicted,
            trimmed_runs=self._trimmed,
            limits=self.limits,
            unfiled_actions=self._unfiled,
            evicted_until=self._evicted_until,
        )

    def clear(self) -> tuple[StoreChange, ...]:
        """Forget every run. This does not count as eviction."""
        for run in list(self._runs.values()):
            self._remove(run)
        return self.drain_changes()

    def drain_changes(self) -> tuple[StoreChange, ...]:
        """Take the invalidations that nobody has been given yet: any read can find that a run expired."""
        changes = tuple(self._invalidations)
        self._invalidations.clear()
        return changes

    def _is_outdated(self, action: ActionState | None, event: AgentAction) -> bool:
        """Whether the event is of an attempt older than those that an already trimmed action keeps."""
        return (
            action is not None
            and action.truncated
            and len(action.attempts) >= self.limits.max_attempts_per_action
            and event.attempt < min(action.attempts)
        )

    def _apply(
        self, run: RunState, action: ActionState | None, event: AgentAction, payload: filing.Payload
    ) -> None:
        before = run.bytes
        filing.identify(run, event, payload.at)
        self._bytes += run.bytes - before
        if action is None:
            action = filing.add_action(run, event)
            self._owners[event.action_id.int] = run
        if payload.content_bytes > self.limits.max_bytes:  # no eviction could make room for it
            payload.request = payload.response_data = None
            self._mark_truncated(run, action)
        self._attempts += event.attempt not in action.attempts
        self._events += 1
        filing.record(run, action, event, payload)
        if len(action.attempts) > self.limits.max_attempts_per_action:
            self._release(run, action.attempts.pop(min(action.attempts)))
            self._mark_truncated(run, action)
        self._remeasure(run, action)

    def _make_room(self, run: RunState) -> bool:
        """Evict other runs, then trim this one, until every limit holds. False if it cannot fit at all."""
        limits = self.limits
        while (
            len(self._runs) > limits.max_runs
            or len(self._owners) > limits.max_actions
            or self._bytes > limits.max_bytes
        ):
            # A run in progress outlasts finished ones, but runs that never end may not take over the store.
            if queue := max(self._finished, self._unfinished, key=len):
                self._evict(next(iter(queue.values())))
            elif not self._trim(run):
                return False
        return True

    def _trim(self, run: RunState) -> bool:
        """Drop the oldest action but the root, or else the root's content. False if there is neither."""
        root = run.root
        for action in run.actions.values():
            if action is not root:
                self._mark_truncated(run)
                self._drop(run, run.actions.pop(action.action_id))
                times = [each.ended_at or each.started_at for each in action.attempts.values()]
                run.forgotten_until = max(filter(None, (run.forgotten_until, *times)))
                return True
        if root is None:
            return False
        for attempt in root.attempts.values():
            if (attempt.request, attempt.response_data) != (None, None):
                attempt.request = attempt.response_data = None
                attempt.bytes = attempt.measure()
                self._mark_truncated(run, root)
                self._remeasure(run, root)
                return True
        return False

    def _mark_truncated(self, run: RunState, action: ActionState | None = None) -> None:
        self._trimmed += not run.truncated
        run.truncated = True
        run.missing_parents.clear()  # the run is partial for good, and this set could outgrow its actions
        if action is not None:
            action.truncated = True

    def _remeasure(self, run: RunState, action: ActionState) -> None:
        growth = action.measure() - action.bytes
        action.bytes += growth
        run.bytes += growth
        self._bytes += growth

    def _release(self, run: RunState, attempt: AttemptState) -> None:
        self._attempts -= 1
        self._events -= len(attempt.event_ids)
        run.event_ids.difference_update(attempt.event_ids)

    def _drop(self, run: RunState, action: ActionState) -> None:
        del self._owners[action.action_id.int]
        for attempt in action.attempts.values():
            self._release(run, attempt)
        run.bytes -= action.bytes
        self._bytes -= action.bytes

    def _expire(self, now: datetime) -> None:
        if (ttl := self.limits.ttl) is None:
            return
        for queue in (self._finished, self._unfinished):
            while queue:
                oldest = next(iter(queue.values()))
                if oldest.updated_at and now - oldest.updated_at < ttl:
                    break
                self._evict(oldest)

    def _evict(self, run: RunState) -> None:
        self._evicted += 1
        self._evicted_until = max(run.first_action_at, self._evicted_until or run.first_action_at)
        self._remove(run)

    def _remove(self, run: RunState) -> None:
        root_id = run.root_action_id
        del self._runs[root_id]
        self._finished.pop(root_id.int, None)
        self._unfinished.pop(root_id.int, None)
        for action_id, action in run.actions.items():
            del self._owners[action_id.int]
            self._attempts -= len(action.attempts)
        self._events -= len(run.event_ids)
        self._bytes -= run.bytes
        self._invalidations.append(
            StoreChange(
                ChangeKind.INVALIDATED, root_id, run.generation_id, run.revision, None, run.run_id, run.agent
            )
        )
