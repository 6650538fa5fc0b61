"""`server.allowed_origins`: the sites whose pages may call the daemon."""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from edrid.config import mistake

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")
_DEFAULT_PORT = re.compile(r"http://.*:80|https://.*:443")
_READABLE = ("Location", "Retry-After", "X-Edrid-Run-Id", "X-Should-Retry", "Mcp-Session-Id")


def with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Such a page sends a key. Cookies are not allowed, so it cannot borrow the dashboard's session."""
    for origin in origins:
        if not _ORIGIN.fullmatch(origin) or _DEFAULT_PORT.fullmatch(origin):
            raise mistake(
                "server.allowed_origins",
                f"no browser sends {origin!r}. Write each origin like 'https://app.example.com' or "
                "'http://localhost:3000': in lower case, with no `*`, no path and no default port.",
            )
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=_READABLE,
    )
