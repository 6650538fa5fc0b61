"""Events, their responses, and who sent them."""

from abc import ABCMeta
from contextvars import ContextVar
from functools import cache
from typing import Any, Generic, TypeVar, get_args, get_origin
from uuid import UUID, uuid4

from msgspec import Struct, StructMeta, field

from edrid.errors import EdridError, UsageError

SCOPES = frozenset({"run", "approve", "inspect", "admin"})


class Caller(Struct, frozen=True):
    """On whose behalf an event travels."""

    name: str
    scopes: frozenset[str]
    outside: bool = False
    """True on the event that a client sent, false on those that code sends while handling it."""
    traceparent: str | None = None
    """The client's W3C trace context, if it sent a valid one."""

    def may(self, scope: str) -> bool:
        return scope in self.scopes or "admin" in self.scopes


DAEMON = Caller("(daemon)", SCOPES)
"""The caller of events that no client set off. No key can have this name."""


class _AbstractStructMeta(StructMeta, ABCMeta):
    pass


class Response(Struct, metaclass=_AbstractStructMeta):
    """The answer to a request."""

    def _refusal(self) -> EdridError | None:
        """The error that a client gets beside these fields, for an answer that says "no"."""
        return None


ResponseT = TypeVar("ResponseT", bound=Response | None, covariant=True)


class Event(Struct, Generic[ResponseT], kw_only=True):
    """`Event[SomeResponse]` is a request, and `Event[None]` a notification."""

    _id: UUID = field(default_factory=uuid4)
    _caller: Caller = DAEMON
    """Set by the router when the event is sent."""

    def _visible_to(self, caller: Caller) -> bool:
        """Whether a subscribed client that has the scope for this notification may see this one."""
        return True


current_event: ContextVar[Event[Any] | None] = ContextVar("edrid.event", default=None)
"""The event being handled. It follows the work into tasks and threads."""


def type_argument(cls: type, generic: type) -> Any:
    """What `cls` filled in for the one type parameter of its base `generic`, or a TypeVar if nothing."""
    for base in cls.__dict__.get("__orig_bases__", cls.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and issubclass(origin, generic):
            inherited = type_argument(origin, generic)
            given = dict(zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False))
            return given.get(inherited, inherited)
    return generic.__parameters__[0]  # type: ignore[attr-defined]


@cache
def response_type(event_type: type[Event[Any]]) -> type[Response] | None:
    """The response that a request names, or None for a notification."""
    named = type_argument(event_type, Event)
    if named is type(None):
        return None
    if isinstance(named, type) and issubclass(named, Response):
        return named
    name = event_type.__name__
    raise UsageError(
        f"{name} does not name its response. Write `class {name}(Event[SomeResponse])` with a Response "
        f"subclass defined above it, or `class {name}(Event[None])` for a notification."
    )
