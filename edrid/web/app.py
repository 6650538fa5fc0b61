"""The ASGI app: which route serves what."""

from functools import cached_property
from typing import Any

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response as Reply
from starlette.routing import BaseRoute, Match, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from edrid.encoding import encode
from edrid.errors import ConfigError, EdridError, MethodNotAllowed, NotFound, Unavailable
from edrid.router import Caller, Event, api_route
from edrid.runs import StartRun
from edrid.web.dashboard import dashboard_routes
from edrid.web.events import event_route
from edrid.web.gateway import Gateway
from edrid.web.openapi import Operation, document, event_operation
from edrid.web.replies import error_reply, json_reply
from edrid.web.runs import RUN_OPERATIONS, run_routes
from edrid.web.session import SESSION_OPERATIONS, session_routes
from edrid.web.websocket import Sockets


class Web:
    """Make it once the router has all its handlers."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self._routes: list[BaseRoute] = []
        self.operations: list[Operation] = []
        self.add(run_routes(gateway), RUN_OPERATIONS)
        self.add(
            [
                Route("/healthz", self._health),
                Route("/readyz", self._readiness),
                gateway.route("GET", "/openapi.json", None, self._openapi),
                *dashboard_routes(),
            ],
            _OWN_OPERATIONS,
        )
        self.add(session_routes(gateway), SESSION_OPERATIONS)
        self.add([WebSocketRoute("/ws", Sockets(gateway, self._add_events()).serve)], [])

    def add(self, routes: list[Any], operations: list[Operation]) -> None:
        for operation in operations:
            for other in self.operations:
                if (other.method, _shape(other.path)) == (operation.method, _shape(operation.path)):
                    raise ConfigError(
                        f"{operation.method} {operation.path} is served twice. Change the path in @api."
                    )
        self._routes += routes
        self.operations += operations

    def _add_events(self) -> dict[str, type[Event[Any]]]:
        resources: dict[str, type[Event[Any]]] = {}
        routes = {each: route for each in self.gateway.router.request_types if (route := api_route(each))}
        # `/orders/latest` must be tried before `/orders/{id}`.
        for event_type, route in sorted(routes.items(), key=lambda item: len(item[1].parameters)):
            if (first := resources.setdefault(route.resource, event_type)) is not event_type:
                raise ConfigError(
                    f"{first.__name__} and {event_type.__name__} are both the resource {route.resource!r}. "
                    'Give one its own, with @api(..., resource="other").'
                )
            if event_type is not StartRun:
                self.add([event_route(self.gateway, event_type, route)], [event_operation(event_type)])
        return resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed: set[str] = set()
        try:
            self.gateway.gatekeeper.check_source(HTTPConnection(scope))
            for route in self._routes:
                match, found = route.matches(scope)
                if match is Match.FULL:
                    break
                if match is Match.PARTIAL and isinstance(route, Route):
                    allowed |= route.methods or set()
            else:
                if allowed:
                    raise MethodNotAllowed(f"This path takes {', '.join(sorted(allowed))}.")
                raise NotFound("There is no such route. GET /openapi.json lists them.", kind="unknown-route")
        except EdridError as error:
            reply = error_reply(error)
            if allowed:
                reply.headers["Allow"] = ", ".join(sorted(allowed))
            if scope["type"] == "websocket":
                await WebSocket(scope, receive, send).send_denial_response(reply)
            else:
                await reply(scope, receive, send)
        else:
            scope.update(found)
            await route.handle(scope, receive, send)

    async def _health(self, request: Request) -> Reply:
        return json_reply({"status": "ok"})

    async def _readiness(self, request: Request) -> Reply:
        if self.gateway.draining:
            return error_reply(Unavailable("The daemon is shutting down.", kind="shutting-down"))
        if not await self.gateway.runs.database.is_ready():
            return error_reply(Unavailable("The daemon cannot write its state.", kind="storage"))
        return json_reply({"status": "ready"})

    @cached_property
    def _document(self) -> bytes:
        return encode(document(self.operations))

    async def _openapi(self, request: Request, caller: Caller) -> Reply:
        return Reply(self._document, media_type="application/json")


def _shape(path: str) -> list[str]:
    return ["{}" if word.startswith("{") else word for word in path.split("/")]


_OWN_OPERATIONS = [
    Operation("GET", "/healthz", "health", "Whether the daemon's loop answers."),
    Operation("GET", "/readyz", "readiness", "Whether the daemon takes new runs."),
    Operation("GET", "/openapi.json", "openapi", "This document.", ""),
]
