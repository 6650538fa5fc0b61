"""One connection to PostgreSQL, opened again whenever it is lost, and what its errors mean."""

import asyncio
import os
import random
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import TypeVar

import asyncpg

from edrid.errors import Unavailable

T = TypeVar("T")

CONNECT_SECONDS = 5
_MOST_CLASHES = 8
_OUTAGES = ("08", "25006", "25P03", "53", "57", "58")
"""SQLSTATEs: disconnected, read-only, idle too long, out of room, shut down, disk failure."""
_CLASHES = (asyncpg.DeadlockDetectedError, asyncpg.LockNotAvailableError, asyncpg.UniqueViolationError)


def unavailable() -> Unavailable:
    return Unavailable("The daemon cannot use its database. Try again shortly.", kind="storage")


def is_outage(error: BaseException) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(error.sqlstate).startswith(_OUTAGES)
    of_the_driver = asyncpg.InterfaceError | asyncpg.InternalClientError
    return isinstance(error, OSError) or (
        isinstance(error, of_the_driver) and not isinstance(error, ValueError)
    )


def reason(error: BaseException) -> str:
    """Why a connection failed, in words that hold no part of its URL's password."""
    if isinstance(error, asyncpg.PostgresError):
        return str(error.args[0])
    if isinstance(error, socket.gaierror):
        return "its host name is unknown"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if type(error).__module__ == "builtins" and (number := getattr(error, "errno", None)):
        return os.strerror(number).lower()
    if isinstance(error, ValueError | OverflowError):
        return "the URL has a port or a parameter that cannot be used"
    return f"the connection failed ({type(error).__name__})"


class Connection:
    """For one task at a time. `prepare` is given each new session, and `seconds` limits each statement."""

    def __init__(
        self, url: str, prepare: Callable[[asyncpg.Connection], Awaitable[object]], seconds: float | None
    ) -> None:
        self._url = url
        self._prepare = prepare
        self._seconds = seconds
        self._session: asyncpg.Connection | None = None

    async def run(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        """`work` is repeated after a clash with another transaction, and once after losing the session."""
        clashes = losses = 0
        while True:
            connected = False
            try:
                if self._session is None or self._session.is_closed():
                    await self._open()
                connected = True
                return await work(self._session)
            except asyncio.CancelledError:
                self.close()  # or its next user would wait for the server to confirm the cancel
                raise
            except _CLASHES as error:
                if (clashes := clashes + 1) == _MOST_CLASHES:
                    if isinstance(error, asyncpg.UniqueViolationError):
                        raise
                    raise unavailable() from error
                await asyncio.sleep(random.uniform(0, 0.01 * clashes))
            except Exception as error:
                if connected and not is_outage(error):
                    raise
                self.close()
                if not connected or (losses := losses + 1) > 1:
                    raise unavailable() from error

    def close(self) -> None:
        """At once. A statement in flight fails."""
        if self._session is not None:
            self._session.terminate()

    async def _open(self) -> None:
        self._session = await asyncpg.connect(
            self._url,
            timeout=CONNECT_SECONDS,
            command_timeout=self._seconds,
            statement_cache_size=256,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": "edrid"},
        )
        try:
            await self._prepare(self._session)
        except BaseException:
            self.close()
            raise
