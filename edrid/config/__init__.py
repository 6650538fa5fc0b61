"""TOML to typed structs."""

from edrid.config.conversion import convert
from edrid.config.imports import blamed_on, load_object
from edrid.config.loading import load
from edrid.config.mistakes import lookup, mistake, suggest
from edrid.config.schema import (
    AgentConfig,
    Config,
    KeyConfig,
    ManagerConfig,
    McpConfig,
    ModelConfig,
    MountConfig,
    RunLimitsConfig,
    ScheduleConfig,
    ServerConfig,
    WebhookConfig,
    WorkerConfig,
)

__all__ = [
    "AgentConfig",
    "Config",
    "KeyConfig",
    "ManagerConfig",
    "McpConfig",
    "ModelConfig",
    "MountConfig",
    "RunLimitsConfig",
    "ScheduleConfig",
    "ServerConfig",
    "WebhookConfig",
    "WorkerConfig",
    "blamed_on",
    "convert",
    "load",
    "load_object",
    "lookup",
    "mistake",
    "suggest",
]
