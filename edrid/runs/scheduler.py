"""Decides which runs this daemon executes, and when."""

import asyncio
import math
from collections import deque
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from typing import NamedTuple

import structlog

from edrid.runs import crashes
from edrid.runs.execution import Execution
from edrid.runs.leases import Lease
from edrid.runs.run import RunError
from edrid.runs.services import Services
from edrid.runs.store import Ending, Row, Transaction, persistently
from edrid.runs.store.journals import locked, locked_at
from edrid.runs.store.rows import entries_of, unfinished_in
from edrid.runs.store.runs import agent_removed
from edrid.runs.turn import Opening

log = structlog.get_logger()


class Ticket(NamedTuple):
    """As much of a run as the queue keeps."""

    id: str
    depth: int
    blame: int
    job: int | None = None
    """In a cluster, the job that brought it."""

    @classmethod
    def of(cls, row: Row) -> "Ticket":
        return cls(row["id"], row["depth"], row["blame"])


class Scheduler:
    """Up to `max_running` runs hold a slot each. A child run shares its parent's."""

    def __init__(self, services: Services) -> None:
        self.draining = False
        self._services = services
        self._server = services.host.config.server
        self._context = copy_context()
        """Runs start from the daemon's context, not from that of whoever asked for them."""
        self._slots_taken = 0
        self._ready: deque[Ticket] = deque()
        self._executions: dict[asyncio.Task[None], Execution] = {}
        self._by_run: dict[str, Execution] = {}
        self._winding_down = asyncio.Event()
        """From then on, runs start only tools that are safe to repeat."""
        self._last_tries = crashes.LastTries()
        services.store.offer = self.offer
        services.database.listeners.append(self._hear)

    @property
    def running(self) -> int:
        return len(self._executions)

    @property
    def room(self) -> int:
        """At most how many more runs could start or queue."""
        return self._server.max_running - self._slots_taken + self._server.max_queued - len(self._ready)

    def reserve(self, tx: Transaction, *, is_child: bool) -> bool:
        """Take a slot for a run that `tx` is accepting, if one is free. Then call `start`."""
        if is_child:
            return True
        if self._ready or self.draining or self._slots_taken >= self._server.max_running:
            return False
        self._slots_taken += 1
        tx.after_rollback.append(self._free_slot)
        return True

    async def start(self, tx: Transaction, row: Row, opening: Opening | None) -> None:
        await self._services.leases.take(tx, Lease(row["id"], row["epoch"]))
        tx.after_commit.append(partial(self._launch, Ticket.of(row), row, opening))

    async def offer(self, tx: Transaction, row: Row) -> None:
        tx.after_commit.append(partial(self._enqueue, Ticket.of(row)))

    async def recover(self) -> None:
        """Pick up every run that the last daemon left unfinished."""
        database, store, agents = self._services.database, self._services.store, self._services.host.agents
        await database.write(
            lambda tx: store.approvals.withdraw(tx, "status = 'pending' AND holder IS NOT NULL")
        )
        rows = await database.all(
            "SELECT id, agent, status FROM runs WHERE status IN ('queued', 'running', 'paused') ORDER BY id"
        )
        rows = [row for row in rows if row["status"] != "paused" or row["agent"] not in agents]
        running = {
            row["id"]: await entries_of(database, row["id"]) for row in rows if row["status"] == "running"
        }
        await database.write(partial(self._recover, [row["id"] for row in rows], crashes.blame(running)))
        if rows:
            log.info("picked up unfinished runs", count=len(rows))

    async def _recover(self, run_ids: list[str], blame: dict[str, int], tx: Transaction) -> None:
        store = self._services.store
        for run_id in run_ids:
            row = await locked(tx, run_id)
            if row is None or row["finished_at"] is not None or run_id in self._by_run:
                continue
            if row["agent"] not in self._services.host.agents:
                await store.finish(tx, row, agent_removed(row["agent"]))
            elif run_id in blame:
                await store.recover(tx, row, blame[run_id])
            elif (await unfinished_in(tx, row["conversation"], 1))[0]["id"] == run_id:
                await self.offer(tx, row)

    async def drain(self, wind_down_after: float) -> None:
        """Start no more runs, and return once none is in flight."""
        self.draining = True
        await self._settle(wind_down_after)
        self._winding_down.set()
        if self._executions:
            log.info("only idempotent tools start from now on", runs=len(self._executions))
        await self._settle(math.inf)

    async def suspend(self) -> None:
        """Stop the runs in flight, and leave them for the next daemon."""
        self.draining = True
        self._winding_down.set()
        for execution in self._executions.values():
            execution.suspend()
        await self._settle(4)
        for task in self._executions:
            task.cancel()

    async def _settle(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        while self._executions and loop.time() < end:
            await asyncio.wait(self._executions, timeout=min(end - loop.time(), 60))

    def _hear(self, topic: str, key: str) -> None:
        if topic == "cancel" and (execution := self._by_run.get(key)):
            execution.cancel()

    def _tried(self, ticket: Ticket) -> None:
        """The run has been claimed, or turned out not to be waiting for that."""

    def _enqueue(self, ticket: Ticket) -> None:
        if not ticket.depth:
            self._ready.append(ticket)
            self._fill_slots()
        elif not self._winding_down.is_set():
            self._launch(ticket)

    def _fill_slots(self) -> None:
        while self._ready and not self.draining and self._slots_taken < self._server.max_running:
            self._slots_taken += 1
            self._launch(self._ready.popleft())

    def _free_slot(self) -> None:
        self._slots_taken -= 1
        self._fill_slots()

    def _launch(self, ticket: Ticket, row: Row | None = None, opening: Opening | None = None) -> None:
        """With `row`, the run is claimed already."""
        execution = Execution(self._services, self._winding_down)
        if row is not None:
            self._by_run[ticket.id] = execution

        async def execute() -> None:
            try:
                async with (
                    self._last_tries.turn(ticket.depth)
                    if crashes.is_last_try(ticket.blame)
                    else nullcontext()
                ):
                    await self._execute(execution, ticket, row, opening)
            finally:
                del self._executions[task]
                if self._by_run.get(ticket.id) is execution:
                    del self._by_run[ticket.id]
                if not ticket.depth:
                    self._free_slot()

        task = asyncio.create_task(execute(), context=self._context.copy())
        self._executions[task] = execution

    async def _execute(
        self, execution: Execution, ticket: Ticket, row: Row | None, opening: Opening | None
    ) -> None:
        database, store, leases = self._services.database, self._services.store, self._services.leases
        run_id = ticket.id

        async def claim(tx: Transaction) -> Row | None:
            if self._winding_down.is_set():
                return None
            tx.after_commit.append(partial(self._tried, ticket))
            if claimed := await store.claim(tx, run_id):
                await leases.take(tx, Lease(run_id, claimed["epoch"]))
                tx.after_commit.append(partial(self._by_run.__setitem__, run_id, execution))
            return claimed

        async def give_up(tx: Transaction) -> None:
            if row and (now := await locked_at(tx, run_id, row["epoch"])):
                error = RunError("internal", "The daemon could not read or write this run. Its log says why.")
                await store.finish(tx, {**now, "epoch": 0}, Ending("failed", error))

        settled = False
        try:
            if row := row or await persistently(partial(database.write, claim)):
                await execution.run(row, opening)
            settled = True
        except Exception:
            log.exception("a run could not be executed", run_id=run_id)
            await persistently(partial(database.write, give_up))
        finally:
            if row:
                leases.end(Lease(run_id, row["epoch"]), settled=settled)
