"""A run's changes of status. Each method is a step of a transaction.

    queued ──► running ──► succeeded, failed or cancelled
      ▲  ◄────    │
      └─ paused ◄─┘

Only the first unfinished run of a conversation is offered to the queue. Claiming a run raises its epoch,
and a write from an execution counts only under the epoch that it claimed.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from pydantic_ai import ModelMessage

from edrid.agents.questions import Question
from edrid.encoding import encode
from edrid.runs import crashes, history
from edrid.runs.entries import Entry, Responded, Returned, Status, current_step
from edrid.runs.run import RunError, RunFinished, RunStatus, Usage
from edrid.runs.store.approvals import ApprovalStore
from edrid.runs.store.database import Row, Transaction
from edrid.runs.store.journals import append, change_messages, insert_entries, locked, locked_at
from edrid.runs.store.notices import Notices
from edrid.runs.store.rows import decode_usage, entries_of, messages_of, unfinished_in


class LostRun(Exception):
    """The run has ended or passed to another execution, so this one must stop."""


@dataclass
class Progress:
    """What an execution has done since its last write."""

    usage: Usage
    elapsed: float
    entries: list[Entry] = field(default_factory=list)
    messages: list[history.Changes] = field(default_factory=list)


@dataclass(frozen=True)
class Ending:
    status: RunStatus
    error: RunError | None = None
    output: bytes | None = None
    output_type: str | None = None
    refused: str | None = None
    """As `history.closed` takes it."""


Outcome = Ending | Sequence[Question] | None
"""How an execution leaves its run: ended, paused on questions, or with None queued again."""

CANCELLED = Ending("cancelled", RunError("cancelled", "The run was cancelled."))


def agent_removed(agent: str) -> Ending:
    return Ending("failed", RunError("agent-removed", f"This deployment no longer has the agent {agent!r}."))


class RunStore:
    offer: Callable[[Transaction, Row], Awaitable[None]]
    """Set by the queue: takes a run that is ready to be claimed."""

    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.approvals = ApprovalStore(notices)
        self.observers: list[Callable[[Row], None]] = []
        """Each is given the row of every run that ends, after the commit."""

    async def claim(self, tx: Transaction, run_id: str) -> Row | None:
        """None if the run no longer waits to be claimed."""
        row = await locked(tx, run_id)
        if row is None or row["status"] != "queued":
            return None
        return await self._set_status(tx, row, "running")

    async def confirm(self, tx: Transaction, row: Row) -> None:
        """`LostRun`, unless the run is still as it was claimed."""
        if not await locked_at(tx, row["id"], row["epoch"]):
            raise LostRun

    async def record(self, tx: Transaction, row: Row, progress: Progress) -> int:
        """Write an execution's progress, and return the position of the journal's last entry."""
        advanced = any(isinstance(entry, Responded | Returned) for entry in progress.entries)
        fenced = await tx.one(
            "UPDATE runs SET entries = entries + $3, usage = $4, elapsed = $5, blame = blame * $6"
            " WHERE id = $1 AND epoch = $2 RETURNING entries",
            *(row["id"], row["epoch"], len(progress.entries), encode(progress.usage), progress.elapsed),
            int(not advanced),
        )
        if fenced is None:
            raise LostRun
        if progress.entries:
            await insert_entries(tx, row["id"], fenced["entries"], progress.entries)
        for changes in progress.messages:
            await change_messages(tx, row["conversation"], changes)
        last: int = fenced["entries"]
        return last

    async def leave(
        self,
        tx: Transaction,
        claimed: Row,
        progress: Progress,
        outcome: Outcome,
        approval_timeout: float = 0,
    ) -> None:
        """An execution's last write."""
        row = await locked(tx, claimed["id"])
        await self.record(tx, claimed, progress)
        assert row is not None
        row = {**row, "usage": encode(progress.usage)}
        if row["cancelling"] and not (isinstance(outcome, Ending) and outcome.status == "succeeded"):
            outcome = CANCELLED
        if isinstance(outcome, Ending):
            await self.finish(tx, row, outcome)
        elif outcome is None:
            await self.requeue(tx, row)
        else:
            approvals = await self.approvals.open(tx, row["id"], row["agent"], outcome, approval_timeout)
            await self._set_status(tx, row, "paused", Status("paused", progress.usage, approvals))
            for waiting in await unfinished_in(tx, row["conversation"]):
                tx.signal("status", waiting["id"])

    async def requeue(self, tx: Transaction, row: Row) -> None:
        await self.approvals.withdraw(tx, "run = $1", row["id"])
        await self.offer(tx, await self._set_status(tx, row, "queued"))

    async def resume(self, tx: Transaction, row: Row) -> None:
        """Queue a paused run whose approvals are all closed."""
        pending = "SELECT 1 FROM approvals WHERE run = $1 AND status || '' = 'pending' LIMIT 1"
        if row["status"] == "paused" and not await tx.one(pending, row["id"]):
            await self.requeue(tx, row)

    async def recover(self, tx: Transaction, row: Row, blame: int) -> None:
        """Take back a run whose daemon died while running it. `blame` is its share, from `crashes.blame`."""
        await tx.all("UPDATE runs SET blame = blame + $2 WHERE id = $1", row["id"], blame)
        if row["cancelling"]:
            await self.finish(tx, row, CANCELLED)
        elif row["blame"] + blame >= crashes.MOST_BLAME:
            await self.finish(tx, row, Ending("failed", crashes.GIVEN_UP))
        else:
            await self.requeue(tx, row)

    async def cancel(self, tx: Transaction, run_id: str) -> None:
        """A running run is told to stop, and its execution ends it. Any other ends here."""
        row = await locked(tx, run_id)
        if row is None or row["finished_at"] is not None:
            return
        if row["status"] == "running":
            await tx.all("UPDATE runs SET cancelling = 1 WHERE id = $1", run_id)
            await self._stop_dependants(tx, row)
            tx.signal("cancel", run_id)
        else:
            await self.finish(tx, row, CANCELLED)

    async def finish(self, tx: Transaction, row: Row, ending: Ending) -> None:
        if ending.status != "succeeded":
            await self._stop_dependants(tx, row)
            if row["epoch"]:  # it has run, so the conversation's end is its doing
                await _close_conversation(tx, row, ending.refused)
        elif row["asked"]:
            await self.approvals.withdraw(tx, "run = $1", row["id"])
        finished = await tx.one(
            "UPDATE runs SET status = $2, epoch = epoch + 1, entries = entries + 1, finished_at = $3,"
            " error = $4, output_type = $5, output = $6 WHERE id = $1"
            " RETURNING id, agent, status, entries, usage, elapsed, created_at, finished_at,"
            " (SELECT turns FROM conversations WHERE conversations.id = runs.conversation) AS turns",
            *(row["id"], ending.status, time.time(), ending.error and encode(ending.error)),
            *(ending.output_type, ending.output),
        )
        assert finished is not None
        await insert_entries(
            tx, row["id"], finished["entries"], [Status(ending.status, decode_usage(row["usage"]))]
        )
        tx.signal("status", row["id"])
        tx.after_commit += [partial(observer, finished) for observer in self.observers]
        notice = RunFinished(
            run_id=row["id"],
            agent=row["agent"],
            status=ending.status,
            conversation_id=row["conversation_name"],
            owner=row["owner"],
        )
        await self.notices.announce(tx, "run.finished", notice)
        if finished["turns"] > row["turn"]:
            for head in await unfinished_in(tx, row["conversation"], 1):
                if head["turn"] > row["turn"]:
                    await self.offer(tx, head)

    async def _stop_dependants(self, tx: Transaction, row: Row) -> None:
        await self.approvals.withdraw(tx, "run = $1", row["id"])
        for child in await tx.all("SELECT id FROM runs WHERE parent = $1 AND finished_at IS NULL", row["id"]):
            await self.cancel(tx, child["id"])

    async def _set_status(
        self, tx: Transaction, row: Row, status: RunStatus, entry: Status | None = None
    ) -> Row:
        await append(tx, row["id"], [entry or Status(status, decode_usage(row["usage"]))])
        changed = await tx.one(
            "UPDATE runs SET status = $2, epoch = epoch + 1 WHERE id = $1 RETURNING *", row["id"], status
        )
        assert changed is not None
        tx.signal("status", row["id"])
        return changed


async def _close_conversation(tx: Transaction, row: Row, refused: str | None) -> None:
    stored = await messages_of(tx, row["conversation"])
    start = len(stored)
    tail: list[ModelMessage] = []
    while start and not (tail and tail[0].kind == "response"):
        start -= 1
        tail[:0] = history.load([stored[start]])
    _, step = current_step(await entries_of(tx, row["id"]))
    closed = history.closed(tail, step, refused=refused)
    if closed != tail:
        rows = [history.dump(message) for message in closed]
        await change_messages(tx, row["conversation"], history.Changes(start, True, rows))
