"""One call, as rules, guardrails, approvers and the tool itself see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool's name and its validated arguments."""

    name: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A call that waits for a decision. `args` is a copy: only `edited_args` changes what runs."""

    tool: str
    args: dict[str, Any]
    call_id: str = ""
    run_id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ApprovalDecision:
    """`edited_args` replaces all the arguments. The model reads the `reason` of a denial."""

    approved: bool
    edited_args: Mapping[str, Any] | None = None
    reason: str | None = None
    decided_by: str | None = None


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Where a call comes from. The executor takes `approval` in place of asking its port.

    The tool gets the decision with `approval_spent` set, so passing its context on approves nothing more.
    """

    run_id: str = ""
    call_id: str = ""
    thread_id: str | None = None
    approval: ApprovalDecision | None = None
    deps: Any = None
    approval_spent: bool = False
