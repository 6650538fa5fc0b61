"""PGQueuer's queue, heartbeats and redelivery, as one node uses them.

A job only points at a run, and whoever gets one checks the run's row first. So it may safely come twice.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from uuid import uuid4

import asyncpg
from pgqueuer import AsyncpgDriver, Job, JobId, Queries
from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment, QueryQueueBuilder, QuerySchedulerBuilder
from pgqueuer.domain.settings import DBSettings
from pgqueuer.queries import EntrypointExecutionParameter
from pgqueuer.types import QueueEntrypoint, QueueManagerId

from edrid.encoding import encode
from edrid.runs.store import Transaction
from edrid.runs.store.connection import CONNECT_SECONDS
from edrid.runs.store.postgres import Postgres, PostgresTransaction

# Defaults only: PGQUEUER_* variables are for the application's own queue, if it has one.
_SETTINGS = DBSettings.model_construct(prefix="edrid_")
_BUILDERS = QueryBuilderEnvironment(_SETTINGS), QueryQueueBuilder(_SETTINGS), QuerySchedulerBuilder(_SETTINGS)
_TABLE = _SETTINGS.queue_table
_UNLIMITED = EntrypointExecutionParameter(concurrency_limit=0)


def _queries(session: asyncpg.Connection) -> Queries:
    return Queries(AsyncpgDriver(session), *_BUILDERS)


async def _install(session: asyncpg.Connection) -> None:
    await _queries(session).upgrade()
    # It would notify from every transaction that touches a job, and those then commit one at a time.
    enabled = "SELECT 1 FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgenabled <> 'D'"
    if await session.fetchval(enabled, _TABLE):
        await session.execute(f"ALTER TABLE {_TABLE} DISABLE TRIGGER {_SETTINGS.trigger}")


class Jobs:
    """A job that this node keeps gets its heartbeats. After `timeout` without, it is given out again."""

    def __init__(self, database: Postgres, timeout: float) -> None:
        self.timeout = timeout
        self._database = database
        self._node = QueueManagerId(uuid4())
        self._kept: set[JobId] = set()
        self._finished: list[JobId] = []
        self._logged = False
        self._pulse = database.connection(CONNECT_SECONDS)
        """Its own, so that no amount of work holds up a heartbeat."""
        database.installers.append(_install)

    async def add(self, tx: Transaction, entrypoint: str, payload: Any, priority: int = 0) -> None:
        assert isinstance(tx, PostgresTransaction)
        await _queries(tx.session).enqueue(entrypoint, encode(payload), priority)

    async def add_kept(self, tx: Transaction, entrypoint: str, payload: Any) -> JobId:
        """A job that starts as this node's, which spares a trip through the queue."""
        row: Any = await tx.one(
            f"INSERT INTO {_TABLE} (priority, status, entrypoint, payload, queue_manager_id)"
            " VALUES (0, 'picked', $1, $2, $3) RETURNING id",
            *(entrypoint, encode(payload), self._node),
        )
        tx.after_commit.append(lambda: self._kept.add(row["id"]))
        return JobId(row["id"])

    async def take(self, entrypoints: Iterable[str], most: int) -> list[Job]:
        """Keep up to `most` jobs that are queued, or whose heartbeats have stopped."""
        wanted = {QueueEntrypoint(name): _UNLIMITED for name in entrypoints}
        timeout = timedelta(seconds=self.timeout)
        jobs = await self._database.run(
            lambda session: _queries(session).dequeue(most, wanted, self._node, None, timeout)
        )
        self._logged |= bool(jobs)
        jobs = [job for job in jobs if job.id not in self._kept]
        self._kept.update(job.id for job in jobs)
        return jobs

    def drop(self, job: JobId, *, finished: bool) -> None:
        """One that is not finished comes again, once its heartbeats are missed."""
        self._kept.discard(job)
        if finished:
            self._finished.append(job)

    async def give_back(self, jobs: list[JobId]) -> None:
        """Queue them again now, in their old places."""
        self._kept.difference_update(jobs)
        await self._database.all(
            f"UPDATE {_TABLE} SET status = 'queued', queue_manager_id = NULL"
            " WHERE id = ANY($1) AND queue_manager_id = $2",
            *(jobs, self._node),
        )

    async def beat(self) -> None:
        await self._pulse.run(lambda session: _queries(session).update_heartbeat(list(self._kept)))

    async def tidy(self) -> None:
        """Delete finished jobs, and the log that PGQueuer writes of every job."""
        if finished := self._finished[:]:
            await self._database.all(f"DELETE FROM {_TABLE} WHERE id = ANY($1)", finished)
            del self._finished[: len(finished)]
        if self._logged:
            self._logged = False
            await self._database.all(f"DELETE FROM {_SETTINGS.queue_table_log}")

    def close(self) -> None:
        self._pulse.close()
