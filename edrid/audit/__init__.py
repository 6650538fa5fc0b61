"""The audit stream: what agents do, sanitized before it is published."""

from edrid.audit.action import (
    FAILURES,
    AgentAction,
    AgentActionNamespace,
    AgentActionOperation,
    AgentActionOutcome,
    AgentActionPhase,
)
from edrid.audit.emitter import ActionEmitter, AgentIdentity, contained
from edrid.audit.normalization import (
    BINARY,
    CYCLE,
    REDACTION_FAILED,
    TOO_DEEP,
    TRUNCATED,
    UNSUPPORTED,
    WITHHELD,
    NormalizationBudget,
    capture_content,
    normalize,
)
from edrid.audit.open_action import (
    Action,
    Deferred,
    annotate,
    current_action,
    new_id,
    next_attempt,
    outcome_of,
    record,
)
from edrid.audit.policy import (
    AGENT_AUDIT_ENV_VAR,
    AgentActionPolicy,
    AgentAuditMode,
    NormalizationLimits,
    resolve_audit_mode,
)
from edrid.audit.projection import is_subclass, project_fields
from edrid.audit.summaries import REQUEST_USAGE_FIELDS, USAGE_FIELDS, describe_error, usage_snapshot

__all__ = [
    "AGENT_AUDIT_ENV_VAR",
    "BINARY",
    "CYCLE",
    "FAILURES",
    "REDACTION_FAILED",
    "REQUEST_USAGE_FIELDS",
    "TOO_DEEP",
    "TRUNCATED",
    "UNSUPPORTED",
    "USAGE_FIELDS",
    "WITHHELD",
    "Action",
    "ActionEmitter",
    "AgentAction",
    "AgentActionNamespace",
    "AgentActionOperation",
    "AgentActionOutcome",
    "AgentActionPhase",
    "AgentActionPolicy",
    "AgentAuditMode",
    "AgentIdentity",
    "Deferred",
    "NormalizationBudget",
    "NormalizationLimits",
    "annotate",
    "capture_content",
    "contained",
    "current_action",
    "describe_error",
    "is_subclass",
    "new_id",
    "next_attempt",
    "normalize",
    "outcome_of",
    "project_fields",
    "record",
    "resolve_audit_mode",
    "usage_snapshot",
]
