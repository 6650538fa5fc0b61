"""Copies a SQLite state directory into PostgreSQL: all of it and checked, or nothing."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

import asyncpg

from edrid.config import mistake
from edrid.errors import EdridError, Unavailable
from edrid.runs.cluster import leases
from edrid.runs.cluster.jobs import Jobs
from edrid.runs.cluster.scheduler import offer
from edrid.runs.leases import Lease
from edrid.runs.store import Row, Sql, Sqlite, Transaction
from edrid.runs.store.connection import reason
from edrid.runs.store.postgres import Postgres, PostgresTransaction
from edrid.runs.store.rows import unfinished_in

KEYS = {
    "conversations": ["id"],
    "messages": ["conversation", "position"],
    "runs": ["id"],
    "entries": ["run", "position"],
    "approvals": ["id"],
    "outbox": ["id"],
    "schedules": ["name"],
}
_PAGE = 200
_PATIENCE_SECONDS = 600


async def copy_state(folder: Path, url: str) -> dict[str, int]:
    """How many rows each table has. No daemon may be using `folder`, and the database must hold no state."""
    target = Postgres(url, _PATIENCE_SECONDS)
    jobs = Jobs(target, _PATIENCE_SECONDS)
    async with Sqlite(folder) as source, target:
        try:
            return await target.write(partial(_copy, source, jobs))
        except (Unavailable, asyncpg.PostgresError) as error:
            raise EdridError(f"Nothing was copied: {reason(error.__cause__ or error)}.") from None


async def _copy(source: Sql, jobs: Jobs, tx: Transaction) -> dict[str, int]:
    assert isinstance(tx, PostgresTransaction)
    await tx.all(f"LOCK TABLE {', '.join(KEYS)} IN EXCLUSIVE MODE")
    await tx.all("DELETE FROM schedules")  # a daemon that only started there has left its own
    for table in KEYS:
        if await tx.one(f"SELECT 1 FROM {table} LIMIT 1"):
            problem = f"it already holds {table}, and nothing was copied. Name an empty database."
            raise mistake("server.database", problem)
    for table in KEYS:
        async for rows in _pages(source, table):
            records = [tuple(row.values()) for row in rows]
            await tx.session.copy_records_to_table(table, columns=list(rows[0]), records=records)
    counts = {table: await _compare(source, tx, table) for table in KEYS}
    await _queue_unfinished(jobs, tx)
    return counts


async def _pages(sql: Sql, table: str) -> AsyncIterator[Sequence[Row]]:
    names = KEYS[table]
    key, marks = ", ".join(names), ", ".join(f"${n}" for n in range(1, len(names) + 1))
    rows = await sql.all(f"SELECT * FROM {table} ORDER BY {key} LIMIT {_PAGE}")
    while rows:
        yield rows
        statement = f"SELECT * FROM {table} WHERE ({key}) > ({marks}) ORDER BY {key} LIMIT {_PAGE}"
        rows = await sql.all(statement, *(rows[-1][name] for name in names))


async def _compare(source: Sql, target: Sql, table: str) -> int:
    """Read the copy back, value by value."""
    count, copies = 0, _pages(target, table)
    async for rows in _pages(source, table):
        if [*map(dict, rows)] != [*map(dict, await anext(copies, ()))]:
            raise EdridError(f"The copy of {table} differs from the original, so nothing was kept.")
        count += len(rows)
    return count


async def _queue_unfinished(jobs: Jobs, tx: Transaction) -> None:
    """What was in flight gets a lease that nobody holds, and so is recovered as after any crash."""
    for run in await tx.all("SELECT * FROM runs WHERE status IN ('queued', 'running') ORDER BY id"):
        if run["status"] == "running":
            await jobs.add(tx, leases.ENTRYPOINT, Lease(run["id"], run["epoch"]))
        elif (await unfinished_in(tx, run["conversation"], 1))[0]["id"] == run["id"]:
            await offer(jobs, tx, run)
    held = "SELECT DISTINCT run, holder FROM approvals WHERE status = 'pending' AND holder IS NOT NULL"
    for approval in await tx.all(held):
        await jobs.add(tx, leases.ENTRYPOINT, Lease(approval["run"], holder=approval["holder"]))
