"""uvicorn, on the daemon's loop and under the daemon's own signal handling."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

import uvicorn

from edrid.config import ServerConfig, mistake
from edrid.web.accepting import accepting
from edrid.web.app import Web
from edrid.web.head_limit import LimitedHttp

_BACKLOG = 4096


def bind(config: ServerConfig) -> socket.socket:
    """Take the port before anything starts. Connections wait in its backlog until `serving`."""
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"port {config.port} is in use. Stop what is using it, or choose another with --port."
            raise mistake("server.port", problem) from None
        if error.errno == errno.EACCES:
            raise mistake(
                "server.port", f"this user may not use port {config.port}. Choose one above 1023."
            ) from None
        raise mistake(
            "server.host", f"{config.host!r} is not an address of this machine. Try 127.0.0.1."
        ) from None
    # Connections inherit it. Without it, on asyncio's own loop, an answer's body waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def serving(web: Web, listener: socket.socket, config: ServerConfig) -> AsyncIterator[None]:
    server = _Server(
        uvicorn.Config(
            web.app,
            interface="asgi3",
            http="httptools",
            ws_max_size=config.max_body_bytes,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Longer than common proxies keep an idle connection, or they would send on one that is closing.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=1,
        )
    )
    async with AsyncExitStack() as stack:
        for mount in web.mounts:
            await stack.enter_async_context(mount.running())
        task = asyncio.create_task(server.serve(sockets=[]))
        try:
            while not server.started and not task.done():
                await asyncio.sleep(0)
            protocol = partial(
                LimitedHttp, web.gateway.runs.admission, server.config, server.server_state, {}
            )
            with accepting(listener, protocol):
                yield
        finally:
            server.should_exit = True
            await task
            if server.server_state.tasks:  # cancelled by now, and about to answer 503
                await asyncio.wait(server.server_state.tasks, timeout=1)
