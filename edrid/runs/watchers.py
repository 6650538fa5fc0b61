"""Wakes those who wait for a run or an approval to change."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from secrets import token_hex


class Draft:
    """The text that a model is streaming. It lives in memory only."""

    def __init__(self, after: int) -> None:
        self.after = after
        """The journal entry that it follows."""
        self.token = token_hex(4)
        self.length = 0
        self._text = StringIO(newline="")

    def write(self, delta: str) -> None:
        self._text.seek(self.length)  # a reader may have asked for text beyond the end
        self.length += self._text.write(delta)

    def read(self, offset: int = 0) -> str:
        self._text.seek(offset)
        return self._text.read()


class Watch:
    def __init__(self, topics: tuple[str, ...]) -> None:
        self.topics = topics
        self._changed: set[str] = set()
        self._woken: asyncio.Future[None] | None = None

    def wake(self, topic: str) -> None:
        self._changed.add(topic)
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)

    async def changed(self) -> set[str]:
        """Wait for a change since the last call, and say what changed."""
        if not self._changed:
            self._woken = asyncio.get_running_loop().create_future()
            await self._woken
        changed, self._changed = self._changed, set()
        return changed


class Watchers:
    def __init__(self) -> None:
        self.closed = False
        """The daemon is stopping, so nothing more will change."""
        self.drafts: dict[str, Draft] = {}
        self._watches: dict[str, set[Watch]] = {}

    @contextmanager
    def watch(self, key: str, *topics: str) -> Iterator[Watch]:
        """Enter it before reading the state, so that no change falls between."""
        watch = Watch(topics)
        self._watches.setdefault(key, set()).add(watch)
        try:
            yield watch
        finally:
            self._watches[key].remove(watch)
            if not self._watches[key]:
                del self._watches[key]

    def wake(self, topic: str, key: str) -> None:
        for watch in self._watches.get(key, ()):
            if topic in watch.topics:
                watch.wake(topic)

    def write(self, run_id: str, draft: Draft, delta: str) -> None:
        draft.write(delta)
        self.wake("draft", run_id)

    def wake_all(self) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.wake("status")

    def close(self) -> None:
        self.closed = True
        self.wake_all()
