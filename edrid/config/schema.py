"""Every key of the config file. Durations are in seconds."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Count = Annotated[int, Meta(ge=1)]
Table = dict[str, Any]
Scope = Literal["run", "approve", "inspect", "admin"]


class ServerConfig(Struct):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8420
    state_dir: Path = field(default_factory=lambda: Path(os.environ.get("STATE_DIRECTORY") or ".edrid"))
    lifespan: str | None = None
    shutdown_grace: Annotated[float, Meta(ge=0, le=10**9)] = 25
    request_timeout: Seconds = 600
    max_body_bytes: Count = 16 * 2**20
    max_running: Count = 1000
    max_queued: Annotated[int, Meta(ge=0)] = 10_000
    log_error_messages: bool = False
    retention: Seconds | None = None
    allowed_origins: list[str] = []
    database: str | None = None
    takeover_after: Annotated[float, Meta(ge=1, le=3600)] = 15


class KeyConfig(Struct):
    key: str
    scopes: list[Scope] = field(default_factory=lambda: ["run"])
    agents: list[str] | None = None


class AuthConfig(Struct):
    keys: dict[str, KeyConfig] = {}


class RunLimitsConfig(Struct):
    requests: Count = 50
    tool_calls: Annotated[int, Meta(ge=0)] | None = None
    total_tokens: Count | None = None
    cost: Annotated[float, Meta(gt=0)] | None = None


class AgentConfig(Struct):
    class_: str | None = field(default=None, name="class")
    model: str | None = None
    instructions: str | None = None
    description: str | None = None
    deps: str | None = None
    policy: str | None = None
    kwargs: Table = {}
    expose: bool = True
    tools: list[str] = []
    capabilities: list[str] = []
    mcp: list[str] = []
    confirm: list[str] = []
    idempotent: list[str] = []
    recovery: Literal["ask", "continue"] = "ask"
    timeout: Seconds = 600
    limits: RunLimitsConfig = field(default_factory=RunLimitsConfig)
    approval_timeout: Seconds = 7 * 24 * 3600


class ModelConfig(Struct):
    name: str | None = None
    class_: str | None = field(default=None, name="class")
    base_url: str | None = None
    api_key: str | None = None
    settings: Table = {}
    fallback: list[str] = []


class McpConfig(Struct):
    command: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class ManagerConfig(Struct):
    class_: str = field(name="class")
    kwargs: Table = {}


class WorkerConfig(ManagerConfig):
    policy: str | None = None
    concurrency: Count | None = None


class WebhookConfig(Struct):
    url: str
    secret: str
    events: list[Literal["approval.requested", "approval.closed", "run.finished"]] = field(
        default_factory=lambda: ["approval.requested", "run.finished"]
    )


class ScheduleConfig(Struct):
    cron: str
    agent: str
    prompt: str
    timezone: str = "UTC"
    conversation_id: str | None = None
    metadata: Table = {}


class MountConfig(Struct):
    app: str
    scope: Scope | None = None
    public: bool = False


class AuditConfig(Struct):
    file: Path | None = None


class Config(Struct, dict=True):
    server: ServerConfig = field(default_factory=ServerConfig)
    auth: AuthConfig = field(default_factory=AuthConfig)
    agents: dict[str, AgentConfig] = {}
    models: dict[str, ModelConfig] = {}
    mcp: dict[str, McpConfig] = {}
    workers: dict[str, WorkerConfig] = {}
    managers: dict[str, ManagerConfig] = {}
    webhooks: dict[str, WebhookConfig] = {}
    schedules: dict[str, ScheduleConfig] = {}
    mounts: dict[str, MountConfig] = {}
    audit: AuditConfig = field(default_factory=AuditConfig)
    # These hold the fields of types from higher rooms, which pass them to `convert`.
    policies: dict[str, Table] = {}
    inspector: Table = {}

    def __post_init__(self) -> None:
        self.folder = Path.cwd()
        """Where modules import from and relative paths start."""
