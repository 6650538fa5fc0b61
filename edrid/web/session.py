"""`/session`: trades a key for a cookie that a page's scripts cannot read."""

from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import Unauthorized
from edrid.router import SCOPES, Caller, Response
from edrid.web.auth import COOKIE, SESSION_SECONDS
from edrid.web.gateway import Gateway
from edrid.web.operations import Endpoint, Operation
from edrid.web.replies import json_reply


class Session(Response):
    name: str
    scopes: list[str]
    keys: bool
    """Whether the daemon has keys, and so whether there is anything to sign in to."""


def session_endpoints(gateway: Gateway) -> list[Endpoint]:
    gatekeeper = gateway.gatekeeper

    async def show(request: Request, caller: Caller) -> Reply:
        return json_reply(Session(caller.name, sorted(filter(caller.may, SCOPES)), gatekeeper.has_keys))

    async def sign_in(request: Request, caller: Caller) -> Reply:
        reply = await show(request, caller)
        if gatekeeper.has_keys:
            if "authorization" not in request.headers:  # or a cookie could renew itself for ever
                raise Unauthorized("Send the key, as `Authorization: Bearer KEY`.")
            secure = request.headers.get("origin", "").startswith("https:")
            cookie = gatekeeper.cookie_for(caller)
            reply.set_cookie(COOKIE, cookie, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")
        return reply

    async def sign_out(request: Request, caller: Caller) -> Reply:
        reply = await show(request, caller)
        reply.delete_cookie(COOKIE, httponly=True, samesite="strict")
        return reply

    return [
        Endpoint(Operation(method, "/session", name, description, "", answer=Session), handler)
        for method, name, description, handler in (
            ("GET", "session", "Who the caller is.", show),
            ("POST", "session-open", "Trade a key for a browser's cookie.", sign_in),
            ("DELETE", "session-close", "Clear the cookie.", sign_out),
        )
    ]
