"""Lets runs start in groups, each once the one before has done its computing."""

import asyncio
from collections import deque
from time import thread_time

from edrid.agents.stages import runs_in_flight

_SIZE = 96
_TOO_MANY_TO_CACHE = 256
"""So many runs in flight are waiting for something slow. Holding back others would only make them late."""
_NAP_SECONDS = 0.001
_IDLE_NAPS = 4
"""Longer than a commit on a fast disk. Two groups that overlap push each other out of the caches."""


class Cohorts:
    """However many runs arrive, few compute at once, so the loop's turns stay short.

    A group also takes its `agents.stages` together.
    """

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._releasing: asyncio.Task[None] | None = None

    async def join(self) -> None:
        self._waiting.append(released := asyncio.get_running_loop().create_future())
        self._releasing = self._releasing or asyncio.create_task(self._release())
        await released

    async def _release(self) -> None:
        while size := min(_SIZE, len(self._waiting)):
            for _ in range(size):
                if not (released := self._waiting.popleft()).done():
                    released.set_result(None)
            # A loop that is never idle still starts a run every few turns.
            await _until_idle(most_naps=size if runs_in_flight() < _TOO_MANY_TO_CACHE else size // 6 + 1)
        self._releasing = None


async def _until_idle(most_naps: int) -> None:
    idle = 0
    for _ in range(most_naps):
        before = thread_time()
        await asyncio.sleep(_NAP_SECONDS)
        idle = idle + 1 if thread_time() - before < _NAP_SECONDS / 2 else 0
        if idle == _IDLE_NAPS:
            return
