"""ASGI apps for the tests of `[mounts.*]`."""

import asyncio
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route, WebSocketRoute

from edrid.runs import StartRun
from tests.support.protocols import SECRET, seen


@asynccontextmanager
async def resources():
    seen.effects.append("resources opened")
    yield "pool"
    seen.effects.append("resources closed")


@asynccontextmanager
async def lifespan(app):
    seen.effects.append("app started")
    yield {"greeting": "hello"}
    seen.effects.append("app stopped")


async def about(request):
    state = request.state
    return JSONResponse([state.caller.name, state.resources, state.greeting, request.url_for("ask").path])


async def ask(request):
    run = await request.state.router.request(StartRun(agent="clerk", prompt=(await request.body()).decode()))
    return PlainTextResponse(run.id)


async def name(socket):
    await socket.accept()
    await socket.send_text(socket.state.caller.name)
    await socket.close()


app = Starlette(
    routes=[
        Route("/", about, methods=["GET", "POST"]),
        Route("/ask", ask, methods=["POST"]),
        WebSocketRoute("/name", name),
    ],
    lifespan=lifespan,
)


async def bare(scope, receive, send):
    """It has no lifespan."""
    assert scope["type"] == "http"
    if scope["path"].endswith("/raise"):
        raise RuntimeError(SECRET)
    if scope["path"].endswith("/exit"):
        raise SystemExit(SECRET)
    await PlainTextResponse("bare")(scope, receive, send)


@asynccontextmanager
async def failing(app):
    raise ConnectionError("no database")
    yield


@asynccontextmanager
async def hanging(app):
    yield
    await asyncio.Event().wait()


broken = Starlette(lifespan=failing)
stuck = Starlette(lifespan=hanging)
