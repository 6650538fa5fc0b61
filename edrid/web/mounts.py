"""`[mounts.*]`: the application's own ASGI apps, behind the daemon's keys."""

import inspect
import re
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from edrid.config import MountConfig, load_object, mistake
from edrid.router import DAEMON, Event, current_event
from edrid.web.gateway import Gateway
from edrid.web.lifespan import lifespan_of
from edrid.web.replies import error_reply, presentable, send_reply

_PATH = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*|/\.well-known)+")


class MountRequest(Event[None]):
    """Stands for a request to a mounted app, so that the events that it sends inherit its caller."""


class Mount:
    def __init__(self, gateway: Gateway, path: str, config: MountConfig) -> None:
        self.path = path
        self._key = f'mounts."{path}"'
        if not _PATH.fullmatch(path):
            raise mistake(self._key, 'name it for a path such as "/slack", with no slash at the end.')
        if (config.scope is not None) == config.public:
            raise mistake(self._key, 'give either a `scope`, such as "run", or `public = true`.')
        app = load_object(config.app, f"{self._key}.app")
        if not _is_asgi(app):
            raise mistake(f"{self._key}.app", "name an ASGI app, such as a Starlette or FastAPI instance.")
        self._app = RequestBodyLimitMiddleware(app, gateway.config.server.max_body_bytes)
        self._gateway = gateway
        self._scope = config.scope
        self._state: dict[str, Any] = {}

    def keep_clear_of(self, route: str) -> None:
        """Refuse to share any URL with the route that has this path."""
        theirs = route.split("/")
        for position, word in enumerate(self.path.split("/")):
            if position == len(theirs) or not (theirs[position] == word or "{" in theirs[position]):
                return
            if theirs[position].endswith(":path}"):
                break
        raise mistake(self._key, f"the daemon serves {route} there. Choose another path.")

    def covers(self, path: str) -> bool:
        return path == self.path or path.startswith(f"{self.path}/")

    def running(self) -> AbstractAsyncContextManager[None]:
        self._state = {"router": self._gateway.router, "resources": self._gateway.runs.host.resources}
        return lifespan_of(self._app, self._state, self._key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, has_answered = HTTPConnection(scope), False
        # A webhook's sender follows no redirect. A page needs one, for its relative links.
        if scope["path"] == self.path and not connection.headers.get("accept", "").startswith("text/html"):
            scope["path"] += "/"
        # A shutdown waits for an answer to begin, but not for a stream or a socket to end.
        unanswered = ExitStack()

        async def send_on(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            unanswered.close()
            await send(message)

        try:
            caller = DAEMON if self._scope is None else self._gateway.admit(connection, self._scope)
            self._gateway.refuse_if_draining()
            scope.update(root_path=self.path, state=self._state | {"caller": caller})
            with unanswered, ExitStack() as handling:
                unanswered.enter_context(self._gateway.in_flight())
                handling.callback(current_event.reset, current_event.set(MountRequest(_caller=caller)))
                await self._app(scope, receive, send_on)
        except (Exception, SystemExit) as error:
            shown = presentable(error)
            if not has_answered:
                await send_reply(error_reply(shown), scope, receive, send)


def _is_asgi(app: Any) -> bool:
    try:
        inspect.signature(app).bind(None, None, None)
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(app) or hasattr(app, "__await__")
