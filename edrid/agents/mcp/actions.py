"""MCP operations in the audit stream."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from edrid.audit import AgentActionNamespace, AgentActionOperation, current_action

if TYPE_CHECKING:
    from pydantic_ai import RunContext
    from pydantic_ai.mcp import CallToolFunc, ProcessToolCallback

T = TypeVar("T")


async def observed(
    operation: str,
    server: str | None,
    work: Callable[[], Awaitable[T]],
    request: Any = None,
    *,
    name: str | None = None,
) -> T:
    """Do the work as an action of the observed run that asks for it. Outside one, only do it."""
    parent = current_action.get()
    if parent is None:
        return await work()
    metadata = None if server is None else {"server": server}
    with parent.child(
        AgentActionNamespace.MCP, operation, name=name, request=request, metadata=metadata
    ) as action:
        action.response = result = await work()
        return result


async def observed_call(
    server: str | None, tool: str, arguments: dict[str, Any], call: Callable[[], Awaitable[T]]
) -> T:
    return await observed(AgentActionOperation.MCP_TOOLS_CALL, server, call, arguments, name=tool)


def audited_tool_calls(server: str | None = None) -> "ProcessToolCallback":
    """A `process_tool_call` for your own `MCPToolset`, which publishes each call as an action.

    `server` labels the actions. Results and exceptions pass through unchanged. Servers in `[mcp.*]` do
    not need this.
    """

    async def process(ctx: "RunContext[Any]", call: "CallToolFunc", name: str, args: dict[str, Any]) -> Any:
        return await observed_call(server, name, args, lambda: call(name, args))

    return process
