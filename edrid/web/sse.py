"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.responses import Response as Reply
from starlette.types import Receive, Scope, Send

from edrid.web.replies import presentable

KEEP_ALIVE_SECONDS = 15.0
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class EventStream(Reply):
    """Sends encoded events until they end or the client leaves. A comment keeps an idle proxy open."""

    media_type = "text/event-stream"

    def __init__(self, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] = {}) -> None:
        self.status_code = 200
        self._chunks = chunks
        self.init_headers({**_HEADERS, **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        async def pump() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await write(chunk)

        async def left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        tasks = [asyncio.create_task(pump()), asyncio.create_task(left())]
        try:
            while not (
                await asyncio.wait(tasks, timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                await write(b": keep-alive\n\n")
        finally:
            for task in tasks:
                task.cancel()
        (outcome, _) = await asyncio.gather(*tasks, return_exceptions=True)
        if isinstance(outcome, Exception):
            presentable(outcome)
        await send({"type": "http.response.body", "body": b""})
