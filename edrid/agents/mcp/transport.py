"""What a session needs from the way it reaches its server."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import mcp.client

T = TypeVar("T")

MAX_MESSAGE_BYTES = 64 * 2**20


class NoAnswer(Exception):
    """A request got no usable answer. The text says why, and is fit for a log or a caller."""


class NotTaken(NoAnswer):
    """The server certainly did not act on the request, so it can be sent again."""


class Transport(Protocol):
    @property
    def last_words(self) -> str:
        """What the server wrote to its stderr since it was last opened."""

    def open(self, on_lost: Callable[[str], None]) -> mcp.client.Transport:
        """The streams of a new session. `on_lost` gets the reason if the server is seen to go."""

    async def deliver(self, request: Awaitable[T]) -> T:
        """Await a request, and raise `NoAnswer` where only the transport can tell that none came."""

    async def aclose(self) -> None: ...


def first_leaf(error: BaseException) -> BaseException:
    """The `mcp` package's task groups wrap what a handshake raises."""
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
