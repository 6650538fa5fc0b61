"""A subscriber's bounded mailbox."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

from edrid.router.event import Caller, Event

EventT = TypeVar("EventT", bound=Event[Any])


class Subscription(Generic[EventT]):
    """Notifications in the order published: `async for event in subscription`.

    A full mailbox drops new ones and counts them. Use it in a `with` block, or call `close()`.
    """

    def __init__(self, filters: Mapping[str, Any], capacity: int, detach: Callable[[Any], None]) -> None:
        self.lost = 0
        """How many notifications were dropped so far."""
        self.caller: Caller | None = None
        """For a client's subscription, which gets only what that client may see."""
        self._reported = 0
        self._filters = tuple(filters.items())
        self._capacity = capacity
        self._detach = detach
        self._mailbox: deque[EventT] = deque()
        self._arrived = asyncio.Event()
        self._closed = False

    def matches(self, event: EventT) -> bool:
        for name, wanted in self._filters:
            if getattr(event, name) != wanted:
                return False
        return self.caller is None or event._visible_to(self.caller)

    def offer(self, event: EventT) -> bool:
        """Deliver `event` if it matches. False if it had to be dropped."""
        if (self._filters or self.caller) and not self.matches(event):
            return True
        if len(self._mailbox) >= self._capacity:
            self.lost += 1
            return False
        self._mailbox.append(event)
        self._arrived.set()
        return True

    def take_lost(self) -> int:
        """How many notifications were dropped since the last call."""
        count, self._reported = self.lost - self._reported, self.lost
        return count

    async def batch(self, most: int = 256) -> list[EventT]:
        """Wait for notifications and take up to `most`. Empty only once closed and drained."""
        while not self._mailbox and not self._closed:
            self._arrived.clear()
            await self._arrived.wait()
        return self.take(most)

    def take(self, most: int = sys.maxsize) -> list[EventT]:
        """What is in the mailbox now."""
        return [self._mailbox.popleft() for _ in range(min(most, len(self._mailbox)))]

    def close(self) -> None:
        """Stop deliveries. What the mailbox holds can still be read."""
        if not self._closed:
            self._closed = True
            self._detach(self)
            self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> EventT:
        for event in await self.batch(1):
            return event
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
