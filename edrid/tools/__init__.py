"""Functions as tools, and the executor that runs them under validation, guardrails and approval.

`edrid.tools.pydantic_ai` puts them on an agent. Nothing else here imports Pydantic AI.
"""

from edrid.tools.approval import ApprovalPort, AutoApprove, AutoDeny, CallbackApproval, DeferredApproval
from edrid.tools.arguments import digest, exact_json
from edrid.tools.attempts import on_retry
from edrid.tools.calls import ApprovalDecision, ApprovalRequest, ToolCall, ToolContext
from edrid.tools.errors import (
    ApprovalDenied,
    ApprovalPending,
    ExecutorError,
    GuardrailBlocked,
    RunLimitExceeded,
    ToolArgsInvalid,
    ToolError,
    ToolFailed,
    ToolTimeout,
    ToolUsageError,
)
from edrid.tools.executor import Executor
from edrid.tools.guardrails import Guardrail
from edrid.tools.limits import RunLimits
from edrid.tools.registry import Registry
from edrid.tools.spec import ToolSpec, tool

__all__ = [
    "ApprovalDecision",
    "ApprovalDenied",
    "ApprovalPending",
    "ApprovalPort",
    "ApprovalRequest",
    "AutoApprove",
    "AutoDeny",
    "CallbackApproval",
    "DeferredApproval",
    "Executor",
    "ExecutorError",
    "Guardrail",
    "GuardrailBlocked",
    "Registry",
    "RunLimitExceeded",
    "RunLimits",
    "ToolArgsInvalid",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolFailed",
    "ToolSpec",
    "ToolTimeout",
    "ToolUsageError",
    "digest",
    "exact_json",
    "on_retry",
    "tool",
]
