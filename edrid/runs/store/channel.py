"""Messages to every other daemon on the database, in batches over LISTEN and NOTIFY.

They are sent outside the transactions that they tell of, because PostgreSQL commits transactions that notify
one at a time. So a message can be lost, and nothing that must happen may depend on one alone.
"""

import asyncio
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from secrets import token_hex
from typing import Any, Self

import asyncpg
import msgspec
import structlog

from edrid.errors import ConfigError, Unavailable
from edrid.runs.store.connection import CONNECT_SECONDS, Connection

_PIECE = 7900
"""A payload holds 7,999 bytes."""
_MOST_WAITING_BYTES = 8 * 2**20
_CHECK_SECONDS = 1

log = structlog.get_logger()


class Channel:
    """`hear` is given each message from another daemon. `deaf` is called after some may have been missed."""

    def __init__(
        self, url: str, name: str, pause: float, hear: Callable[[bytes], None], deaf: Callable[[], None]
    ) -> None:
        self._url = url
        self._name = name
        self._pause = pause
        self._hear = hear
        self._deaf = deaf
        self._sender = token_hex(8)
        self._connection = Connection(url, self._listen, CONNECT_SECONDS)
        self._waiting: dict[bytes, None] = {}
        self._waiting_bytes = 0
        self._due = asyncio.Event()
        self._echoed = asyncio.Event()
        self._pieces: list[str] = []
        self._sessions = 0
        self._closing = False

    async def __aenter__(self) -> Self:
        try:
            await self._connection.run(self._notify)
            await self._test()
        except BaseException:
            self._connection.close()
            raise
        self._sending = asyncio.create_task(self._send_all(), context=Context())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._due.set()
        await asyncio.wait([self._sending], timeout=1)
        self._sending.cancel()
        self._connection.close()

    def send(self, message: bytes) -> bool:
        """It never waits. False if too much is waiting already. Equal messages in one batch count once."""
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            return False
        self._waiting[message] = None
        self._waiting_bytes += len(message)
        self._due.set()
        return True

    async def _test(self) -> None:
        """A pooler accepts LISTEN, and may then hand the session to somebody else."""
        other = Connection(self._url, lambda session: session.execute("SELECT"), CONNECT_SECONDS)
        try:
            await other.run(lambda each: each.execute("SELECT pg_notify($1, $2)", self._name, self._sender))
            await asyncio.wait_for(self._echoed.wait(), CONNECT_SECONDS)
        except TimeoutError:
            raise ConfigError(
                "notifications do not arrive. Connect directly, or through a pooler in session mode."
            ) from None
        finally:
            other.close()

    async def _send_all(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting or not self._closing:
            check = loop.call_later(_CHECK_SECONDS, self._due.set)  # an idle listener must notice a dead line
            await self._due.wait()
            check.cancel()
            self._due.clear()
            with suppress(Unavailable):
                await self._connection.run(self._notify)
            await asyncio.sleep(self._pause)

    async def _notify(self, session: asyncpg.Connection) -> None:
        batch, self._waiting, self._waiting_bytes = list(self._waiting), {}, 0
        text = b64encode(zlib.compress(msgspec.msgpack.encode(batch), 1)).decode() if batch else ""
        starts = range(0, len(text), _PIECE)
        # One transaction's payloads arrive together and in order. Each says how many follow it.
        payloads = [
            f"{self._sender} {len(starts) - number} {text[start : start + _PIECE]}"
            for number, start in enumerate(starts, 1)
        ]
        await session.execute("SELECT pg_notify($1, each) FROM unnest($2::text[]) each", self._name, payloads)

    async def _listen(self, session: asyncpg.Connection) -> None:
        self._pieces = []
        await session.add_listener(self._name, self._receive)
        self._sessions += 1
        if self._sessions > 1:
            self._deaf()

    def _receive(self, session: Any, pid: int, channel: str, payload: str) -> None:
        if payload.startswith(self._sender):
            self._echoed.set()
        if payload.startswith(self._sender) or " " not in payload:
            return
        try:
            _, following, piece = payload.split(" ")
            self._pieces.append(piece)
            if following == "0":
                text, self._pieces = "".join(self._pieces), []
                for message in msgspec.msgpack.decode(zlib.decompress(b64decode(text))):
                    self._hear(message)
        except Exception:
            log.exception("a message from another daemon could not be used", channel=self._name)
