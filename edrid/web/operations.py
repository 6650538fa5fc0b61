"""One declaration for a route, from which it is both served and described."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.encoding import public_fields
from edrid.errors import EdridError
from edrid.router import Caller, Event, api_route, response_type
from edrid.web.replies import error_reply

Handler = Callable[[Request, Caller], Awaitable[Reply]]

IN_QUERY = ("GET", "HEAD", "DELETE")
"""The methods whose fields are in the query. Others have them in the body."""


class ErrorDetail(msgspec.Struct):
    kind: str
    message: str


class Error(msgspec.Struct):
    error: ErrorDetail


@dataclass(frozen=True)
class Operation:
    """One method on one path. A type in it is one that msgspec or Pydantic can describe."""

    method: str
    path: str
    name: str
    description: str
    scope: str | None = None
    """None for a route that needs no key, and "" for one that takes any key."""
    fields: Any = None
    """A struct of the fields in the query or the body, and of those in the path that are not any text."""
    answer: Any = dict[str, Any]
    other_media: tuple[str, ...] = ()
    """Media types that a 200 may have, besides JSON or, when `answer` is None, in its place."""
    other_answers: Mapping[str, Any] = field(default_factory=dict)
    error: Any = Error
    headers: tuple[str, ...] = ()


class Endpoint(NamedTuple):
    operation: Operation
    handler: Handler
    on_error: Callable[[EdridError], Reply] = error_reply


def event_operation(event_type: type[Event[Any]], **extras: Any) -> Operation:
    route = api_route(event_type)
    assert route is not None
    description = inspect.cleandoc(event_type.__doc__ or event_type.__name__)
    fields, answer = public_fields(event_type), response_type(event_type)
    return Operation(
        route.method, route.path, route.resource, description, route.scope, fields, answer, **extras
    )
