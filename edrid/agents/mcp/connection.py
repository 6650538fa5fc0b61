"""The daemon's connection to one `[mcp.*]` server, which all runs share."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import anyio
import pydantic_core
import structlog
from mcp import Client, MCPError, types
from pydantic_ai import AbstractToolset

from edrid.agents.mcp.actions import observed
from edrid.agents.mcp.child import Child
from edrid.agents.mcp.doubt import CallInDoubt
from edrid.agents.mcp.remote import Remote
from edrid.agents.mcp.session import Session
from edrid.agents.mcp.toolset import McpToolset
from edrid.agents.mcp.transport import NoAnswer, NotTaken, Transport
from edrid.audit import AgentActionOperation as Operation
from edrid.config import McpConfig
from edrid.errors import Unavailable

T = TypeVar("T")
log = structlog.get_logger()

FIRST_PAUSE, LONGEST_PAUSE = 1, 30
# Runs wait only this far into an attempt to connect.
SECONDS_TO_WAIT = 30
# A stateless server cannot say that it was redeployed with other tools.
SECONDS_TO_KEEP_TOOLS = 60
MAX_PAGES = 1000


class McpConnection:
    """While entered, it keeps a session open and replaces one that is lost.

    Requests raise `Unavailable` when the server is down, and `mcp.MCPError` when it answers with an error.
    """

    def __init__(self, name: str, config: McpConfig, *, folder: Path, log_stderr: bool) -> None:
        self.name = name
        self.toolset: AbstractToolset[Any] = McpToolset(self)
        self._transport: Transport = (
            Remote(name, config) if config.url else Child(name, config, folder, log_stderr)
        )
        self._session: Session | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._pause = FIRST_PAUSE
        self._hopeless_until = 0.0
        self._trouble = ""

    async def __aenter__(self) -> Self:
        self._connect()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._session = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._transport.aclose()

    async def list_resources(self) -> list[types.Resource]:
        return await self._ask(Operation.MCP_RESOURCES_LIST, lambda client: list_all(client, "resources"))

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        return await self._ask(
            Operation.MCP_RESOURCES_READ, lambda client: client.read_resource(uri), {"uri": uri}
        )

    async def list_prompts(self) -> list[types.Prompt]:
        return await self._ask(Operation.MCP_PROMPTS_LIST, lambda client: list_all(client, "prompts"))

    async def get_prompt(self, name: str, arguments: dict[str, str] | None = None) -> types.GetPromptResult:
        request = {"name": name, "arguments": arguments}
        return await self._ask(
            Operation.MCP_PROMPTS_GET, lambda client: client.get_prompt(name, arguments), request
        )

    async def list_tools(self) -> list[types.Tool]:
        """The same list object for as long as it is known to hold."""
        session = await self._live_session()
        async with session.listing:
            if session.tools is None or time.monotonic() >= session.tools_expire:
                # Set first, so that a change announced during the request is not missed.
                session.tools, session.tools_expire = None, time.monotonic() + SECONDS_TO_KEEP_TOOLS
                session.tools = await self._ask(
                    Operation.MCP_TOOLS_LIST, lambda client: list_all(client, "tools")
                )
            return session.tools

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Raises `CallInDoubt` if the call was sent and no answer came. It is then not sent again."""
        check_sendable([name, arguments])
        try:
            return await self._send(lambda client: client.call_tool(name, arguments), again_after=NotTaken)
        except NoAnswer as loss:
            raise CallInDoubt(
                f"A tool call to the MCP server {self.name!r} may or may not have taken effect: {loss}."
            ) from loss

    async def _ask(self, operation: str, send: Callable[[Client], Awaitable[T]], request: Any = None) -> T:
        """A request that has no effect, and so is safe to repeat."""
        check_sendable(request)
        return await observed(operation, self.name, lambda: self._send(send, again_after=NoAnswer), request)

    async def _send(self, send: Callable[[Client], Awaitable[T]], *, again_after: type[NoAnswer]) -> T:
        # An HTTP server that was restarted is only found out by the first request after it.
        with suppress(again_after):
            return await (await self._live_session()).request(send)
        try:
            return await (await self._live_session()).request(send)
        except again_after as loss:
            raise self.unavailable(str(loss)) from loss

    def unavailable(self, reason: str) -> Unavailable:
        return Unavailable(f"The MCP server {self.name!r} is unavailable: {reason}.", kind="mcp-unavailable")

    async def _live_session(self) -> Session:
        session = self._session
        if session is None:
            raise self.unavailable("the daemon is not running")
        if session.live:
            return session
        if time.monotonic() < self._hopeless_until:
            raise self.unavailable(self._trouble)
        if session.ended.is_set() and session.settled.is_set():
            session = self._connect()
            await observed(Operation.MCP_INITIALIZE, self.name, lambda: self._handshake(session))
        else:
            await self._handshake(session)
        return session

    async def _handshake(self, session: Session) -> None:
        with anyio.move_on_after(session.began + SECONDS_TO_WAIT - time.monotonic()):
            await session.settled.wait()
        if not session.connected:
            raise self.unavailable(session.reason or "it is still connecting")

    def _connect(self) -> Session:
        self._session = session = Session(self._transport)
        for work in (session.hold(), self._supervise(session)):
            # A session outlives the run that asked for it, and takes nothing from its context.
            task = asyncio.create_task(work, context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return session

    async def _supervise(self, session: Session) -> None:
        """Report how a session fares, and replace it after a pause unless a run has done so sooner."""
        await session.settled.wait()
        if session.connected:
            self._hopeless_until, self._trouble = 0, ""
            log.info("MCP server connected", server=self.name)
            await session.ended.wait()
            log.warning("MCP server lost", server=self.name, reason=session.reason)
            if time.monotonic() - session.began > LONGEST_PAUSE:
                self._pause = FIRST_PAUSE
        else:
            # The more a failed attempt costs, the longer runs fail without another.
            now = time.monotonic()
            self._hopeless_until = now + 2 * (now - session.began)
            if session.reason != self._trouble:
                stderr = {"stderr": words} if (words := self._transport.last_words) else {}
                log.error("MCP server is down", server=self.name, reason=session.reason, **stderr)
            self._trouble = session.reason
        pause, self._pause = self._pause, min(2 * self._pause, LONGEST_PAUSE)
        await asyncio.sleep(pause)
        if self._session is session:
            self._connect()


def check_sendable(request: Any) -> None:
    """Left to the HTTP transport, a lone surrogate would end the session under everyone's calls."""
    try:
        pydantic_core.to_json(request)
    except ValueError as error:
        raise MCPError(types.INVALID_PARAMS, "The arguments cannot be written as JSON.") from error


async def list_all(client: Client, things: str) -> list[Any]:
    """Every page of the server's tools, resources or prompts."""
    found: list[Any] = []
    if getattr(client.server_capabilities, things) is None:
        return found
    cursor = None
    for _ in range(MAX_PAGES):
        page = await getattr(client, f"list_{things}")(cursor=cursor)
        found += getattr(page, things)
        if not (cursor := page.next_cursor):
            return found
    raise NoAnswer(f"its list of {things} has more than {MAX_PAGES} pages")
