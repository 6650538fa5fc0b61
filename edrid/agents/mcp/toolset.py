"""A connection's tools, in the form that Pydantic AI's own `MCPToolset` gives them to a model.

That class cannot tell a lost answer from a tool's error, and loads FastMCP.
"""

import base64
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pydantic_core
from mcp import MCPError, types
from pydantic_ai import (
    AbstractToolset,
    BinaryContent,
    ModelRetry,
    RunContext,
    ToolAnnotations,
    ToolDefinition,
    ToolReturnPart,
    ToolsetTool,
)
from pydantic_core import core_schema

from edrid.agents.mcp.actions import observed_call

if TYPE_CHECKING:
    from edrid.agents.mcp.connection import McpConnection

# The server checks the arguments against its schema.
ANY_OBJECT = pydantic_core.SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class McpToolset(AbstractToolset[Any]):
    def __init__(self, connection: "McpConnection") -> None:
        self._connection = connection
        self._listed: list[types.Tool] = []
        self._definitions: list[ToolDefinition] = []

    @property
    def id(self) -> str:
        return self._connection.name

    @property
    def label(self) -> str:
        return f"MCP server {self.id!r}"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        try:
            listed = await self._connection.list_tools()
        except MCPError as error:
            raise self._connection.unavailable(f"it refused to list its tools ({error.code})") from error
        if listed is not self._listed:
            self._listed = listed
            self._definitions = [definition(tool) for tool in listed if is_for_models(tool)]
        return {
            each.name: ToolsetTool(
                toolset=self, tool_def=each, max_retries=ctx.max_retries, args_validator=ANY_OBJECT
            )
            for each in self._definitions
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        return await observed_call(self.id, name, tool_args, lambda: self._call(name, tool_args))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            result = await self._connection.call_tool(name, arguments)
        except MCPError as error:
            raise ModelRetry(error.message) from error
        value = return_value(result)
        if result.is_error:
            text = ToolReturnPart(name, value).model_response_str()
            raise ModelRetry(text or f"Tool {name!r} returned an error")
        return value


def is_for_models(tool: types.Tool) -> bool:
    match tool.meta:
        case {"ui": {"visibility": list(audience)}}:
            return "model" in audience
    return True


def definition(tool: types.Tool) -> ToolDefinition:
    annotations = None
    if hints := tool.annotations:
        annotations = ToolAnnotations(
            read_only=hints.read_only_hint,
            destructive=hints.destructive_hint,
            idempotent=hints.idempotent_hint,
            open_world=hints.open_world_hint,
        )
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.input_schema,
        metadata={"idempotent": True} if hints and (hints.idempotent_hint or hints.read_only_hint) else {},
        annotations=annotations,
    )


def return_value(result: types.CallToolResult) -> Any:
    blocks = [block for block in result.content if is_for_assistant(block)]
    structured = result.structured_content
    if structured is not None and all(isinstance(block, types.TextContent) for block in blocks):
        # Servers wrap a result that is not an object.
        is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        return structured["result"] if is_wrapped else structured
    values = [content(block) for block in blocks]
    return values[0] if len(values) == 1 else values


def is_for_assistant(block: types.ContentBlock) -> bool:
    audience = block.annotations.audience if block.annotations else None
    return audience is None or "assistant" in audience


def content(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent(text=text):
            if text.startswith(("[", "{")):
                with suppress(ValueError):
                    return pydantic_core.from_json(text)
            return text
        case types.ImageContent() | types.AudioContent():
            return binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=resource):
            if isinstance(resource, types.TextResourceContents):
                return resource.text
            return binary(resource.blob, resource.mime_type or "application/octet-stream")
        case types.ResourceLink(uri=uri):
            return uri


def binary(data: str, media_type: str) -> BinaryContent:
    return BinaryContent.narrow_type(BinaryContent(base64.b64decode(data), media_type=media_type))
