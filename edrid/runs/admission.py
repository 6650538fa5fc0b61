"""Accepts a run, or refuses it before anything is promised."""

import hashlib
import math
import time
from dataclasses import dataclass

import msgspec

from edrid.agents.lifecycle import causing_action_id
from edrid.encoding import convert, encode, public_fields
from edrid.errors import Conflict, Invalid, Overloaded, TooLarge, Unavailable
from edrid.runs import history
from edrid.runs.entries import Accepted, Status
from edrid.runs.journal import current_call
from edrid.runs.run import StartRun, Usage
from edrid.runs.scheduler import Scheduler
from edrid.runs.services import Services
from edrid.runs.store import Row, Transaction, new_id
from edrid.runs.store.journals import change_messages, insert_entries, locked_at
from edrid.runs.store.rows import count, run_row, unfinished_in

MOST_DEPTH = 8
MOST_METADATA_BYTES = 256 * 1024
_FIELDS = public_fields(StartRun).__struct_fields__
_NO_USAGE = encode(Usage())


class Admission:
    def __init__(self, services: Services, scheduler: Scheduler) -> None:
        self._host = services.host
        self._database = services.database
        self._store = services.store
        self._scheduler = scheduler
        self._most_queued = services.host.config.server.max_queued
        self._unwritten = 0
        self._queued_at_most, self._counted_at = 0, -math.inf

    async def accept(self, event: StartRun) -> Row:
        """The run, once it is on disk. For a repeated idempotency key, the first run."""
        agent = self._host.find(event.agent, event._caller)
        if not event._caller.outside:
            event = _validated(event)
        if len(encode(event.metadata)) > MOST_METADATA_BYTES:
            raise TooLarge(
                f"`metadata` is over {MOST_METADATA_BYTES} bytes. Put large content in the prompt."
            )
        if agent.deps_factory:
            agent.deps_factory.validate(event.metadata)
        caller = current_call.get()
        if caller is None and self._scheduler.draining:
            raise Unavailable("The daemon is shutting down. Try again shortly.", kind="shutting-down")
        earlier = [history.dump(message) for message in event._history or ()]
        key, digest = event.idempotency_key, None
        if caller is not None:
            event = _as_child(event, caller.run)
        if key or caller:
            digest = _digest(event, earlier)
        if caller is not None and digest is not None and not key:
            caller.started[digest] += 1
            key = f"{caller.identity}/{digest}/{caller.started[digest]}"
        if not key and not caller and self.is_full:
            raise queue_full()
        cause = causing_action_id()
        request = _Request(
            event, key, digest, earlier, caller.run if caller else None, str(cause) if cause else None
        )

        async def write(tx: Transaction) -> Row:
            return (await event._prelude(tx) if event._prelude else None) or await self._insert(request, tx)

        self._unwritten += 1
        try:
            return await self._database.write(write)
        finally:
            self._unwritten -= 1

    @property
    def is_full(self) -> bool:
        """A quick look, for a request that cannot be a repeat. The transaction has the last word."""
        return self._scheduler.room <= self._unwritten and not self._scheduler.draining

    async def _insert(self, request: "_Request", tx: Transaction) -> Row:
        event, parent, owner = request.event, request.parent, request.event._caller
        statement = "SELECT * FROM runs WHERE idempotency_key = $1 AND owner = $2"
        if request.key and (first := await tx.one(statement, request.key, owner.name)):
            if first["digest"] != request.digest:
                raise Conflict(
                    "This Idempotency-Key was used with another request. Use a new key for a new run.",
                    kind="idempotency-mismatch",
                )
            return first
        if parent is not None:
            # Locked, or a cancel could miss this child.
            now_parent = await locked_at(tx, parent["id"], parent["epoch"])
            if now_parent is None or now_parent["cancelling"]:
                raise Conflict("The run that this call belongs to has stopped.", kind="parent-stopped")

        ancestor = parent if event.conversation_id else None
        while ancestor:
            if ancestor["conversation_name"] == event.conversation_id:
                raise Invalid("A run would wait forever in the conversation of one that waits for it.")
            ancestor = ancestor["parent"] and await run_row(tx, ancestor["parent"])

        now, run_id, fresh = time.time(), new_id(), new_id()
        name = event.conversation_id or fresh
        conversation = await tx.one(
            "INSERT INTO conversations (id, owner, user_id, name, turns, created_at, updated_at)"
            " VALUES ($1, $2, $3, $4, 1, $5, $5) ON CONFLICT (name, user_id, owner)"
            " DO UPDATE SET turns = conversations.turns + 1, updated_at = $5 RETURNING id, turns",
            *(fresh, owner.name, event.user_id or "", name, now),
        )
        assert conversation is not None
        busy = conversation["turns"] > 1 and await self._make_way(tx, conversation["id"], event.if_busy)
        if request.earlier:
            await change_messages(tx, conversation["id"], history.Changes(0, True, request.earlier))
        starts = not busy and self._scheduler.reserve(tx, is_child=parent is not None)
        if not starts and parent is None and not await self._take_place_in_queue(tx):
            raise queue_full()

        status = Status("running" if starts else "queued", Usage())
        row = await tx.one(
            "INSERT INTO runs (id, owner, scopes, agent, conversation, conversation_name, turn, user_id,"
            " idempotency_key, digest, parent, depth, caused_by, status, epoch, entries, created_at, usage,"
            " metadata)"
            " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, 2, $16, $17, $18)"
            " RETURNING *",
            *(run_id, owner.name, " ".join(owner.scopes), event.agent, conversation["id"], name),
            *(conversation["turns"], event.user_id, request.key, request.digest, parent and parent["id"]),
            *(parent["depth"] + 1 if parent else 0, request.caused_by, status.status, int(starts), now),
            *(_NO_USAGE, encode(event.metadata)),
        )
        assert row is not None
        accepted = Accepted(event.prompt, event.mode == "stream", owner.traceparent)
        await insert_entries(tx, run_id, 2, [accepted, status])
        if starts:
            is_new = conversation["turns"] == 1
            await self._scheduler.start(tx, row, (accepted, request.earlier) if is_new else None)
        elif not busy:
            await self._store.offer(tx, row)
        return row

    async def _take_place_in_queue(self, tx: Transaction) -> bool:
        """Counting walks the whole queue, so it is done only once a second, or when that may be full."""
        now = time.monotonic()
        if self._queued_at_most >= self._most_queued or now > self._counted_at + 1:
            self._queued_at_most, self._counted_at = await count(tx, "runs", "queued"), now
        self._queued_at_most += 1
        return self._queued_at_most <= self._most_queued

    async def _make_way(self, tx: Transaction, conversation: str, if_busy: str) -> bool:
        """Whether the conversation still has an unfinished run."""
        if if_busy == "cancel":
            for row in reversed(await unfinished_in(tx, conversation)):
                await self._store.cancel(tx, row["id"])
        ahead = await unfinished_in(tx, conversation, 1)
        if ahead and if_busy == "reject":
            raise Conflict(
                f"The run {ahead[0]['id']} is still {ahead[0]['status']}. Wait for it, or set if_busy.",
                kind="conversation-busy",
            )
        return bool(ahead)


def queue_full() -> Overloaded:
    return Overloaded("The daemon's queue of runs is full. Try again shortly.")


@dataclass(frozen=True)
class _Request:
    event: StartRun
    key: str | None
    digest: str | None
    earlier: list[bytes]
    parent: Row | None
    caused_by: str | None


def _validated(event: StartRun) -> StartRun:
    """Code builds its events unchecked, and what is stored must load again."""
    try:
        fields = msgspec.json.decode(encode({name: getattr(event, name) for name in _FIELDS}))
        checked = convert(fields, public_fields(StartRun))
    except (ValueError, TypeError, RecursionError) as error:
        problem = error if isinstance(error, msgspec.ValidationError) else "a field is not UTF-8 JSON"
        raise Invalid(f"StartRun: {problem}.") from None
    return msgspec.structs.replace(event, **msgspec.structs.asdict(checked))


def _as_child(event: StartRun, parent: Row) -> StartRun:
    if parent["depth"] >= MOST_DEPTH:
        raise Invalid(f"Runs that start runs may go {MOST_DEPTH} deep. Look for a loop.", kind="too-deep")
    return msgspec.structs.replace(event, user_id=event.user_id or parent["user_id"])


def _digest(event: StartRun, earlier: list[bytes]) -> str:
    fields = [getattr(event, name) for name in _FIELDS if name != "idempotency_key"]
    # A client's history is stamped with the time that it was decoded, so only its length counts.
    return hashlib.sha256(msgspec.json.encode([fields, len(earlier)], order="sorted")).hexdigest()
