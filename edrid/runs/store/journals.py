"""Writes that the other parts of the store share."""

import time
from collections.abc import Sequence

from edrid.encoding import encode
from edrid.runs.entries import Entry
from edrid.runs.history import Changes
from edrid.runs.store.database import Row, Transaction
from edrid.runs.store.rows import run_row


async def locked(tx: Transaction, run_id: str) -> Row | None:
    """A run's row, safe from other changes of status. Every such change locks the conversation first."""
    await tx.all(
        "UPDATE conversations SET updated_at = $2 WHERE id = (SELECT conversation FROM runs WHERE id = $1)",
        run_id,
        time.time(),
    )
    return await run_row(tx, run_id)


async def locked_at(tx: Transaction, run_id: str, epoch: int) -> Row | None:
    """`locked`, or None if the run has changed status since that epoch."""
    row = await locked(tx, run_id)
    return row if row and row["epoch"] == epoch else None


async def append(tx: Transaction, run_id: str, entries: Sequence[Entry]) -> None:
    """Add entries to a run's journal, if there is such a run."""
    statement = "UPDATE runs SET entries = entries + $2 WHERE id = $1 RETURNING entries"
    if row := await tx.one(statement, run_id, len(entries)):
        await insert_entries(tx, run_id, row["entries"], entries)


async def insert_entries(tx: Transaction, run_id: str, last: int, entries: Sequence[Entry]) -> None:
    """For a caller that has already raised the run's count of entries to `last`."""
    rows = [
        (run_id, position, encode(entry)) for position, entry in enumerate(entries, last - len(entries) + 1)
    ]
    await tx.many("INSERT INTO entries (run, position, body) VALUES ($1, $2, $3)", rows)
    tx.signal("entries", run_id)


async def change_messages(tx: Transaction, conversation: str, changes: Changes) -> None:
    if changes.drops_the_rest:
        await tx.all(
            "DELETE FROM messages WHERE conversation = $1 AND position >= $2", conversation, changes.kept
        )
    await tx.many(
        "INSERT INTO messages (conversation, position, body) VALUES ($1, $2, $3)",
        [(conversation, position, body) for position, body in enumerate(changes.added, changes.kept)],
    )


async def wake_ancestors(tx: Transaction, run_id: str) -> None:
    """Whoever waits for this run, or for one above it, stops or restarts their clock."""
    row = await run_row(tx, run_id)
    while row is not None:
        tx.signal("status", row["id"])
        row = row["parent"] and await run_row(tx, row["parent"])
