"""The handlers of the events about conversations, and their retention."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec

from edrid.errors import Conflict, NotFound
from edrid.router import Caller, Manager
from edrid.runs.chores import repeat
from edrid.runs.conversation import (
    Conversation,
    ConversationPage,
    ConversationSummary,
    DeleteConversation,
    DeleteConversations,
    Deleted,
    GetConversation,
    ListConversations,
)
from edrid.runs.fields import moment
from edrid.runs.manager import Runs
from edrid.runs.store import Row, Transaction
from edrid.runs.store.database import lowest_id_at
from edrid.runs.store.rows import FAMILY, messages_of

# A child run's conversation goes with its parent's, unless the tool named it to continue it later.
_RUNS = FAMILY.format("conversation = $1") + (
    "SELECT id, conversation, conversation_name, finished_at FROM runs WHERE id IN (SELECT id FROM family)"
)


class Conversations(Manager):
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._database = runs.database
        self._retention = runs.host.config.server.retention
        self._sweeping: asyncio.Task[None] | None = None

    async def setup(self) -> None:
        if self._retention:
            self._sweeping = repeat(partial(self._sweep, self._retention), min(self._retention / 2, 60))

    async def teardown(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()

    async def solve_req_list(self, event: ListConversations) -> ConversationPage:
        filters = {
            "user_id": event.user_id,
            "owner": None if event._caller.may("admin") else event._caller.name,
        }
        rows, cursor = await self._database.page("conversations", filters, event.cursor, event.limit)
        summaries = [
            ConversationSummary(
                *(row["name"], row["user_id"] or None, row["owner"], row["turns"]),
                *(moment(row["created_at"]), moment(row["updated_at"])),
            )
            for row in rows
        ]
        return ConversationPage(summaries, cursor)

    async def solve_req_get(self, event: GetConversation) -> Conversation:
        messages = await messages_of(self._database, (await self._find(event))["id"])
        return Conversation(event.id, [msgspec.json.decode(message) for message in messages])

    async def solve_req_delete(self, event: DeleteConversation) -> Deleted:
        return await self._delete([await self._find(event)])

    async def solve_req_delete_all(self, event: DeleteConversations) -> Deleted:
        rows = await self._database.all(
            "SELECT id, owner FROM conversations WHERE user_id = $1", event.user_id
        )
        return await self._delete(_of_one_owner(rows, event._caller, event.owner))

    async def _find(self, event: GetConversation | DeleteConversation) -> Row:
        statement = "SELECT id, owner FROM conversations WHERE name = $1 AND user_id = $2"
        rows = await self._database.all(statement, event.id, event.user_id or "")
        for row in _of_one_owner(rows, event._caller, event.owner):
            return row
        raise NotFound(
            "There is no such conversation. One that was started with a user_id needs ?user_id= here too.",
            kind="unknown-conversation",
        )

    async def _delete(self, rows: Sequence[Row]) -> Deleted:
        for row in rows:
            while unfinished := await self._database.write(partial(_erase, conversation=row["id"])):
                for run_id in reversed(unfinished):
                    with suppress(NotFound):
                        await self._runs.cancel(run_id)
        await self._database.scrub()
        return Deleted(len(rows))

    async def _sweep(self, retention: float) -> None:
        before = time.time() - retention
        idle = (
            "SELECT id FROM conversations WHERE updated_at < $1 AND NOT EXISTS"
            " (SELECT 1 FROM runs WHERE conversation = conversations.id AND finished_at IS NULL)"
        )
        rows = await self._database.all(idle, before)
        for start in range(0, len(rows), 20):
            erasures = (
                partial(_erase, conversation=row["id"], idle_since=before) for row in rows[start : start + 20]
            )
            await asyncio.gather(*map(self._database.write, erasures))
        if await self._database.write(partial(_erase_loose_approvals, before=before)) or rows:
            await self._database.scrub()


def _of_one_owner(rows: Sequence[Row], caller: Caller, owner: str | None) -> Sequence[Row]:
    """The caller's rows. An admin who has none among them gets another key's, if that is unambiguous."""
    owners = {row["owner"] for row in rows}
    if not caller.may("admin"):
        owner = caller.name if owner in (None, caller.name) else ""
    elif owner is None and caller.name in owners:
        owner = caller.name
    elif owner is None and len(owners) > 1:
        raise Conflict(
            f"Several keys use this id: {', '.join(sorted(owners))}. Add ?owner=.", kind="ambiguous"
        )
    return [row for row in rows if owner in (None, row["owner"])]


async def _erase(tx: Transaction, conversation: str, idle_since: float = float("inf")) -> list[str]:
    """Erase a conversation and its children, or else return the unfinished runs that stand in the way."""
    lock = "UPDATE conversations SET turns = turns WHERE id = $1 AND updated_at < $2 RETURNING id"
    if not await tx.one(lock, conversation, idle_since):
        return []
    runs: list[Row] = []
    conversations = [conversation]
    for each in conversations:  # grows as it is walked, since someone may have continued a child's
        found = await tx.all(_RUNS, each)
        runs += found
        unnamed = {run["conversation"] for run in found if run["conversation"] == run["conversation_name"]}
        conversations += unnamed.difference(conversations)
    if unfinished := sorted({run["id"] for run in runs if run["finished_at"] is None}):
        return unfinished
    for table, column in (("entries", "run"), ("approvals", "run"), ("runs", "id")):
        await tx.many(f"DELETE FROM {table} WHERE {column} = $1", [(run["id"],) for run in runs])
    for table, column in (("messages", "conversation"), ("conversations", "id")):
        await tx.many(f"DELETE FROM {table} WHERE {column} = $1", [(each,) for each in conversations])
    return []


async def _erase_loose_approvals(tx: Transaction, before: float) -> Sequence[Row]:
    """Those from workers belong to no conversation."""
    return await tx.all(
        "DELETE FROM approvals WHERE id < $1 AND holder IS NOT NULL AND status <> 'pending'"
        " AND run NOT IN (SELECT id FROM runs WHERE id = approvals.run) RETURNING id",
        lowest_id_at(before),
    )
