"""One daemon: its parts, and the order in which they start and stop."""

import asyncio
import inspect
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import pydantic_ai
import structlog
from pydantic_ai.models import Model

from edrid.agents import Host, current_host
from edrid.audit import resolve_audit_mode
from edrid.config import Config, blamed_on, load_object, mistake
from edrid.daemon.components import applications, listeners, load_policies, schedules
from edrid.daemon.watchdog import Watchdog
from edrid.errors import ConfigError
from edrid.exporters.metrics import Metrics
from edrid.router import Router
from edrid.runs import Conversations, Inbox, Runs
from edrid.web import Gateway, Web, bind, is_loopback, serving
from edrid.web.metrics import metrics_endpoint

_STOP_SECONDS = 5
"""For each of the application's own steps of stopping, after the grace period."""

log = structlog.get_logger()


class Daemon:
    """Making one, on the loop that it will run on, imports and checks everything, and starts nothing."""

    def __init__(self, config: Config, stand_in: Model | None = None) -> None:
        server = config.server
        if not config.auth.keys and not is_loopback(server.host):
            raise mistake(
                "server.host",
                f"with no key, anyone who can reach {server.host} could run your agents. "
                "Set EDRID_API_KEY or add [auth.keys], or bind 127.0.0.1.",
            )
        try:
            mode = resolve_audit_mode()
        except ValueError as error:
            raise ConfigError(str(error)) from None
        if str(config.folder) not in sys.path:
            sys.path.insert(0, str(config.folder))
        pydantic_ai.BANNER_ENABLED = False  # it would look online for a newer version

        self.config = config
        self.router = Router()
        self.watchdog = Watchdog()
        self.host = Host(self.router, config, mode, load_policies(config), stand_in)
        current_host.set(self.host)
        self._lifespan = _load_lifespan(server.lifespan)
        self.host.build()
        self.runs = Runs(self.host)
        own = [("server", each) for each in (self.runs, Inbox(self.runs), Conversations(self.runs))]
        self._own = [*listeners(config, self.host, self.runs), *own]
        self._schedules = schedules(config, self.runs)
        self.application = list(applications(config, self.host))
        for key, component in (*self._own, *self.application):
            with blamed_on(key):
                self.router.add(component)
        self.web = Web(Gateway(config, self.router, self.runs))
        self.web.serve(metrics_endpoint(Metrics(self.runs, lambda: self.watchdog.lag)))
        self.url = ""
        self._hurried = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        server = self.config.server
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.host.models.close)
            listener = stack.enter_context(bind(server))
            self.url = _url(listener)
            await stack.enter_async_context(self.runs.database)
            for _, component in self._own:
                await stack.enter_async_context(self.router.running(component))
            if self._lifespan:
                self.host.resources = await _enter(stack, "server.lifespan", self._lifespan)
            for connection in self.host.mcp.values():
                await stack.enter_async_context(connection)
            for key, component in self.application:
                await _enter(stack, key, partial(self.router.running, component))
            await self.runs.scheduler.recover()
            await stack.enter_async_context(serving(self.web, listener, server))
            stack.enter_context(self.watchdog)
            stack.push_async_callback(self._drain)
            if self._schedules:
                await stack.enter_async_context(self.router.running(self._schedules))
            yield

    async def _drain(self) -> None:
        grace = self.config.server.shutdown_grace
        work: asyncio.Future[Any] = asyncio.gather(
            self.web.gateway.drain(), self.runs.scheduler.drain(wind_down_after=grace / 2)
        )
        hurried = asyncio.create_task(self._hurried.wait())
        await asyncio.wait([work, hurried], timeout=grace, return_when=asyncio.FIRST_COMPLETED)
        work.cancel()
        hurried.cancel()
        await asyncio.gather(work, hurried, return_exceptions=True)
        await self.runs.scheduler.suspend()
        self.runs.watchers.close()

    def hurry(self) -> None:
        """End the grace period now."""
        self._hurried.set()

    def summary(self) -> dict[str, Any]:
        config = self.config
        parts: dict[str, Any] = {
            "agents": config.agents,
            "workers": config.workers,
            "managers": config.managers,
            "mcp": config.mcp,
            "schedules": config.schedules,
            "webhooks": config.webhooks,
        }
        listed: dict[str, Any] = {
            part: list(names) for part, names in parts.items() if names or part == "agents"
        }
        return listed | {
            "audit": self.host.mode.value,
            "keys": list(config.auth.keys) or "none (loopback only)",
        }


def _load_lifespan(reference: str | None) -> Any:
    if reference is None:
        return None
    lifespan = load_object(reference, "server.lifespan")
    problem = "name an `async def` with @asynccontextmanager that takes no arguments."
    undecorated = inspect.isasyncgenfunction(lifespan) or inspect.iscoroutinefunction(lifespan)
    if undecorated or inspect.isgeneratorfunction(inspect.unwrap(lifespan)):
        raise mistake("server.lifespan", problem)
    try:
        inspect.signature(lifespan).bind()
    except TypeError:
        raise mistake("server.lifespan", problem) from None
    return lifespan


async def _enter(
    stack: AsyncExitStack, key: str, start: Callable[[], AbstractAsyncContextManager[Any]]
) -> Any:
    """Start some of the application's code. Its stopping can neither hang nor fail the daemon's."""
    with blamed_on(key):
        context = start()
        entered = await context.__aenter__()

    async def stop() -> None:
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await context.__aexit__(None, None, None)
        except (Exception, SystemExit):
            log.exception("did not stop cleanly", part=key)

    stack.push_async_callback(stop)
    return entered


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
