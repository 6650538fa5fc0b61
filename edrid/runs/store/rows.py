"""Reads: rows as the objects that callers see."""

from collections.abc import Sequence
from typing import Any

import msgspec

from edrid.agents.questions import Decision
from edrid.runs.approval import Approval
from edrid.runs.entries import Entry, decode_entry
from edrid.runs.fields import moment
from edrid.runs.run import Run, RunError, Usage
from edrid.runs.store.database import Row, Sql

decode_approval = msgspec.json.Decoder(Approval).decode
decode_usage = msgspec.json.Decoder(Usage).decode

FAMILY = """
    WITH RECURSIVE family (id) AS (
        SELECT id FROM runs WHERE {} UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
    )
"""
"""Put before a statement, it names the runs that match a condition and all their descendants."""

LATEST_WITH_KEY_BETWEEN = """
    SELECT * FROM runs WHERE idempotency_key BETWEEN $1 AND $2 AND owner || '' = $3
    ORDER BY idempotency_key DESC LIMIT 1
"""
"""`|| ''` keeps the planner off the owner's index, by which it would read all of that key's runs."""


async def run_row(sql: Sql, run_id: str) -> Row | None:
    return await sql.one("SELECT * FROM runs WHERE id = $1", run_id)


async def as_run(sql: Sql, row: Row, *, with_detail: bool = False) -> Run:
    approvals = await approvals_of(sql, row["id"]) if row["asked"] else []
    error = row["error"] and msgspec.json.decode(row["error"], type=RunError)
    return Run(
        id=row["id"],
        agent=row["agent"],
        conversation_id=row["conversation_name"],
        status=row["status"],
        output=row["output"] and msgspec.json.decode(row["output"]),
        output_type=row["output_type"],
        error=error if with_detail or not error else RunError(error.kind, error.message),
        approvals=[approval for approval in approvals if approval.status == "pending"],
        decisions=[approval for approval in approvals if approval.status != "pending"],
        user_id=row["user_id"],
        metadata=msgspec.json.decode(row["metadata"]),
        parent_id=row["parent"],
        created_at=moment(row["created_at"]),
        finished_at=row["finished_at"] and moment(row["finished_at"]),
        usage=decode_usage(row["usage"]),
    )


async def approvals_of(sql: Sql, run_id: str) -> list[Approval]:
    rows = await sql.all("SELECT body FROM approvals WHERE run = $1 ORDER BY id", run_id)
    return [decode_approval(row["body"]) for row in rows]


async def decisions_of(sql: Sql, run_id: str) -> dict[str, tuple[str, Decision]]:
    """The call id and the decision of each approval that paused a run, by the approval's id."""
    rows = await sql.all("SELECT * FROM approvals WHERE run = $1 AND holder IS NULL", run_id)
    return {row["id"]: (row["call_id"].decode(), as_decision(decode_approval(row["body"]))) for row in rows}


def as_decision(approval: Approval) -> Decision:
    return Decision(
        approval.id,
        approval.status == "approved",
        approval.args,
        approval.status,
        approval.edited_args,
        approval.reason,
        approval.decided_by,
        approval.decided_at,
    )


async def entries_of(sql: Sql, run_id: str, after: int = 0, limit: int = 2**30) -> list[Entry]:
    """Entries count from 1, with no gaps."""
    statement = "SELECT body FROM entries WHERE run = $1 AND position BETWEEN $2 AND $3 ORDER BY position"
    return [decode_entry(row["body"]) for row in await sql.all(statement, run_id, after + 1, after + limit)]


async def messages_of(sql: Sql, conversation: str) -> list[bytes]:
    rows = await sql.all("SELECT body FROM messages WHERE conversation = $1 ORDER BY position", conversation)
    return [row["body"] for row in rows]


async def unfinished_in(sql: Sql, conversation: str, limit: int = 2**31 - 1) -> Sequence[Row]:
    statement = "SELECT * FROM runs WHERE conversation = $1 AND finished_at IS NULL ORDER BY turn"
    return await sql.all(f"{statement} LIMIT {limit}", conversation)  # SQLite plans again for a bound limit


async def is_held_up(sql: Sql, row: Row) -> bool:
    """Whether a run cannot go on before someone decides: it is paused, or queued behind one that is."""
    if row["status"] == "queued" and row["turn"] > 1:
        return any(head["status"] == "paused" for head in await unfinished_in(sql, row["conversation"], 1))
    return bool(row["status"] == "paused")


async def awaits_a_person(sql: Sql, run_id: str) -> bool:
    """Whether a run or one of its descendants has a pending approval."""
    pending = (
        "SELECT 1 FROM approvals WHERE run IN (SELECT id FROM family) AND status || '' = 'pending' LIMIT 1"
    )
    return await sql.one(FAMILY.format("id = $1") + pending, run_id) is not None


async def count(sql: Sql, table: str, status: str) -> int:
    row: Any = await sql.one(f"SELECT count(*) AS found FROM {table} WHERE status = $1", status)
    return int(row["found"])
