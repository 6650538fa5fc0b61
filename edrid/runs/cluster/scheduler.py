"""The scheduler of one node. What it cannot start at once goes to the queue that all nodes share."""

import asyncio
from contextlib import suppress

import msgspec
from pgqueuer import JobId

from edrid.errors import Unavailable
from edrid.runs.chores import repeat
from edrid.runs.cluster.jobs import Jobs
from edrid.runs.scheduler import Scheduler, Ticket
from edrid.runs.services import Services
from edrid.runs.store import Row, Transaction

_BATCH = 32
_RETRY_SECONDS = 0.25


def _entrypoint(agent: str, is_child: bool) -> str:
    """Children have their own, since they need no slot."""
    return f"child:{agent}" if is_child else f"run:{agent}"


def _job(ticket: Ticket) -> JobId:
    assert ticket.job is not None
    return JobId(ticket.job)


async def offer(jobs: Jobs, tx: Transaction, row: Row) -> None:
    """A run that has already begun goes before new ones."""
    entrypoint = _entrypoint(row["agent"], row["depth"] > 0)
    await jobs.add(tx, entrypoint, Ticket.of(row), priority=int(row["epoch"] > 0))
    tx.signal("offer", entrypoint)


class ClusterScheduler(Scheduler):
    def __init__(self, services: Services, jobs: Jobs) -> None:
        super().__init__(services)
        self._jobs = jobs
        self._offers: set[Ticket] = set()
        """Those that this node has taken from the queue and not yet claimed."""
        self._entrypoints = {
            _entrypoint(agent, is_child): is_child
            for agent in services.host.agents
            for is_child in (False, True)
        }
        self._worth_a_look = {False, True}
        """Whether the queue may hold runs, and whether it may hold children."""
        self._behind = False
        self._stirred = asyncio.Event()
        self._fetching: asyncio.Task[None] | None = None

    def reserve(self, tx: Transaction, *, is_child: bool) -> bool:
        return (is_child or not self._behind) and super().reserve(tx, is_child=is_child)

    async def offer(self, tx: Transaction, row: Row) -> None:
        await offer(self._jobs, tx, row)

    async def recover(self) -> None:
        """Unfinished runs may be other nodes'. Those that are not come through the queue."""
        self._stirred.set()
        self._fetching = repeat(self._fetch, 0)

    async def drain(self, wind_down_after: float) -> None:
        self.draining = True
        await self._give_back([self._ready.popleft() for _ in range(len(self._ready))])
        await super().drain(wind_down_after)

    async def suspend(self) -> None:
        await super().suspend()
        if self._fetching:
            self._fetching.cancel()
        await self._give_back(list(self._offers))

    async def check(self) -> None:
        """Catch up on whatever a lost signal would have said, and stop the runs that were taken away."""
        self._look_for(False, True)
        claims = [(execution, execution.row) for execution in self._executions.values() if execution.row]
        if not claims:
            return
        statement = "SELECT id, epoch, cancelling FROM runs WHERE id = ANY($1)"
        rows = await self._services.database.all(statement, [row["id"] for _, row in claims])
        cancelling = {(row["id"], row["epoch"]): row["cancelling"] for row in rows}
        for execution, row in claims:
            if cancelling.get((row["id"], row["epoch"]), True):
                execution.cancel()

    def _hear(self, topic: str, key: str) -> None:
        super()._hear(topic, key)
        if topic == "offer" and key in self._entrypoints:
            self._look_for(self._entrypoints[key])
        elif topic == "missed":
            self._look_for(False, True)

    def _look_for(self, *children: bool) -> None:
        self._worth_a_look.update(children)
        self._stirred.set()

    def _free_slot(self) -> None:
        super()._free_slot()
        if False in self._worth_a_look:
            self._stirred.set()

    def _tried(self, ticket: Ticket) -> None:
        self._offers.discard(ticket)
        self._jobs.drop(_job(ticket), finished=True)

    async def _fetch(self) -> None:
        await self._stirred.wait()
        self._stirred.clear()
        try:
            if True in self._worth_a_look and not self._winding_down.is_set():
                await self._take(True, _BATCH)
            free = self._server.max_running - self._slots_taken
            if False in self._worth_a_look and free > 0 and not self.draining:
                self._behind = await self._take(False, min(free, _BATCH))
        except Unavailable:
            await asyncio.sleep(_RETRY_SECONDS)
            self._look_for(False, True)

    async def _take(self, children: bool, most: int) -> bool:
        """Whether there may be more."""
        self._worth_a_look.remove(children)
        entrypoints = [name for name, is_child in self._entrypoints.items() if is_child == children]
        jobs = await self._jobs.take(entrypoints, most)
        tickets = [msgspec.json.decode(job.payload or b"", type=Ticket)._replace(job=job.id) for job in jobs]
        if self._winding_down.is_set() if children else self.draining:
            await self._give_back(tickets)
            return False
        self._offers.update(tickets)
        for ticket in tickets:
            self._enqueue(ticket)
        if len(jobs) == most:
            self._look_for(children)
        return len(jobs) == most

    async def _give_back(self, tickets: list[Ticket]) -> None:
        self._offers.difference_update(tickets)
        if tickets:
            with suppress(Unavailable, TimeoutError):  # then they come again once their heartbeats are missed
                await asyncio.wait_for(self._jobs.give_back([*map(_job, tickets)]), 1)
