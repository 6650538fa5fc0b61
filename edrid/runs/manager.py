"""The handlers of the events about runs."""

from collections.abc import AsyncGenerator
from contextlib import nullcontext
from functools import partial

from edrid.agents import Host
from edrid.errors import NotFound, Unavailable
from edrid.router import Caller, Manager, clocks_stopped
from edrid.runs.admission import Admission
from edrid.runs.leases import Leases
from edrid.runs.run import (
    AgentList,
    AgentSummary,
    CancelRun,
    GetRun,
    ListAgents,
    ListRuns,
    Run,
    RunPage,
    StartRun,
)
from edrid.runs.scheduler import Scheduler
from edrid.runs.services import Services
from edrid.runs.store import Row, RunStore, Sqlite, persistently
from edrid.runs.store.notices import Notices
from edrid.runs.store.rows import as_run, awaits_a_person, is_held_up, run_row
from edrid.runs.store.url import require_postgres
from edrid.runs.stream import Cursor, RunEvent, follow
from edrid.runs.watchers import Watchers


def _assemble(host: Host, store: RunStore) -> tuple[Services, Scheduler]:
    server = host.config.server
    if server.database:
        require_postgres(server.database)
        from edrid.runs.cluster import join

        return join(server.database, host, store)
    services = Services(host, Sqlite(server.state_dir), store, Watchers(), Leases())
    return services, Scheduler(services)


class Runs(Manager):
    def __init__(self, host: Host) -> None:
        self.host = host
        self.store = RunStore(Notices(host.router))
        services, self.scheduler = _assemble(host, self.store)
        self.database, self.watchers, self.leases = services.database, services.watchers, services.leases
        self.admission = Admission(services, self.scheduler)
        self.database.listeners.append(self.watchers.wake)

    async def setup(self) -> None:
        await self.leases.open()

    async def teardown(self) -> None:
        await self.leases.close()

    async def solve_req_list_agents(self, event: ListAgents) -> AgentList:
        summaries = []
        for name, agent in self.host.visible_to(event._caller).items():
            metadata = agent.deps_factory and agent.deps_factory.metadata_type
            schema = metadata.model_json_schema() if metadata else None
            summaries.append(AgentSummary(name, agent.description, agent.output_schema, schema))
        return AgentList(summaries)

    async def solve_req_start(self, event: StartRun) -> Run:
        """In `wait` mode a client is answered when the run pauses, and code only when it ends."""
        row = await self.admission.accept(event)
        if event.mode == "wait":
            row = await self.wait(row["id"], until_paused=event._caller.outside)
        return await as_run(self.database, row)

    async def solve_req_get(self, event: GetRun) -> Run:
        row = await self._find(event.id, event._caller)
        return await as_run(self.database, row, with_detail=event._caller.may("admin"))

    async def solve_req_list(self, event: ListRuns) -> RunPage:
        caller = event._caller
        filters = {
            "conversation IN (SELECT id FROM conversations WHERE name = {})": event.conversation_id,
            "user_id": event.user_id,
            "status": event.status,
            "agent": event.agent,
            "owner": None if caller.may("admin") else caller.name,
        }
        rows, cursor = await self.database.page("runs", filters, event.cursor, event.limit)
        return RunPage([await as_run(self.database, row) for row in rows], cursor)

    async def solve_req_cancel(self, event: CancelRun) -> Run:
        await self._find(event.id, event._caller)
        return await as_run(self.database, await self.cancel(event.id))

    async def cancel(self, run_id: str) -> Row:
        await self.database.write(partial(self.store.cancel, run_id=run_id))
        return await self.wait(run_id, until_paused=False)

    async def events(
        self, run_id: str, caller: Caller, last_event_id: str | None = None, *, until_paused: bool = False
    ) -> AsyncGenerator[RunEvent, None]:
        """The run's event stream. Awaiting this raises for a bad request, before anything is sent."""
        row = await self._find(run_id, caller)
        cursor = Cursor.parse(last_event_id, row)
        return follow(self.database, self.watchers, row, cursor, until_paused=until_paused)

    async def wait(self, run_id: str, *, until_paused: bool) -> Row:
        """The run's row once it has ended. With `until_paused`, also once it cannot go on for now."""
        with self.watchers.watch(run_id, "status") as watch:
            while True:
                row, held = await persistently(partial(self._look, run_id, until_paused))
                if row["finished_at"] is not None or (until_paused and (held or self.watchers.closed)):
                    return row
                if self.watchers.closed:
                    message = f"The daemon is shutting down. The run {run_id} goes on after a restart."
                    raise Unavailable(message, kind="shutting-down")
                del row  # thousands may wait
                with clocks_stopped() if held else nullcontext():
                    await watch.changed()

    async def _look(self, run_id: str, own_only: bool) -> tuple[Row, bool]:
        """The run's row, and whether it waits for a person."""
        if (row := await run_row(self.database, run_id)) is None:
            raise NotFound("The run's conversation was deleted.", kind="unknown-run")
        held = await is_held_up(self.database, row)
        return row, held or (not own_only and await awaits_a_person(self.database, run_id))

    async def _find(self, run_id: str, caller: Caller) -> Row:
        row = await run_row(self.database, run_id)
        if row is None or not (row["owner"] == caller.name or caller.may("admin")):
            raise NotFound("There is no run with this id for this key.", kind="unknown-run")
        return row
