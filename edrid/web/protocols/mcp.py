"""`/mcp`: MCP over streamable HTTP, for a server that has only tools.

It does without the `mcp` package's server, which takes 0.4 s to import and, unless it keeps sessions, cannot
be told to cancel by a client of a revision before 2026.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from importlib.metadata import version
from secrets import token_hex
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field
from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import BadRequest, EdridError, Invalid, NotFound
from edrid.router import Caller
from edrid.web.decoding import checked
from edrid.web.operations import Endpoint, ErrorDetail, Operation
from edrid.web.protocols import mcp_tools
from edrid.web.protocols.visit import Visit, Visits
from edrid.web.replies import error_fields, json_reply, status_of
from edrid.web.sse import EVENT_STREAM, data_event

WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
WITHOUT_HANDSHAKE = ("2026-07-28",)

_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_INTERNAL_ERROR, _HEADER_MISMATCH, _UNSUPPORTED_VERSION = -32603, -32020, -32022
_SESSION = "Mcp-Session-Id"
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}

Json = dict[str, Any]


class McpParams(Struct, rename="camel"):
    """Those of any method."""

    meta: Json | None = field(default=None, name="_meta")
    protocol_version: str = ""
    name: str = ""
    arguments: Json | None = None
    request_id: int | str | None = None


class McpMessage(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: int | str | UnsetType = UNSET
    params: McpParams | None = None


class McpErrorDetail(ErrorDetail):
    code: int
    data: Any = None


class McpError(Struct):
    jsonrpc: Literal["2.0"]
    id: int | str | None
    error: McpErrorDetail


def mcp_endpoints(visits: Visits) -> list[Endpoint]:
    operation = Operation(
        "POST",
        "/mcp",
        "mcp",
        "MCP over streamable HTTP. Each agent is a tool.",
        "run",
        fields=McpMessage,
        other_media=(EVENT_STREAM,),
        other_answers={"202": None},
        error=McpError,
    )
    return [Endpoint(operation, _Mcp(visits).serve, _error_reply)]


class _Exchange:
    """One message, and the ways to answer it."""

    def __init__(self, request: Request, caller: Caller, message: McpMessage) -> None:
        self.request, self.caller, self.method = request, caller, message.method
        self.id = None if message.id is UNSET else message.id
        self.params = message.params or McpParams()
        self.meta = self.params.meta or {}
        self.session = request.headers.get(_SESSION)
        self.version = request.headers.get("mcp-protocol-version", WITH_HANDSHAKE[-1])
        self.has_handshake = self.version in WITH_HANDSHAKE or self.method == "initialize"

    def result(self, result: Json) -> Json:
        marked = result if self.has_handshake else result | {"resultType": "complete"}
        return {"jsonrpc": "2.0", "id": self.id, "result": marked}

    def refuse(self, status: int, code: int, error: EdridError, data: Any = None) -> Reply:
        return json_reply(_error(self.id, code, error, data), status)

    def refusal_of_headers(self) -> Reply | None:
        """Gateways route by the headers, so from 2026 on they must say what the body does."""
        if self.has_handshake:
            return None
        if self.version not in WITHOUT_HANDSHAKE:
            known = [*WITH_HANDSHAKE, *WITHOUT_HANDSHAKE]
            error = BadRequest(f"Use one of these protocol versions: {', '.join(known)}.", kind="mcp-version")
            return self.refuse(
                400, _UNSUPPORTED_VERSION, error, {"supported": known, "requested": self.version}
            )
        in_body = {
            "MCP-Protocol-Version": self.meta.get("io.modelcontextprotocol/protocolVersion"),
            "Mcp-Method": self.method,
            **({"Mcp-Name": self.params.name} if self.method == "tools/call" else {}),
        }
        for name, value in in_body.items():
            if self.id is not None and self.request.headers.get(name) != value:
                error = BadRequest(f"The header {name} must say what the body does.", kind="mcp-header")
                return self.refuse(400, _HEADER_MISMATCH, error)
        return None


class _Mcp:
    def __init__(self, visits: Visits) -> None:
        self._visits = visits
        self._host = visits.gateway.runs.host
        self._calls: dict[tuple[str, str | None, Any], Visit] = {}
        """By key, session and request id. A session is no more than that: it tells clients' ids apart."""

    async def serve(self, request: Request, caller: Caller) -> Reply:
        message = checked(await self._visits.gateway.read_object(request), McpMessage)
        exchange = _Exchange(request, caller, message)
        if refusal := exchange.refusal_of_headers():
            return refusal
        if exchange.id is None:
            if exchange.method == "notifications/cancelled" and exchange.session:
                await self._cancel(exchange)
            return Reply(status_code=202)
        match exchange.method:
            case "tools/call":
                return await self._call(exchange)
            case "tools/list":
                tools = [mcp_tools.describe(agent) for agent in self._host.visible_to(caller).values()]
                return json_reply(
                    exchange.result({"tools": tools} | ({} if exchange.has_handshake else _UNCACHED))
                )
            case "initialize":
                asked = exchange.params.protocol_version
                agreed = asked if asked in WITH_HANDSHAKE else WITH_HANDSHAKE[-1]
                result = {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _server()}
                return json_reply(exchange.result(result), headers={_SESSION: token_hex(16)})
            case "server/discover" if not exchange.has_handshake:
                result = {
                    "supportedVersions": WITHOUT_HANDSHAKE,
                    "capabilities": _CAPABILITIES,
                    "_meta": {"io.modelcontextprotocol/serverInfo": _server()},
                }
                return json_reply(exchange.result(result | _UNCACHED))
            case "ping":
                return json_reply(exchange.result({}))
        # After a handshake, a 404 would tell the client that its session is over.
        error = NotFound("There is no such method. This server has only tools.", kind="unknown-method")
        return exchange.refuse(200 if exchange.has_handshake else 404, _NO_SUCH_METHOD, error)

    async def _cancel(self, exchange: _Exchange) -> None:
        if visit := self._calls.get((exchange.caller.name, exchange.session, exchange.params.request_id)):
            await visit.leave()

    async def _call(self, exchange: _Exchange) -> Reply:
        try:
            agent = self._host.find(exchange.params.name, exchange.caller)
        except NotFound as error:
            return exchange.refuse(200, _INVALID_PARAMS, error)
        try:
            fields = mcp_tools.run_fields(exchange.params.arguments or {}, exchange.meta)
            visit = await self._visits.begin(exchange.caller, stream=False, agent=agent.name, **fields)
        except EdridError as error:  # as a result, so that the calling model reads it
            return json_reply(exchange.result(mcp_tools.failure(error.message)))
        if EVENT_STREAM in exchange.request.headers.get("accept", ""):
            return visit.stream(self._events(exchange, visit))
        with self._cancellable(exchange, visit):
            await visit.attend(exchange.request)
        return json_reply(exchange.result(mcp_tools.result(agent, visit)), headers=visit.headers)

    @contextmanager
    def _cancellable(self, exchange: _Exchange, visit: Visit) -> Iterator[None]:
        key = (exchange.caller.name, exchange.session, exchange.id)
        self._calls[key] = visit
        try:
            yield
        finally:
            self._calls.pop(key, None)

    async def _events(self, exchange: _Exchange, visit: Visit) -> AsyncGenerator[bytes, None]:
        with self._cancellable(exchange, visit):
            if isinstance(token := exchange.meta.get("progressToken"), int | str):
                count = 0
                async with aclosing(visit.follow()) as happenings:
                    async for happening in happenings:
                        if message := mcp_tools.progress(*happening):
                            count += 1
                            params = {"progressToken": token, "progress": count, "message": message}
                            yield _event(
                                {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
                            )
            else:
                await visit.wait()
        if not visit.has_left:  # a cancelled request gets no response
            yield _event(exchange.result(mcp_tools.result(self._host.agents[visit.run.agent], visit)))


def _event(message: Json) -> bytes:
    return b"event: message\n" + data_event(message)


@cache
def _server() -> Json:
    return {"name": "edrid", "version": version("edrid")}


def _error(request_id: int | str | None, code: int, error: EdridError, data: Any = None) -> McpError:
    return McpError("2.0", request_id, McpErrorDetail(**error_fields(error)["error"], code=code, data=data))


def _error_reply(error: EdridError) -> Reply:
    status = 400 if isinstance(error, Invalid) else status_of(error)
    code = (
        _PARSE_ERROR
        if isinstance(error, BadRequest)
        else _INVALID_REQUEST
        if status < 500
        else _INTERNAL_ERROR
    )
    return json_reply(_error(None, code, error), status)
