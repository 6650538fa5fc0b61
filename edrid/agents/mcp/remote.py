"""A server that is reached over streamable HTTP."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import httpx2
import mcp.client
from mcp import MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_REQUIRED_CLIENT_CAPABILITY

from edrid.agents.mcp.transport import MAX_MESSAGE_BYTES, NoAnswer, NotTaken, first_leaf
from edrid.config import McpConfig, mistake
from edrid.urls import is_http_url

T = TypeVar("T")

SECONDS_TO_REACH = 5
ANSWERS_SENT_AS_4XX = (INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_REQUIRED_CLIENT_CAPABILITY)


@dataclass(slots=True)
class Post:
    """The `mcp` package hides the HTTP status, which tells a refusal from an answer that was lost."""

    response: httpx2.Response | None = None


# The package sends each request in a copy of its caller's context.
_post: ContextVar[Post | None] = ContextVar("edrid.mcp.post", default=None)


class Remote:
    last_words = ""

    def __init__(self, name: str, config: McpConfig) -> None:
        self._url = config.url or ""
        self._headers = config.headers
        if not is_http_url(self._url):
            raise mistake(
                f"mcp.{name}.url",
                'give a whole HTTP address without spaces, such as "https://host.example/mcp".',
            )
        for header, value in self._headers.items():
            if not ((text := header + value).isascii() and text.isprintable() and value == value.strip()):
                raise mistake(
                    f"mcp.{name}.headers.{header}", "use one line of ASCII, with no space around it."
                )

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._headers,
            # The run's own timeout bounds a call.
            timeout=httpx2.Timeout(None, connect=SECONDS_TO_REACH),
            # Leave an idle connection before the server does: a call that races its close is in doubt.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=1),
            event_hooks={"request": [_before_request], "response": [_after_response]},
        )

    def open(self, on_lost: Callable[[str], None]) -> mcp.client.Transport:
        return streamable_http_client(
            self._url,
            http_client=self._http,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )

    async def deliver(self, request: Awaitable[T]) -> T:
        token = _post.set(post := Post())
        try:
            return await request
        except Exception as error:
            if no_answer := explain(error, post.response):
                raise no_answer from error
            raise
        finally:
            _post.reset(token)

    async def aclose(self) -> None:
        await self._http.aclose()


def explain(error: BaseException, response: httpx2.Response | None) -> NoAnswer | None:
    """What HTTP says about a request that failed, if it says anything."""
    error = first_leaf(error)
    if response is None:
        cause = error.__cause__
        never_sent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
        return NotTaken(f"it cannot be reached ({type(cause).__name__})") if never_sent else None
    reason = f"it answered HTTP {response.status_code}"
    if response.is_server_error:
        # A proxy says this when the server dies in the middle of a call.
        return NoAnswer(reason)
    is_json = response.headers.get("content-type", "").startswith("application/json")
    is_answer = is_json and isinstance(error, MCPError) and error.code in ANSWERS_SENT_AS_4XX
    return None if response.is_success or is_answer else NotTaken(reason)


async def _before_request(request: httpx2.Request) -> None:
    if request.method == "POST" and (post := _post.get()):
        post.response = None
    elif request.method == "DELETE":
        # The goodbye to a session has no run's timeout around it.
        request.extensions["timeout"] = httpx2.Timeout(1).as_dict()


async def _after_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (post := _post.get()):
        post.response = response
