"""An approval, and the events about approvals."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta

from edrid.router import Event, Response, api
from edrid.runs.fields import Name, PageSize

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "withdrawn"]
ApprovalKind = Literal["confirm", "recovery"]


class Approval(Response, kw_only=True):
    id: str
    run_id: str
    agent: str
    tool: str
    args: dict[str, Any]
    """Validated, and after an edit the edit: exactly what runs."""
    kind: ApprovalKind
    status: ApprovalStatus
    created_at: datetime
    expires_at: datetime
    decided_by: str | None = None
    """The name of the key that decided."""
    decided_by_user: str | None = None
    decided_at: datetime | None = None
    reason: str | None = None
    edited_args: dict[str, Any] | None = None
    proposed_args: dict[str, Any] | None = None
    """What the model asked for, if that was edited."""


class ApprovalPage(Response):
    approvals: list[Approval]
    next: str | None


@api("/v1/approvals", method="GET", scope="approve", resource="approvals")
class ListApprovals(Event[ApprovalPage], kw_only=True):
    """Approvals, newest first."""

    status: ApprovalStatus | Literal["all"] = "pending"
    run_id: Name | None = None
    limit: PageSize = 100
    cursor: Name | None = None


@api("/v1/approvals/{id}", method="GET", scope="approve", resource="approval")
class GetApproval(Event[Approval]):
    """One approval."""

    id: Name


@api("/v1/approvals/{id}", scope="approve", resource="approval-decide")
class DecideApproval(Event[Approval]):
    """Approve a call, with other arguments if `args` is given, or deny it. Only the first decision counts."""

    id: Name
    approved: bool
    args: dict[str, Any] | None = None
    reason: Annotated[str, Meta(max_length=10_000)] | None = None
    """The model reads it after a denial."""
    user_id: Name | None = None
    """The person behind the key."""


class _ApprovalNotice(Event[None], kw_only=True):
    approval_id: str
    run_id: str
    agent: str
    tool: str
    kind: ApprovalKind
    status: ApprovalStatus


@api("/approval-requested", scope="approve")
class ApprovalRequested(_ApprovalNotice):
    """A call waits for a decision."""


@api("/approval-closed", scope="approve")
class ApprovalClosed(_ApprovalNotice):
    """An approval was decided, expired or was withdrawn."""
