"""The inspector's queries and its update, which are `@api` events like any other."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from msgspec import Meta

from edrid.audit import AgentActionPhase, AgentAuditMode
from edrid.errors import Conflict, EdridError, Invalid, NotFound
from edrid.inspector.listing import PAGE_SIZE
from edrid.inspector.records import ChangeKind
from edrid.inspector.views import Json
from edrid.router import Event, Response, api

Moment = Annotated[datetime, Meta(tz=True)]


class AgentInspectorRunsResponse(Response):
    """A page of summaries, newest first. `total` counts every match."""

    runs: list[Json] = []
    total: int = 0
    limit: int = PAGE_SIZE
    offset: int = 0
    error: str | None = None

    def _refusal(self) -> EdridError | None:
        return Invalid(self.error) if self.error else None


@api("/edri/agents", method="GET", scope="inspect", resource="agent-inspector-runs")
class AgentInspectorRuns(Event[AgentInspectorRunsResponse]):
    """Recent runs, filtered and paged. `since` and `until` bound when a run began, inclusively."""

    agent: str | None = None
    run_id: str | None = None
    conversation_id: str | None = None
    edri_event_id: UUID | None = None
    errors_only: bool | None = None
    since: Moment | None = None
    until: Moment | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None
    offset: Annotated[int, Meta(ge=0)] | None = None


class _Lookup(Response, kw_only=True):
    found: bool = False
    """False if the store never saw it, or has forgotten it."""
    generation_id: str | None = None
    revision: int | None = None
    error: str | None = None
    """What was wrong with the question. Asking for what the store does not hold is not an error."""


class AgentInspectorRunResponse(_Lookup):
    """A summary with its tree of `actions`, and links to `related` runs."""

    run: Json | None = None
    candidates: list[str] = []
    """The `root_action_id` of each run that an ambiguous `run_id` could mean, newest first."""

    def _refusal(self) -> EdridError | None:
        if self.error:
            return Conflict(self.error, kind="ambiguous") if self.candidates else Invalid(self.error)
        return None if self.found else NotFound("The inspector never saw this run, or has forgotten it.")


@api("/edri/agents/run", method="GET", scope="inspect", resource="agent-inspector-run")
class AgentInspectorRun(Event[AgentInspectorRunResponse]):
    """One run and its actions, by `root_action_id`, or else by a `run_id` that only one run has."""

    root_action_id: UUID | None = None
    run_id: str | None = None


class AgentInspectorActionResponse(_Lookup):
    root_action_id: str | None = None
    action: Json | None = None

    def _refusal(self) -> EdridError | None:
        if self.error:
            return Invalid(self.error)
        return None if self.found else NotFound("The inspector never saw this action, or has forgotten it.")


@api("/edri/agents/action", method="GET", scope="inspect", resource="agent-inspector-action")
class AgentInspectorAction(Event[AgentInspectorActionResponse]):
    """One action, with the content that was captured for each attempt."""

    action_id: UUID | None = None


class AgentInspectorStatsResponse(Response):
    """The fields of `StoreStats`, and what never reached the store."""

    runs: int
    actions: int
    attempts: int
    bytes: int
    incomplete_runs: int
    dedupe_entries: int
    evicted_runs: int
    trimmed_runs: int
    limits: Json
    unfiled_actions: int
    evicted_until: datetime | None
    lost_actions: int
    """Events dropped because the inspector's mailbox was full."""
    audit_mode: AgentAuditMode
    policies: dict[str, list[str]]
    """The `include_*` switches in effect, by agent."""
    agents: list[str]
    """The agents of the runs held."""
    publish_updates: bool
    now: datetime


@api("/edri/agents/stats", method="GET", scope="inspect", resource="agent-inspector-stats")
class AgentInspectorStats(Event[AgentInspectorStatsResponse]):
    """What the inspector holds, what it has lost, and what the audit captures."""


class AgentInspectorOverviewResponse(Response):
    """Figures over the runs held. `agents` has a row for every agent, whichever was asked for."""

    totals: Json
    agents: list[Json]
    tools: list[Json]
    models: list[Json]
    buckets: list[Json]
    bucket_seconds: int


@api("/edri/agents/overview", method="GET", scope="inspect", resource="agent-inspector-overview")
class AgentInspectorOverview(Event[AgentInspectorOverviewResponse]):
    """Counts, latency, tokens and cost: in all, over time, and by agent, tool and model."""

    agent: str | None = None


class AgentInspectorUpdateResponse(Response):
    """The run's summary, and the changed action without content or children. An invalidation has neither."""

    kind: str = ChangeKind.UPDATED.value
    run: Json | None = None
    action: Json | None = None


@api("/edri/agents/update", scope="inspect", resource="agent-inspector-update")
class AgentInspectorUpdate(Event[None]):
    """One change to the store. The flat fields are for filters; an invalidation fills only the first four."""

    root_action_id: UUID | None = None
    generation_id: UUID | None = None
    revision: int | None = None
    kind: ChangeKind | None = None
    action_id: UUID | None = None
    run_id: str | None = None
    edri_event_id: UUID | None = None
    agent: str | None = None
    namespace: str | None = None
    operation: str | None = None
    phase: AgentActionPhase | None = None
    response: AgentInspectorUpdateResponse | None = None
