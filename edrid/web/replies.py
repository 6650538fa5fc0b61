"""Responses and errors as HTTP answers."""

from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import structlog
from starlette.responses import Response as Reply
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from edrid import errors
from edrid.encoding import encode, public
from edrid.errors import EdridError
from edrid.router import Response

STATUS: dict[type[EdridError], int] = {
    errors.BadRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.MethodNotAllowed: 405,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.TimedOut: 504,
    EdridError: 500,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    413: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}

log = structlog.get_logger()


def status_of(error: EdridError) -> int:
    return next(STATUS[cls] for cls in type(error).__mro__ if cls in STATUS)


def presentable(error: BaseException) -> EdridError:
    """The error that a caller may see. One that is not their doing goes to the log."""
    if not isinstance(error, EdridError):
        log.error("request failed", exc_info=error)
        return EdridError(f"The handler raised {type(error).__name__}. The daemon's log has the traceback.")
    if status_of(error) in (500, 504):
        log.error("request failed", kind=error.kind, exc_info=error)
    return error


def error_fields(error: EdridError) -> dict[str, Any]:
    return {"error": {"kind": error.kind, "message": error.message.encode(errors="replace").decode()}}


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply(encode(content), status, {**_HEADERS.get(status, {}), **(headers or {})}, "application/json")


def error_reply(error: EdridError) -> Reply:
    return json_reply(error_fields(error), status_of(error))


@lru_cache(maxsize=4)
def on_the_wire(reply: Reply, *server_headers: tuple[bytes, bytes]) -> bytes:
    """As HTTP/1.1, for a request that does not reach the app."""
    status = HTTPStatus(reply.status_code)
    headers = b"".join(b"%s: %s\r\n" % header for header in (*server_headers, *reply.raw_headers))
    return b"HTTP/1.1 %d %s\r\n%s\r\n%s" % (status, status.phrase.encode(), headers, reply.body)


async def send_reply(reply: Reply, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request, or turn down a WebSocket's handshake."""
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).send_denial_response(reply)
    else:
        await reply(scope, receive, send)


def response_reply(response: Response) -> Reply:
    if refusal := response._refusal():
        return json_reply(public(response) | error_fields(refusal), status_of(refusal))
    return json_reply(response)
