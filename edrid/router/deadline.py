"""Timeouts whose clock stops while the work inside them waits for a person."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Self

_enclosing: ContextVar[tuple["Deadline", ...]] = ContextVar("edrid.deadlines", default=())


class Deadline:
    """`asyncio.timeout`, except that time under `clocks_stopped()` does not count."""

    __slots__ = ("_holds", "_left", "_open", "_timeout", "_token")

    def __init__(self, seconds: float | None) -> None:
        self._left = seconds
        self._holds = 0
        self._timeout = asyncio.Timeout(None)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        if self._left is not None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._left)
        self._token = _enclosing.set((*_enclosing.get(), self))
        self._open = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open = False
        _enclosing.reset(self._token)
        await self._timeout.__aexit__(kind, error, traceback)

    @property
    def expired(self) -> bool:
        return self._timeout.expired()

    @property
    def left(self) -> float | None:
        """The seconds that remain."""
        when = self._timeout.when()
        return self._left if when is None else when - asyncio.get_running_loop().time()

    @staticmethod
    def passed() -> bool:
        """Whether a deadline around the calling code has expired, which tells a timeout from a cancel."""
        return any(deadline.expired for deadline in _enclosing.get())

    def _hold(self, change: int) -> None:
        self._holds += change
        if self._open and not self.expired and (left := self.left) is not None:
            self._left = left
            self._timeout.reschedule(None if self._holds else asyncio.get_running_loop().time() + left)


@contextmanager
def clocks_stopped() -> Iterator[None]:
    """Stop every deadline around the calling code. Use it on the loop."""
    deadlines = _enclosing.get()
    for deadline in deadlines:
        deadline._hold(+1)
    try:
        yield
    finally:
        for deadline in deadlines:
            deadline._hold(-1)
