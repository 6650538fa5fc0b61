"""What every route shares: authentication, scope, the body limit, errors, and refusing while stopping."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from msgspec.structs import replace
from starlette.requests import HTTPConnection, Request
from starlette.types import Receive, Scope, Send

from edrid.config import Config
from edrid.errors import Unavailable
from edrid.router import Caller, Event, Response, Router
from edrid.runs import Runs, StartRun
from edrid.web.auth import Gatekeeper, require
from edrid.web.decoding import parse_object, read_body
from edrid.web.operations import Endpoint
from edrid.web.replies import presentable

ResponseT = TypeVar("ResponseT", bound=Response)

_NOBODY = Caller("(nobody)", frozenset(), outside=True)
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class Gateway:
    """The one road from any protocol into the router."""

    def __init__(self, config: Config, router: Router, runs: Runs) -> None:
        self.config = config
        self.router = router
        self.runs = runs
        self.gatekeeper = Gatekeeper(config.auth.keys, config.server.allowed_origins)
        self.draining = False
        self._in_flight = 0
        self._idle = asyncio.Event()

    def admit(self, connection: HTTPConnection, scope: str) -> Caller:
        """The caller, if they have `scope`. With "" any key will do."""
        caller = self.gatekeeper.identify(connection)
        if scope:
            require(caller, scope)
        trace = _TRACEPARENT.fullmatch(connection.headers.get("traceparent", ""))
        return replace(caller, traceparent=trace[0]) if trace else caller

    async def read_object(self, request: Request) -> dict[str, Any]:
        return parse_object(await read_body(request, self.config.server.max_body_bytes))

    async def request(self, event: Event[ResponseT], caller: Caller) -> ResponseT:
        if type(event) is StartRun:  # a run has its own timeout, and its own part in the shutdown
            return await self.router.request(cast(Event[ResponseT], event), None, caller=caller)
        if not _helps_to_finish(event):
            self.refuse_if_draining()
        with self.in_flight():
            return await self.router.request(event, self.config.server.request_timeout, caller=caller)

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable("The daemon is shutting down. Try again shortly.", kind="shutting-down")

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Work that `drain` waits for."""
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._idle.set()

    async def drain(self) -> None:
        """Refuse new work, and return once no request is in flight."""
        self.draining = True
        while self._in_flight:
            self._idle.clear()
            await self._idle.wait()


def _helps_to_finish(event: Event[Any]) -> bool:
    """Of edrid's own events, all but `StartRun` only read, stop or release work."""
    return type(event).__module__.startswith("edrid.")


class Guarded:
    """An endpoint as an ASGI app."""

    def __init__(self, gateway: Gateway, endpoint: Endpoint) -> None:
        self._gateway = gateway
        operation, self._handler, self._on_error = endpoint
        self._scope = operation.scope

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            caller = _NOBODY if self._scope is None else self._gateway.admit(request, self._scope)
            reply = await self._handler(request, caller)
        except asyncio.CancelledError:
            reply = self._on_error(
                Unavailable("The request was cancelled before it finished.", kind="cancelled")
            )
        except Exception as error:
            reply = self._on_error(presentable(error))
        await reply(scope, receive, send)
