"""The manager that watches the audit stream. No run waits on it: the worst that it can do is forget."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any, TypeVar

import structlog
from msgspec import Raw

from edrid.audit import AgentAction, AgentAuditMode
from edrid.encoding import encode, to_builtins
from edrid.errors import Invalid
from edrid.inspector import views
from edrid.inspector.events import (
    AgentInspectorAction,
    AgentInspectorActionResponse,
    AgentInspectorOverview,
    AgentInspectorOverviewResponse,
    AgentInspectorRun,
    AgentInspectorRunResponse,
    AgentInspectorRuns,
    AgentInspectorRunsResponse,
    AgentInspectorStats,
    AgentInspectorStatsResponse,
    AgentInspectorUpdate,
    AgentInspectorUpdateResponse,
)
from edrid.inspector.listing import PAGE_SIZE, matching, page
from edrid.inspector.overview import overview
from edrid.inspector.records import ChangeKind, StoreChange, StoreLimits
from edrid.inspector.store import InspectorStore
from edrid.router import Event, Manager

T = TypeVar("T")

log = structlog.get_logger()


class AgentInspectorManager(Manager):
    """Keeps recent runs in `store`, answers the inspector's queries and publishes `AgentInspectorUpdate`.

    `audit_mode` and `policies` (the switches in effect, by agent) are only reported, in the stats.
    """

    _gather_seconds = 0.15  # only a person reads its updates

    def __init__(
        self,
        *,
        limits: StoreLimits | None = None,
        log_actions: bool = False,
        publish_updates: bool = True,
        clock: Callable[[], datetime] | None = None,
        audit_mode: AgentAuditMode = AgentAuditMode.OFF,
        policies: Mapping[str, Sequence[str]] = {},
    ) -> None:
        self.store = InspectorStore(limits=limits, clock=clock)
        self._log_actions = log_actions
        self._publish_updates = publish_updates
        self._audit_mode = audit_mode
        self._policies = policies
        self._lost = 0

    async def notifications_lost(self, event_type: type[Event[Any]], count: int) -> None:
        self._lost += count
        super().notifications_lost(event_type, count)

    async def solve_req_observe(self, event: AgentAction) -> None:
        self._publish(self.store.ingest(event), event)
        if self._log_actions:
            log.info(
                "agent action",
                agent=event.agent,
                action=f"{event.namespace}.{event.operation}",
                name=event.name,
                phase=event.phase.value,
                attempt=event.attempt,
                outcome=event.outcome and event.outcome.value,
                duration=event.duration,
                root_action_id=str(event.root_action_id),
            )

    async def solve_req_list_runs(self, event: AgentInspectorRuns) -> AgentInspectorRunsResponse:
        await self.router.catch_up(self)
        try:
            runs = matching(
                self.store.held().values(),
                agent=event.agent,
                run_id=event.run_id,
                conversation_id=event.conversation_id,
                edri_event_id=event.edri_event_id,
                errors_only=event.errors_only,
                since=event.since,
                until=event.until,
            )
            shown = to_builtins([views.summary(run) for run in page(runs, event.limit, event.offset)])
        except Invalid as error:
            return self._answer(AgentInspectorRunsResponse(error=error.message))
        return self._answer(
            AgentInspectorRunsResponse(shown, len(runs), event.limit or PAGE_SIZE, event.offset or 0)
        )

    async def solve_req_get_run(self, event: AgentInspectorRun) -> AgentInspectorRunResponse:
        await self.router.catch_up(self)
        return self._answer(self._look_up_run(event))

    async def solve_req_get_action(self, event: AgentInspectorAction) -> AgentInspectorActionResponse:
        await self.router.catch_up(self)
        if event.action_id is None:
            return self._answer(AgentInspectorActionResponse(error="Name the action: give action_id."))
        if (run := self.store.owner(event.action_id)) is None:
            return self._answer(AgentInspectorActionResponse())
        return self._answer(
            AgentInspectorActionResponse(
                found=True,
                generation_id=str(run.generation_id),
                revision=run.revision,
                root_action_id=str(run.root_action_id),
                action=views.detail(run, run.actions[event.action_id]),
            )
        )

    async def solve_req_get_stats(self, event: AgentInspectorStats) -> AgentInspectorStatsResponse:
        await self.router.catch_up(self)
        stats = asdict(self.store.stats())
        ttl = self.store.limits.ttl
        stats["limits"]["ttl"] = ttl and ttl.total_seconds()
        return self._answer(
            AgentInspectorStatsResponse(
                **stats,
                lost_actions=self._lost,
                audit_mode=self._audit_mode,
                policies={agent: list(switches) for agent, switches in dict(self._policies).items()},
                agents=sorted({run.agent for run in self.store.held().values() if run.agent}),
                publish_updates=self._publish_updates,
                now=self.store.clock(),
            )
        )

    async def solve_req_get_overview(self, event: AgentInspectorOverview) -> AgentInspectorOverviewResponse:
        await self.router.catch_up(self)
        return self._answer(overview(list(self.store.held().values()), event.agent, self.store.clock()))

    def _look_up_run(self, event: AgentInspectorRun) -> AgentInspectorRunResponse:
        if event.root_action_id is not None:
            run = self.store.held().get(event.root_action_id)
        elif event.run_id is None:
            return AgentInspectorRunResponse(error="Name the run: give root_action_id or run_id.")
        elif len(runs := matching(self.store.held().values(), run_id=event.run_id)) > 1:
            return AgentInspectorRunResponse(
                error=f"This run_id is ambiguous: {len(runs)} runs have it. Ask by root_action_id.",
                candidates=[str(run.root_action_id) for run in runs],
            )
        else:
            run = runs[0] if runs else None
        if run is None:
            return AgentInspectorRunResponse()
        related = views.related(run, self.store.held().values())
        # A client's copy is bound for JSON, and thousands of dicts on the way would double the time.
        actions = Raw(encode(views.tree(run))) if event._caller.outside else to_builtins(views.tree(run))
        return AgentInspectorRunResponse(
            found=True,
            generation_id=str(run.generation_id),
            revision=run.revision,
            run=to_builtins(views.summary(run) | {"related": related}) | {"actions": actions},
        )

    def _answer(self, response: T) -> T:
        """Every query ends here: in an idle store, it is a read that finds that a run has expired."""
        self.store.held()
        self._publish(self.store.drain_changes(), None)
        return response

    def _publish(self, changes: Iterable[StoreChange], cause: AgentAction | None) -> None:
        if self._publish_updates and self.router.has_subscribers(AgentInspectorUpdate):
            for change in changes:
                self.router.publish(self._update(change, cause))

    def _update(self, change: StoreChange, cause: AgentAction | None) -> AgentInspectorUpdate:
        body = AgentInspectorUpdateResponse(change.kind.value)
        update = AgentInspectorUpdate(
            change.root_action_id, change.generation_id, change.revision, change.kind, response=body
        )
        if (
            change.kind is ChangeKind.UPDATED
            and cause
            and (run := self.store.held().get(change.root_action_id))
        ):
            update.action_id, update.phase = cause.action_id, cause.phase
            update.namespace, update.operation = cause.namespace, cause.operation
            update.run_id, update.agent, update.edri_event_id = run.run_id, run.agent, run.edri_event_id
            if self.router.is_wanted(update):
                action = run.actions.get(cause.action_id)
                body.run, body.action = to_builtins((views.summary(run), action and views.node(run, action)))
        return update
