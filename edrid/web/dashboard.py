"""The dashboard's page and static files, which need no key."""

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.responses import Response as Reply
from starlette.routing import Match, Route
from starlette.types import Scope

from edrid.errors import NotFound
from edrid.inspector import DASHBOARD
from edrid.web.replies import error_reply

PAGE = "/edri/agents"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept",
}


class _ForBrowsers(Route):
    """Leaves other clients to the listing, which has the same path."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        found = super().matches(scope)
        is_browser = found[0] is Match.FULL and Headers(scope=scope).get("accept", "").startswith("text/html")
        return found if is_browser else (Match.NONE, {})


def dashboard_routes() -> list[Route]:
    files = {
        path.relative_to(DASHBOARD).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for path in DASHBOARD.rglob("*")
        if path.suffix in _TYPES
    }

    async def serve(request: Request) -> Reply:
        if found := files.get(request.path_params.get("name", "index.html")):
            return Reply(found[0], headers=_HEADERS, media_type=found[1])
        return error_reply(NotFound("The dashboard has no such file."))

    return [
        Route("/", RedirectResponse(PAGE), methods=["GET"]),
        _ForBrowsers(PAGE, serve),
        Route("/edri/static/{name:path}", serve),
    ]
