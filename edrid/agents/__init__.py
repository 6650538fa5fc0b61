"""Pydantic AI agents, hosted: their models, deps, gates and audit."""

from edrid.agents.base import AgentBase
from edrid.agents.deps import AgentDeps, DispatchFn, RunInfo, ToolResponse
from edrid.agents.host import Host, current_host, hosted, mcp_server
from edrid.agents.hosted_agent import HostedAgent
from edrid.agents.lifecycle import audit_hooks
from edrid.agents.mcp import audited_tool_calls
from edrid.agents.worker import BaseAgentWorker

__all__ = [
    "AgentBase",
    "AgentDeps",
    "BaseAgentWorker",
    "DispatchFn",
    "Host",
    "HostedAgent",
    "RunInfo",
    "ToolResponse",
    "audit_hooks",
    "audited_tool_calls",
    "current_host",
    "hosted",
    "mcp_server",
]
