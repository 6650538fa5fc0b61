"""The approvals inbox: the handlers of the events about approvals, and their expiry."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from edrid.agents.arguments import check_edit
from edrid.agents.questions import AskApproval, Decisions
from edrid.errors import Conflict, Invalid, NotFound, Unavailable
from edrid.router import Manager
from edrid.runs.approval import (
    Approval,
    ApprovalPage,
    ApprovalStatus,
    DecideApproval,
    GetApproval,
    ListApprovals,
)
from edrid.runs.chores import repeat
from edrid.runs.leases import Lease
from edrid.runs.manager import Runs
from edrid.runs.store import Row, Transaction, new_id, persistently
from edrid.runs.store.journals import locked
from edrid.runs.store.rows import as_decision, decode_approval
from edrid.runs.watchers import Watch


class Inbox(Manager):
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._database = runs.database
        self._approvals = runs.store.approvals

    async def setup(self) -> None:
        self._expiry = repeat(self._expire, 0.5)

    async def teardown(self) -> None:
        self._expiry.cancel()

    async def solve_req_list(self, event: ListApprovals) -> ApprovalPage:
        filters = {"run": event.run_id, "status": None if event.status == "all" else event.status}
        rows, cursor = await self._database.page("approvals", filters, event.cursor, event.limit)
        return ApprovalPage([decode_approval(row["body"]) for row in rows], cursor)

    async def solve_req_get(self, event: GetApproval) -> Approval:
        return decode_approval((await self._find(event.id))["body"])

    async def solve_req_decide(self, event: DecideApproval) -> Approval:
        row = await self._find(event.id)
        decision: dict[str, Any] = {
            "decided_by": event._caller.name,
            "decided_by_user": event.user_id,
            "reason": event.reason,
        }
        if event.args is not None and row["status"] == "pending":
            decision |= self._edit(row, event.args, event.approved)
        status: ApprovalStatus = "approved" if event.approved else "denied"
        approval = await self._database.write(partial(self._close, row=row, status=status, decision=decision))
        if approval is None or approval.status == "expired":
            now = (await self._find(event.id))["status"]
            raise Conflict(f"This approval is already {now}, so nothing was changed.", kind="approval-closed")
        return approval

    async def solve_req_ask(self, event: AskApproval) -> Decisions:
        """For a run that waits in memory, such as one inside a worker."""
        holder = new_id()
        lease = Lease(event.run_id, holder=holder)

        async def open_approvals(tx: Transaction) -> list[Approval]:
            await self._runs.leases.take(tx, lease)
            return await self._approvals.open(
                tx, event.run_id, event.agent, event.questions, event.timeout, holder
            )

        async def withdraw() -> None:
            settled = False
            with suppress(Unavailable):  # then they are withdrawn as after a crash
                await opening
                await self._database.write(lambda tx: self._approvals.withdraw_held(tx, event.run_id, holder))
                settled = True
            self._runs.leases.end(lease, settled=settled)

        with self._runs.watchers.watch(holder, "status") as watch:
            opening = asyncio.create_task(self._database.write(open_approvals))
            try:
                decisions = await self._decisions(await asyncio.shield(opening), holder, watch)
            except (asyncio.CancelledError, Unavailable):
                await asyncio.shield(withdraw())
                raise
        self._runs.leases.end(lease, settled=True)
        return decisions

    async def _decisions(self, opened: list[Approval], holder: str, watch: Watch) -> Decisions:
        statement = "SELECT * FROM approvals WHERE run = $1 AND holder = $2"
        while True:
            await watch.changed()
            rows = await persistently(partial(self._database.all, statement, opened[0].run_id, holder))
            approvals = {row["id"]: decode_approval(row["body"]) for row in rows}
            statuses = {approval.status for approval in approvals.values()}
            if len(approvals) < len(opened) or "withdrawn" in statuses or self._runs.watchers.closed:
                raise Unavailable("The approval was withdrawn, so its call did not run.", kind="withdrawn")
            if "pending" not in statuses:
                return Decisions([as_decision(approvals[approval.id]) for approval in opened])

    def _edit(self, row: Row, args: dict[str, Any], approved: bool) -> dict[str, Any]:
        approval, host = decode_approval(row["body"]), self._runs.host
        if not approved:
            raise Invalid("`args` goes with `approved: true`. A denied call does not run.")
        if approval.kind == "recovery":
            if args != approval.args:
                raise Invalid("A call in doubt runs again as it was, or not at all. Leave `args` out.")
            return {}
        agent = host.agents.get(approval.agent) or host.worker_agents.get(approval.agent)
        tool = agent.tools.get(approval.tool) if agent else None
        checked = check_edit(tool, msgspec.json.decode(row["args_schema"]), args)
        return {"args": checked, "edited_args": args, "proposed_args": approval.args}

    async def _close(
        self, tx: Transaction, row: Row, status: ApprovalStatus, decision: dict[str, Any]
    ) -> Approval | None:
        run = await locked(tx, row["run"])
        if row["expires_at"] <= time.time():
            status, decision = "expired", {}
        approval = await self._approvals.close(tx, row, status, **decision)
        if approval and run:
            await self._runs.store.resume(tx, run)
        return approval

    async def _expire(self) -> None:
        statement = "SELECT * FROM approvals WHERE status = 'pending' AND expires_at <= $1 LIMIT 100"
        while rows := await self._database.all(statement, time.time()):
            closings = (partial(self._close, row=row, status="expired", decision={}) for row in rows)
            await asyncio.gather(*map(self._database.write, closings))

    async def _find(self, approval_id: str) -> Row:
        if row := await self._database.one("SELECT * FROM approvals WHERE id = $1", approval_id):
            return row
        raise NotFound("There is no approval with this id.", kind="unknown-approval")
