"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response as Reply
from starlette.types import Receive, Scope, Send

from edrid.encoding import encode
from edrid.web.replies import presentable

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE_SECONDS = 15.0
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def data_event(content: Any) -> bytes:
    return b"data: %s\n\n" % encode(content)


async def disconnect(receive: Receive) -> None:
    """Return once the client has left."""
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Reply):
    """Sends encoded events until they end or the client leaves. A comment keeps an idle proxy open."""

    media_type = EVENT_STREAM

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        headers: Mapping[str, str] = {},
        *,
        after: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`after` runs however the stream ends."""
        self.status_code = 200
        self._chunks = chunks
        self._after = after
        self.init_headers({**_HEADERS, **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        async def pump() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await write(chunk)

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        tasks = [asyncio.create_task(pump()), asyncio.create_task(disconnect(receive))]
        try:
            while not (
                await asyncio.wait(tasks, timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                await write(b": keep-alive\n\n")
        finally:
            for task in tasks:
                task.cancel()
            if self._after:
                await self._after()
        (outcome, _) = await asyncio.gather(*tasks, return_exceptions=True)
        if isinstance(outcome, Exception):
            presentable(outcome)
        await send({"type": "http.response.body", "body": b""})
