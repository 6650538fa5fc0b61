"""The client side of MCP. The `mcp` package is slow to load, so `connection` is imported only if needed."""

from edrid.agents.mcp.actions import audited_tool_calls
from edrid.agents.mcp.doubt import CallInDoubt

__all__ = ["CallInDoubt", "audited_tool_calls"]
