"""One session with a server, from its handshake to its loss."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, Implementation, Tool, ToolListChangedNotification

from edrid.agents.mcp.transport import NoAnswer, NotTaken, Transport, first_leaf

T = TypeVar("T")

# Enough for `npx` or `uvx` to fetch a server.
SECONDS_TO_CONNECT = 120
SECONDS_TO_SUBSCRIBE = 2
CLIENT_INFO = Implementation(name="edrid", version=version("edrid"))


class Session:
    client: Client

    def __init__(self, transport: Transport) -> None:
        self.began = time.monotonic()
        self.settled = asyncio.Event()
        """Set once the handshake has succeeded or failed."""
        self.connected = False
        """Whether the handshake succeeded."""
        self.ended = asyncio.Event()
        """Set once it takes no more requests. Those in flight may still be answered."""
        self.reason = ""
        self.tools: list[Tool] | None = None
        self.tools_expire = 0.0
        self.listing = asyncio.Lock()
        self._transport = transport
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._subscribed = asyncio.Event()

    @property
    def live(self) -> bool:
        return self.connected and not self.ended.is_set()

    def end(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.ended.set()

    async def hold(self) -> None:
        """Connect, and stay so until the session has ended and its last request is over."""
        try:
            async with AsyncExitStack() as stack:
                await self._connect(stack)
                stack.callback(asyncio.create_task(self._follow_tools()).cancel)
                with anyio.move_on_after(SECONDS_TO_SUBSCRIBE):
                    await self._subscribed.wait()
                self.connected = True
                self.settled.set()
                await self.ended.wait()
                while self._in_flight:
                    self._idle.clear()
                    await self._idle.wait()
        except Exception as error:
            self.end(describe(error))
        finally:
            self.end("the daemon is stopping")
            self.settled.set()

    async def _connect(self, stack: AsyncExitStack) -> None:
        # `asyncio.timeout` would keep runs waiting until the server had been cleared away.
        limit = asyncio.get_running_loop().call_later(
            SECONDS_TO_CONNECT, self._give_up, asyncio.current_task()
        )
        try:
            await self._shake_hands(stack, "auto")
        except Exception:
            if not self.ended.is_set() or self.settled.is_set():
                raise
            # The child died. Those built on early releases of `mcp` crash when asked for a newer handshake.
            self.ended.clear()
            self.reason = ""
            await self._shake_hands(stack, "legacy")
        finally:
            limit.cancel()

    async def _shake_hands(self, stack: AsyncExitStack, mode: str) -> None:
        self.client = Client(
            self._transport.open(self.end),
            mode=mode,
            client_info=CLIENT_INFO,
            message_handler=self._notified,
            cache=None,
            # The call has had its effect by then, and a model can read a result that strays from its schema.
            validate_tool_results=False,
        )
        await self._transport.deliver(stack.enter_async_context(self.client))

    def _give_up(self, holder: Any) -> None:
        self.end(f"it did not answer within {SECONDS_TO_CONNECT} s")
        self.settled.set()
        holder.cancel()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """The server's answer, or its `MCPError`. Anything else is a `NoAnswer`."""
        if not self.live:
            raise NotTaken(self.reason)
        self._in_flight += 1
        try:
            return await self._transport.deliver(send(self.client))
        except (NoAnswer, MCPError) as error:
            if isinstance(error, MCPError) and not is_loss(error):
                raise
            if isinstance(error, MCPError) and error.code == PARSE_ERROR:
                raise NoAnswer("its answer was unreadable") from error
            self.end(describe(error))
            kind = NotTaken if isinstance(error, NotTaken | SessionNotFoundError) else NoAnswer
            raise kind(self.reason) from error
        except (ValueError, RuntimeError) as error:
            raise NoAnswer("its answer was unreadable") from error
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    async def _notified(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.tools_expire = 0

    async def _follow_tools(self) -> None:
        """Subscribe to changes of the tool list, which older servers announce without being asked."""
        tools = self.client.server_capabilities.tools
        try:
            while tools and tools.list_changed:
                not_before = time.monotonic() + 1
                with suppress(SubscriptionLost):
                    async with self.client.listen(tools_list_changed=True) as changes:
                        self.tools_expire = 0
                        self._subscribed.set()
                        async for _ in changes:
                            self.tools_expire = 0
                self.tools_expire = 0
                await asyncio.sleep(not_before - time.monotonic())
        except ConnectionClosedError as error:
            self.end(describe(error))
        except (ListenNotSupportedError, MCPError):
            pass
        finally:
            self._subscribed.set()


def is_loss(error: MCPError) -> bool:
    """Whether the error stands in for an answer, rather than being the server's answer."""
    if isinstance(error, ConnectionClosedError | SessionNotFoundError) or error.code == PARSE_ERROR:
        return True
    # Servers also use this code for errors of their own. These two come from a server that is shutting
    # down under the call, and from a stream that broke.
    return error.code == CONNECTION_CLOSED and error.message.startswith(("Connection closed", "SSE stream"))


def describe(error: BaseException) -> str:
    """Why a session ended, with none of the server's words."""
    error = first_leaf(error)
    if isinstance(error, NoAnswer):
        return str(error)
    if isinstance(error, MCPError):
        return "the connection was lost" if is_loss(error) else f"it answered with MCP error {error.code}"
    return f"it failed with {type(error).__name__}"
