"""`@api`, which offers an event to clients."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from edrid.errors import UsageError
from edrid.router.event import SCOPES, Event, response_type

EventType = TypeVar("EventType", bound=type[Event[Any]])

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_PARAMETER = re.compile(r"\{(\w+)(?::path)?\}")


class ApiRoute(Struct, frozen=True):
    path: str
    method: str
    scope: str
    resource: str

    @property
    def parameters(self) -> list[str]:
        return _PARAMETER.findall(self.path)


_routes: dict[type[Event[Any]], ApiRoute] = {}
_notifications: dict[str, type[Event[Any]]] = {}


def api(
    path: str, *, method: str = "POST", scope: str = "run", resource: str | None = None
) -> Callable[[EventType], EventType]:
    """Let clients that hold `scope` send this request, or subscribe to this notification.

    `resource` is the event's name on the WebSocket. It defaults to the path's fixed words, joined by `-`.
    """
    words = [word for word in path.split("/") if word and not _PARAMETER.fullmatch(word)]
    route = ApiRoute(path, method.upper(), scope, resource or "-".join(words))

    def register(event_type: EventType) -> EventType:
        where = f"@api on {event_type.__name__}"
        if not path.startswith("/"):
            raise UsageError(f"{where}: start the path with a slash, as in '/{path}'.")
        if route.method not in _METHODS:
            raise UsageError(f"{where}: method {method!r} is not one of {', '.join(_METHODS)}.")
        if scope not in SCOPES:
            raise UsageError(f"{where}: scope {scope!r} is not one of {', '.join(sorted(SCOPES))}.")
        for name in route.parameters:
            if name.startswith("_") or name not in event_type.__struct_fields__:
                raise UsageError(f"{where}: the path has {{{name}}}, so the event needs a field {name!r}.")
        _routes[event_type] = route
        if response_type(event_type) is None:
            _notifications[route.resource] = event_type
        return event_type

    return register


def api_route(event_type: type[Event[Any]]) -> ApiRoute | None:
    """How an event is offered, if it is. A subclass does not inherit its base's route."""
    return _routes.get(event_type)


def api_notification(resource: str) -> type[Event[Any]] | None:
    """The notification that clients know by this name."""
    return _notifications.get(resource)
