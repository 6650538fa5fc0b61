"""The server's side of ASGI's lifespan protocol, for a mounted app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import structlog
from starlette.types import ASGIApp, Message

from edrid.config import mistake

_STOP_SECONDS = 5

log = structlog.get_logger()


@asynccontextmanager
async def lifespan_of(app: ASGIApp, state: dict[str, Any], key: str) -> AsyncIterator[None]:
    """An app that returns or raises without a word has no lifespan. Its stopping cannot hang the daemon's."""
    orders: asyncio.Queue[Message] = asyncio.Queue()
    answers: asyncio.Queue[Message] = asyncio.Queue()

    async def live() -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state}
        try:
            await app(scope, orders.get, answers.put)
        except (Exception, SystemExit) as error:
            answers.put_nowait({"type": "ended", "error": error})
        else:
            answers.put_nowait({"type": "ended"})

    async def order(phase: str) -> Message:
        orders.put_nowait({"type": f"lifespan.{phase}"})
        return await answers.get()

    task = asyncio.create_task(live())
    try:
        started = await order("startup")
        if started["type"] == "lifespan.startup.failed":
            cause = None if answers.empty() else answers.get_nowait().get("error")
            reason = str(started.get("message", "")).strip().rpartition("\n")[2]
            raise mistake(key, f"the app did not start. {reason}") from cause
        try:
            yield
        finally:
            if started["type"] == "lifespan.startup.complete":
                try:
                    stopped = await asyncio.wait_for(order("shutdown"), _STOP_SECONDS)
                except TimeoutError as error:
                    stopped = {"type": "ended", "error": error}
                if stopped["type"] == "lifespan.shutdown.failed" or "error" in stopped:
                    log.error("did not stop cleanly", part=key, exc_info=stopped.get("error"))
    finally:
        task.cancel()
