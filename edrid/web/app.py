"""The ASGI app: which route serves what."""

from functools import cached_property
from typing import Any

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response as Reply
from starlette.routing import Match, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from edrid.encoding import encode
from edrid.errors import ConfigError, EdridError, MethodNotAllowed, NotFound, Unavailable
from edrid.router import Caller, Event, api_route
from edrid.runs import StartRun
from edrid.web.cors import with_cors
from edrid.web.dashboard import dashboard_routes
from edrid.web.events import event_endpoint
from edrid.web.gateway import Gateway, Guarded
from edrid.web.mounts import Mount
from edrid.web.openapi import document
from edrid.web.operations import Endpoint, Operation
from edrid.web.protocols import protocol_endpoints
from edrid.web.replies import error_reply, json_reply, send_reply
from edrid.web.runs import run_endpoints
from edrid.web.session import session_endpoints
from edrid.web.websocket import Sockets


class Web:
    """Make it once the router has all its handlers."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.app = with_cors(self._dispatch, gateway.config.server.allowed_origins)
        # `/hooks/slack` must be tried before `/hooks`.
        mounts = sorted(gateway.config.mounts.items(), reverse=True)
        self.mounts = [Mount(gateway, path, config) for path, config in mounts]
        self.operations: list[Operation] = []
        self._routes: list[Route | WebSocketRoute] = []
        self.serve(*run_endpoints(gateway), *protocol_endpoints(gateway), *session_endpoints(gateway))
        self.serve(
            Endpoint(Operation("GET", "/healthz", "health", "Whether the loop answers."), self._health),
            Endpoint(
                Operation("GET", "/readyz", "readiness", "Whether new runs are taken."), self._readiness
            ),
            Endpoint(Operation("GET", "/openapi.json", "openapi", "This document.", ""), self._openapi),
        )
        self._add(*dashboard_routes())
        self._add(WebSocketRoute("/ws", Sockets(gateway, self._add_events()).serve))

    def serve(self, *endpoints: Endpoint) -> None:
        """Route each, and list it in `/openapi.json`."""
        for endpoint in endpoints:
            method, path = endpoint.operation.method, endpoint.operation.path
            for other in self._routes:
                if (
                    type(other) is Route
                    and method in (other.methods or ())
                    and _shape(other.path) == _shape(path)
                ):
                    raise ConfigError(f"{method} {path} is served twice. Change the path in @api.")
            self._add(Route(path, Guarded(self.gateway, endpoint), methods=[method]))
            self.operations.append(endpoint.operation)

    def _add(self, *routes: Route | WebSocketRoute) -> None:
        for route in routes:
            for mount in self.mounts:
                mount.keep_clear_of(route.path)
        self._routes += routes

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
                self.serve(event_endpoint(self.gateway, event_type))
        return resources

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self.gateway.gatekeeper.check_source(HTTPConnection(scope))
        except EdridError as error:
            return await send_reply(error_reply(error), scope, receive, send)
        allowed: set[str] = set()
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                return await route.handle(scope, receive, send)
            if match is Match.PARTIAL and isinstance(route, Route):
                allowed |= route.methods or set()
        for mount in self.mounts:
            if mount.covers(scope["path"]):
                return await mount(scope, receive, send)
        return await send_reply(_no_route(", ".join(sorted(allowed))), scope, receive, send)

    async def _health(self, request: Request, caller: Caller) -> Reply:
        return json_reply({"status": "ok"})

    async def _readiness(self, request: Request, caller: Caller) -> Reply:
        self.gateway.refuse_if_draining()
        if not await self.gateway.runs.database.is_ready():
            return error_reply(Unavailable("The daemon cannot write its state.", kind="storage"))
        return json_reply({"status": "ready"})

    @cached_property
    def _document(self) -> bytes:
        return encode(document(self.operations, self.gateway.gatekeeper.has_keys))

    async def _openapi(self, request: Request, caller: Caller) -> Reply:
        return Reply(self._document, media_type="application/json")


def _shape(path: str) -> list[str]:
    return ["{}" if word.startswith("{") else word for word in path.split("/")]


def _no_route(allowed: str) -> Reply:
    if not allowed:
        return error_reply(
            NotFound("There is no such route. GET /openapi.json lists them.", kind="unknown-route")
        )
    reply = error_reply(MethodNotAllowed(f"This path takes {allowed}."))
    reply.headers["Allow"] = allowed
    return reply
