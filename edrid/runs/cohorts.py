"""Lets runs start in small groups, some turns of the loop apart."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_SIZE = 32
_TURNS_APART = 64
_TOO_MANY_TO_CACHE = 256
"""So many runs in flight are waiting for something slow. Holding back others would only make them late."""
_TURNS_APART_THEN = 16


class Cohorts:
    """However many runs arrive, few compute at once, so the loop's turns stay short.

    A group takes each step together, which the processor's caches reward. An idle loop's turns take no time.
    """

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._releasing: asyncio.Task[None] | None = None
        self._in_flight = 0

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        self._waiting.append(released := asyncio.get_running_loop().create_future())
        self._releasing = self._releasing or asyncio.create_task(self._release())
        await released
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def _release(self) -> None:
        while self._waiting:
            for _ in range(min(_SIZE, len(self._waiting))):
                if not (released := self._waiting.popleft()).done():
                    released.set_result(None)
            for _ in range(_TURNS_APART if self._in_flight < _TOO_MANY_TO_CACHE else _TURNS_APART_THEN):
                await asyncio.sleep(0)
        self._releasing = None
