"""The database that a cluster shares.

When a connection breaks during a commit, the daemon cannot tell whether the commit happened. So every
transaction also writes its number in its connection's row of `receipts`, where the daemon then looks.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from typing import Any, Self, TypeVar

import asyncpg
import structlog

from edrid.config import mistake
from edrid.errors import ConfigError, Unavailable
from edrid.runs.store.channel import Channel
from edrid.runs.store.connection import Connection, is_outage, reason, unavailable
from edrid.runs.store.database import Database, Row, Transaction, new_id, persistently
from edrid.runs.store.schema import migrate

T = TypeVar("T")

POOL_SIZE = 8
_STATEMENT_SECONDS = 60
_READY_SECONDS = 3
_LULL_SECONDS = 0.05
_SIGNAL_PAUSE_SECONDS = 0.025
_MIGRATION_LOCK = int.from_bytes(b"edrid")
_RECEIPTS = """
    CREATE TABLE IF NOT EXISTS receipts (
        writer TEXT PRIMARY KEY, serial BIGINT NOT NULL, written_at TIMESTAMPTZ NOT NULL DEFAULT now()
    );
    DELETE FROM receipts WHERE written_at < now() - interval '30 days'
"""
_BEGIN = (
    "BEGIN; INSERT INTO receipts VALUES ('{}', {})"
    " ON CONFLICT (writer) DO UPDATE SET serial = excluded.serial, written_at = now()"
)
# It is a write so that it waits for the transaction in doubt to end.
_LAST_COMMITTED = (
    "INSERT INTO receipts VALUES ($1, 0) ON CONFLICT (writer) DO UPDATE SET written_at = now()"
    " RETURNING serial"
)

log = structlog.get_logger()


class PostgresTransaction(Transaction):
    def __init__(self, database: Database, session: asyncpg.Connection) -> None:
        super().__init__(database)
        self.session = session

    async def all(self, statement: str, *arguments: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self.session.fetch(statement, *arguments)
        return rows

    async def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        if rows := list(rows):
            await self.session.executemany(statement, rows)

    async def lock(self, name: str) -> None:
        await self.session.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", name)


class _Writer:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.id = new_id()
        self.serial = 0

    async def commit(self, session: asyncpg.Connection) -> None:
        """It raises only if nothing was committed, however long that takes to find out."""
        try:
            await session.execute("COMMIT")
        except Exception as error:
            if not is_outage(error):
                raise
            self.connection.close()
            ask = partial(self.connection.run, lambda again: again.fetchval(_LAST_COMMITTED, self.id))
            if await persistently(ask) != self.serial:
                raise


class Postgres(Database):
    """`patience` is how long a frozen daemon's transaction may keep its locks, or wait for another's."""

    def __init__(self, url: str, patience: float) -> None:
        super().__init__()
        self.url = url
        self.installers: list[Callable[[asyncpg.Connection], Awaitable[None]]] = []
        """Each brings more tables up to date at the start, on one daemon at a time."""
        self._patience = max(round(patience * 1000), 1)
        self._writers = [_Writer(self.connection(_STATEMENT_SECONDS)) for _ in range(POOL_SIZE)]
        self._idle: asyncio.LifoQueue[_Writer] = asyncio.LifoQueue()
        for writer in self._writers:
            self._idle.put_nowait(writer)
        self._writes: set[asyncio.Task[Any]] = set()
        self._lull = asyncio.Event()
        self._lull_overdue: asyncio.TimerHandle | None = None
        self._signals = self.channel("edrid_signals", _SIGNAL_PAUSE_SECONDS, self._hear)
        self._away = False

    def connection(self, seconds: float | None) -> Connection:
        return Connection(self.url, self._configure, seconds)

    def channel(self, name: str, pause: float, hear: Callable[[bytes], None]) -> Channel:
        """It has a connection of its own, and sends a batch at most every `pause` seconds."""
        return Channel(self.url, name, pause, hear, deaf=partial(self.deliver, "missed", ""))

    async def _configure(self, session: asyncpg.Connection) -> None:
        # A plan made while a table was nearly empty would go on scanning it as it fills.
        await session.execute(
            f"SET idle_in_transaction_session_timeout = {self._patience};"
            f" SET lock_timeout = {self._patience}; SET default_transaction_isolation = 'read committed';"
            " SET enable_seqscan = off; SET jit = off"
        )

    async def __aenter__(self) -> Self:
        connection = self.connection(None)
        try:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(self._signals)  # first, as it finds out an unfit pooler
                await connection.run(self._install)
                stack.pop_all()
        except ConfigError as error:
            raise mistake("server.database", error.message) from None
        except (Unavailable, asyncpg.PostgresError) as error:
            cause = error.__cause__ if isinstance(error, Unavailable) else None
            problem = f"cannot use PostgreSQL: {reason(cause or error)}."
            raise mistake("server.database", f"{problem} Check the server and the URL.") from None
        finally:
            connection.close()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=2)
        for write in self._writes:
            write.cancel()
        await self._signals.__aexit__()
        for writer in self._writers:
            writer.connection.close()

    async def _install(self, session: asyncpg.Connection) -> None:
        await session.execute("SET lock_timeout = 0; SET idle_in_transaction_session_timeout = '1min'")
        await session.execute("SELECT pg_advisory_lock($1)", _MIGRATION_LOCK)
        async with session.transaction():
            # Ids and keys are compared byte by byte, whatever the database's language.
            await migrate(PostgresTransaction(self, session), text='TEXT COLLATE "C"')
            await session.execute(_RECEIPTS)
        for install in self.installers:
            await install(session)

    def note_outage(self, error: Unavailable | None) -> None:
        """From the heartbeat. Until it is back, statements fail at once rather than wait on a dead line."""
        if error is not None and not self._away:
            log.error("the database is away", reason=reason(error.__cause__ or error))
            for writer in self._writers:
                writer.connection.close()
        elif error is None and self._away:
            log.info("the database is back")
        self._away = error is not None

    async def run(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        """For `work` that needs no transaction, and can be repeated."""
        writer = await self._borrow()
        try:
            return await writer.connection.run(work)
        finally:
            self._idle.put_nowait(writer)

    async def all(self, statement: str, *arguments: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self.run(lambda session: session.fetch(statement, *arguments))
        return rows

    async def write(self, job: Callable[[Transaction], Awaitable[T]]) -> T:
        write = asyncio.create_task(self._write(job), context=Context())
        self._writes.add(write)
        write.add_done_callback(self._forget)
        result = await asyncio.shield(write)
        await self.lull()
        return result

    async def lull(self) -> None:
        if self._writes:
            if self._lull_overdue is None:
                self._lull_overdue = asyncio.get_running_loop().call_later(_LULL_SECONDS, self._announce_lull)
            await self._lull.wait()

    def _announce_lull(self) -> None:
        if self._lull_overdue:
            self._lull_overdue.cancel()
            self._lull_overdue = None
            self._lull.set()
            self._lull.clear()

    async def scrub(self) -> None:
        """That is up to PostgreSQL's vacuum."""

    async def is_ready(self) -> bool:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_READY_SECONDS):
                return bool(await self.all("SELECT 1"))
        return False

    def signal(self, topic: str, key: str) -> None:
        self.deliver(topic, key)
        self.tell_others(topic, key)

    def tell_others(self, topic: str, key: str) -> None:
        self._signals.send(f"{topic} {key}".encode())

    def _hear(self, message: bytes) -> None:
        self.deliver(*message.decode().split(" ", 1))

    def _forget(self, write: asyncio.Task[Any]) -> None:
        self._writes.remove(write)
        if not self._writes:
            self._announce_lull()
        if not write.cancelled():
            write.exception()  # its caller may have left

    async def _borrow(self) -> _Writer:
        if not self._away:
            writer = await self._idle.get()
            if not self._away:
                return writer
            self._idle.put_nowait(writer)
        raise unavailable()

    async def _write(self, job: Callable[[Transaction], Awaitable[T]]) -> T:
        writer = await self._borrow()
        try:
            return await writer.connection.run(partial(self._transact, job, writer))
        finally:
            self._idle.put_nowait(writer)

    async def _transact(
        self, job: Callable[[Transaction], Awaitable[T]], writer: _Writer, session: asyncpg.Connection
    ) -> T:
        tx = PostgresTransaction(self, session)
        writer.serial += 1
        try:
            await session.execute(_BEGIN.format(writer.id, writer.serial))
            result = await job(tx)
            await writer.commit(session)
        except Exception as error:
            for callback in tx.after_rollback:
                callback()
            if not is_outage(error):
                await session.execute("ROLLBACK")
            raise
        for callback in tx.after_commit:
            callback()
        return result
