"""The MCP server of the application that bench.py serves."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("remote")


@server.tool()
async def lookup(key: str) -> str:
    """Return the value stored under a key."""
    return f"value-of-{key}"


server.run()
