"""A node's heartbeat, and its clearing up after nodes that have lost theirs.

A lease is a job that is never run. If it is delivered, its node has stopped beating, and the receiver takes
the run back: one transaction raises the epoch and queues a new job.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
import structlog
from pgqueuer import JobId

from edrid.errors import Unavailable
from edrid.runs import crashes
from edrid.runs.chores import repeat
from edrid.runs.cluster.jobs import Jobs
from edrid.runs.leases import Lease, Leases
from edrid.runs.store import RunStore, Transaction
from edrid.runs.store.journals import locked_at
from edrid.runs.store.postgres import Postgres
from edrid.runs.store.rows import entries_of

ENTRYPOINT = "lease"
_BEATS = 5
"""In the time after which a lease runs out."""
_MARGIN = 0.7
"""The part of that time for which a node trusts its last beat."""
_RETRY_SECONDS = 0.25
_BATCH = 100

log = structlog.get_logger()


class ClusterLeases(Leases):
    def __init__(self, database: Postgres, jobs: Jobs, store: RunStore) -> None:
        self.checks: list[Callable[[], Awaitable[None]]] = [self._take_over, jobs.tidy]
        """Chores to repeat as often as the heartbeat."""
        self._database = database
        self._jobs = jobs
        self._store = store
        self._held: dict[Lease, JobId] = {}
        self._steady_since = math.inf
        self._steady_until = -math.inf

    async def open(self) -> None:
        await self._beat()
        self._tasks = [repeat(check, self._jobs.timeout / _BEATS) for check in self.checks]
        self._tasks.append(repeat(self._keep_beating, 0))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._jobs.tidy(), 1)
        self._jobs.close()

    async def take(self, tx: Transaction, lease: Lease) -> None:
        job = await self._jobs.add_kept(tx, ENTRYPOINT, lease)
        tx.after_commit.append(partial(self._held.__setitem__, lease, job))

    def end(self, lease: Lease, *, settled: bool) -> None:
        if (job := self._held.pop(lease, None)) is not None:
            self._jobs.drop(job, finished=settled)

    def unbroken_since(self, moment: float) -> bool:
        return self._steady_since <= moment and time.monotonic() < self._steady_until

    async def _keep_beating(self) -> None:
        interval = self._jobs.timeout / _BEATS
        await asyncio.sleep(interval if self._steady_until > 0 else min(interval, _RETRY_SECONDS))
        await self._beat()

    async def _beat(self) -> None:
        sent = time.monotonic()
        try:
            await self._jobs.beat()
        except Unavailable as error:
            self._steady_until = -math.inf
            self._database.note_outage(error)
            return
        self._database.note_outage(None)
        if (now := time.monotonic()) >= self._steady_until:
            self._steady_since = now
        self._steady_until = sent + self._jobs.timeout * _MARGIN

    def _may_judge(self) -> bool:
        """After an outage every lease looks lapsed, so healthy nodes first get the time to beat again."""
        return self.unbroken_since(time.monotonic() - self._jobs.timeout / 2)

    async def _take_over(self) -> None:
        while self._may_judge() and (jobs := await self._jobs.take([ENTRYPOINT], _BATCH)):
            finished = False
            try:
                if self._may_judge():  # the answer may have come from the far side of an outage
                    await self._clear_up(
                        [msgspec.json.decode(job.payload or b"", type=Lease) for job in jobs]
                    )
                    finished = True
            finally:
                for job in jobs:
                    self._jobs.drop(job.id, finished=finished)

    async def _clear_up(self, leases: list[Lease]) -> None:
        """Leases that lapse together count as one crash."""
        statement = "SELECT id, epoch FROM runs WHERE id = ANY($1)"
        rows = await self._database.all(statement, [lease.run_id for lease in leases if not lease.holder])
        lapsed = [lease for row in rows if (lease := Lease(row["id"], row["epoch"])) in leases]
        blame = crashes.blame({each.run_id: await entries_of(self._database, each.run_id) for each in lapsed})
        writes = [partial(self._recover, lease, blame[lease.run_id]) for lease in lapsed]
        writes += [partial(self._withdraw, lease) for lease in leases if lease.holder]
        await asyncio.gather(*map(self._database.write, writes))
        if lapsed:
            log.warning("took over the runs of a daemon that stopped answering", count=len(lapsed))

    async def _recover(self, lease: Lease, blame: int, tx: Transaction) -> None:
        if row := await locked_at(tx, lease.run_id, lease.epoch):
            await self._store.recover(tx, row, blame)

    async def _withdraw(self, lease: Lease, tx: Transaction) -> None:
        await self._store.approvals.withdraw_held(tx, lease.run_id, lease.holder)
