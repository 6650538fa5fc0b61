"""The client side of MCP. Only `connection` imports the `mcp` package, which is slow to load."""

from edrid.agents.mcp.doubt import CallInDoubt

__all__ = ["CallInDoubt"]
