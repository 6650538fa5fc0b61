"""Why a tool call did not give a result."""

from edrid.errors import EdridError, UsageError


class ExecutorError(EdridError):
    """The root of the errors in `edrid.tools`."""


class ToolArgsInvalid(ExecutorError):
    kind = "tool-args-invalid"


class ToolError(ExecutorError):
    """Raise it from a tool, with a message for the model to read. It is never retried."""

    kind = "tool-error"


class ApprovalDenied(ExecutorError):
    kind = "approval-denied"


class GuardrailBlocked(ExecutorError):
    kind = "guardrail-blocked"


class RunLimitExceeded(ExecutorError):
    kind = "run-limit-exceeded"


class ToolTimeout(ExecutorError):
    # Not a `TimeoutError`: Pydantic AI would take it for its own, and invite the model to repeat the call.
    kind = "tool-timeout"


class ToolFailed(ExecutorError):
    """The tool raised. That exception is the `__cause__`, and its text is not in the message."""

    kind = "tool-failed"


class ToolUsageError(ExecutorError, UsageError):
    kind = "tool-usage-error"


class ApprovalPending(ExecutorError):
    """A `DeferredApproval` has no decision yet. Nothing ran, and no decision was spent."""

    kind = "approval-pending"
