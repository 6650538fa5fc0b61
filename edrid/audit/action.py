"""`AgentAction`, the event that the audit stream is made of."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Final
from uuid import UUID

from msgspec import field

from edrid.router import Event, api


class AgentActionPhase(StrEnum):
    """An attempt has one `START`, then one `END` or `ERROR`."""

    START = "start"
    END = "end"
    ERROR = "error"


class AgentActionOutcome(StrEnum):
    """How an attempt finished. Only `ERROR` comes with the phase `ERROR`."""

    SUCCESS = "success"
    ERROR = "error"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    DEFERRED = "deferred"


FAILURES: Final = (AgentActionOutcome.ERROR, AgentActionOutcome.TIMEOUT)


class AgentActionNamespace:
    """The namespaces that edrid uses. They are plain strings, so that applications can add their own."""

    AGENT: Final = "agent"
    MODEL: Final = "model"
    TOOL: Final = "tool"
    MCP: Final = "mcp"
    EDRI: Final = "edri"


class AgentActionOperation:
    """The operations that edrid uses."""

    RUN: Final = "run"
    REQUEST: Final = "request"
    VALIDATE: Final = "validate"
    EXECUTE: Final = "execute"
    DISPATCH: Final = "dispatch"
    MCP_INITIALIZE: Final = "initialize"
    MCP_TOOLS_LIST: Final = "tools.list"
    MCP_TOOLS_CALL: Final = "tools.call"
    MCP_RESOURCES_LIST: Final = "resources.list"
    MCP_RESOURCES_READ: Final = "resources.read"
    MCP_PROMPTS_LIST: Final = "prompts.list"
    MCP_PROMPTS_GET: Final = "prompts.get"


@api("/edri/agents/actions", scope="inspect", resource="agent-action")
class AgentAction(Event[None]):
    """The start or the end of one attempt at something that an agent does.

    `(action_id, attempt)` pairs a start with its terminal, and `root_action_id` identifies the run, which
    `run_id` may not. Payloads are sanitized copies. Subscribers share one instance, so must not change it.
    """

    action_id: UUID
    namespace: str
    operation: str
    phase: AgentActionPhase
    timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    parent_action_id: UUID | None = None
    root_action_id: UUID | None = None
    duration: float | None = None
    """Seconds since this attempt started."""
    outcome: AgentActionOutcome | None = None
    run_id: str | None = None
    conversation_id: str | None = None
    edri_event_id: UUID | None = None
    agent: str | None = None
    provider: str | None = None
    framework: str = "pydantic_ai"
    model: str | None = None
    model_version: str | None = None
    prompt_version: str | None = None
    output_mode: str | None = None
    name: str | None = None
    usage: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    request: Any = None
    response_data: Any = None
    error: dict[str, Any] | None = None
