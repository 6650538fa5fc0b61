"""Opening and closing approvals."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from edrid.agents.questions import Question
from edrid.encoding import encode
from edrid.runs.approval import Approval, ApprovalClosed, ApprovalRequested, ApprovalStatus
from edrid.runs.entries import Asked
from edrid.runs.fields import moment
from edrid.runs.store.database import Row, Transaction, new_id
from edrid.runs.store.journals import append, wake_ancestors
from edrid.runs.store.notices import Notices
from edrid.runs.store.rows import decode_approval


def _notice(approval: Approval) -> dict[str, Any]:
    fields = {name: getattr(approval, name) for name in ("run_id", "agent", "tool", "kind", "status")}
    return {"approval_id": approval.id, **fields}


class ApprovalStore:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices

    async def open(
        self,
        tx: Transaction,
        run_id: str,
        agent: str,
        questions: Sequence[Question],
        timeout: float,
        holder: str | None = None,
    ) -> list[Approval]:
        """`holder` names the wait, in some daemon's memory, of approvals that do not pause a durable run."""
        now = time.time()
        approvals = []
        for question in questions:
            approval = Approval(
                id=new_id(),
                run_id=run_id,
                agent=agent,
                tool=question.tool,
                args=question.args,
                kind=question.kind,
                status="pending",
                created_at=moment(now),
                expires_at=moment(now + timeout),
            )
            await tx.all(
                "INSERT INTO approvals (id, run, call_id, holder, status, expires_at, body, args_schema)"
                " VALUES ($1, $2, $3, $4, 'pending', $5, $6, $7)",
                *(approval.id, run_id, question.call_id.encode(), holder, now + timeout),
                *(encode(approval), encode(question.schema)),
            )
            await self._notices.announce(tx, "approval.requested", ApprovalRequested(**_notice(approval)))
            approvals.append(approval)
        await tx.all("UPDATE runs SET asked = 1 WHERE id = $1", run_id)
        await append(tx, run_id, [Asked(approval) for approval in approvals])
        await wake_ancestors(tx, run_id)
        return approvals

    async def close(
        self, tx: Transaction, row: Row, status: ApprovalStatus, **decision: Any
    ) -> Approval | None:
        """None if it was no longer pending."""
        approval = replace(
            decode_approval(row["body"]), status=status, decided_at=moment(time.time()), **decision
        )
        if not await tx.one(
            "UPDATE approvals SET status = $2, body = $3 WHERE id = $1 AND status = 'pending' RETURNING id",
            *(row["id"], status, encode(approval)),
        ):
            return None
        await self._notices.announce(tx, "approval.closed", ApprovalClosed(**_notice(approval)))
        await wake_ancestors(tx, row["run"])
        if row["holder"] is not None:
            tx.signal("status", row["holder"])
        return approval

    async def withdraw_held(self, tx: Transaction, run_id: str, holder: str | None) -> None:
        """Those that one wait in memory has opened."""
        await self.withdraw(tx, "run = $1 AND holder = $2", run_id, holder)

    async def withdraw(self, tx: Transaction, condition: str, *arguments: Any) -> None:
        for row in await tx.all(
            f"SELECT * FROM approvals WHERE {condition} AND status || '' = 'pending'", *arguments
        ):
            await self.close(tx, row, "withdrawn")
