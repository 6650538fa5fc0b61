"""The embedded database.

Statements run on the loop, because they touch only cached pages and a thread would queue for the GIL after
each. The commit, which waits for the disk, runs on a thread. Writes that arrive meanwhile share the next one.
"""

import asyncio
import fcntl
import os
import sqlite3
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from contextvars import Context
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

import structlog

from edrid.config import mistake
from edrid.errors import ConfigError, Unavailable
from edrid.router import Threads
from edrid.runs.store.database import Database, Row, Transaction
from edrid.runs.store.schema import migrate

T = TypeVar("T")
Job = Callable[[Transaction], Awaitable[Any]]

FILE_NAME = "edrid.db"
_GATHER_TURNS = 20
_GATHER_SECONDS = 0.03
_MOST_JOBS = 256
"""In one commit, to keep the loop's turns short."""

log = structlog.get_logger()


@lru_cache(maxsize=512)
def _translate(statement: str) -> str:
    return statement.replace("$", "?").replace("BYTEA", "BLOB")


def _rows(connection: sqlite3.Connection, statement: str, arguments: Sequence[Any]) -> list[Row]:
    """As dicts, which share their keys. A `sqlite3.Row` of a run takes three times the memory."""
    cursor = connection.execute(_translate(statement), arguments)
    if rows := cursor.fetchall():
        names = [sys.intern(column[0]) for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in rows]
    return []


def _unavailable(error: sqlite3.Error) -> Unavailable:
    reason = "is full" if error.sqlite_errorcode == sqlite3.SQLITE_FULL else "cannot be written or read"
    return Unavailable(
        f"The daemon's disk {reason}. Try again once its operator has made room.", kind="storage"
    )


async def _gather() -> None:
    """Let a busy loop add more jobs to the commit. An idle loop's turns take no time."""
    end = time.monotonic() + _GATHER_SECONDS
    for _ in range(_GATHER_TURNS):
        if time.monotonic() < end:
            await asyncio.sleep(0)


class _Transaction(Transaction):
    def __init__(self, database: Database, connection: sqlite3.Connection) -> None:
        super().__init__(database)
        self._connection = connection

    async def all(self, statement: str, *arguments: Any) -> Sequence[Row]:
        return _rows(self._connection, statement, arguments)

    async def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(_translate(statement), rows)

    async def lock(self, name: str) -> None:
        """Transactions take turns anyway."""


class Sqlite(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._jobs: deque[tuple[Job, asyncio.Future[Any]]] = deque()
        self._writing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._thread = Threads("edrid-sqlite", serial=True)
        self._failing = False
        self._unscrubbed = False

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self._thread.shutdown)
            try:
                self._open(stack)
                await self.write(migrate)
            except (OSError, sqlite3.Error, Unavailable) as error:
                problem = error.strerror if isinstance(error, OSError) else error
                raise mistake("server.state_dir", f"cannot keep state in {self._folder}: {problem}") from None
            except ConfigError as error:
                raise mistake("server.state_dir", f"{self._folder}: {error.message}") from None
            self._close = stack.pop_all().close
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._writing:
            await self._writing
        self._close()

    def _open(self, stack: ExitStack) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
            raise ConfigError(f"this Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later.")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self._folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                "another edrid is using it. Stop that one, or choose another directory."
            ) from None
        path = self._folder / FILE_NAME
        path.touch(mode=0o600)  # SQLite gives its other files the same mode
        self._writer, self._reader = (
            stack.enter_context(
                closing(sqlite3.connect(path, timeout=0.1, isolation_level=None, check_same_thread=False))
            )
            for _ in range(2)
        )
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON", "temp_store=MEMORY"):
            self._writer.execute(f"PRAGMA {pragma}")
        self._writer.execute(f"PRAGMA journal_size_limit={16 * 2**20}")

    async def all(self, statement: str, *arguments: Any) -> Sequence[Row]:
        try:
            return _rows(self._reader, statement, arguments)
        except sqlite3.OperationalError as error:
            raise _unavailable(error) from error

    async def write(self, job: Callable[[Transaction], Awaitable[T]]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((job, future))
        if self._writing is None:
            self._writing = asyncio.create_task(self._write_all(), context=Context())
        return await future

    async def scrub(self) -> None:
        """Deleted rows are already zeroed, but their old pages stay in the write-ahead log until now."""
        async with self._turn:
            self._unscrubbed = True
            await self._try_scrub()

    async def is_ready(self) -> bool:
        if self._failing:
            with suppress(Unavailable):
                await self.write(lambda tx: tx.all("PRAGMA user_version = 0"))
        return not self._failing

    async def _try_scrub(self) -> None:
        """A backup that is reading can hold the log. Then each commit tries again."""
        with suppress(sqlite3.OperationalError):
            checkpoint = self._thread.submit(
                lambda: self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            )
            self._unscrubbed = bool((await asyncio.wrap_future(checkpoint))[0])

    async def _write_all(self) -> None:
        try:
            while self._jobs:
                await _gather()
                async with self._turn:
                    await self._write_batch(
                        [self._jobs.popleft() for _ in range(min(len(self._jobs), _MOST_JOBS))]
                    )
                    if self._unscrubbed:
                        await self._try_scrub()
        finally:
            self._writing = None

    async def _write_batch(self, batch: list[tuple[Job, asyncio.Future[Any]]]) -> None:
        transactions = [_Transaction(self, self._writer) for _ in batch]
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            outcomes = [await self._try(job, tx) for (job, _), tx in zip(batch, transactions, strict=True)]
            await asyncio.wrap_future(self._thread.submit(self._writer.commit))
            self._failing = False
        except sqlite3.Error as error:
            if not self._failing:
                log.error(
                    "the state cannot be written", code=error.sqlite_errorname, folder=str(self._folder)
                )
            self._failing = True
            with suppress(sqlite3.Error):
                self._writer.rollback()
            outcomes = [(None, _unavailable(error)) for _ in batch]
        for (_, future), tx, (result, failure) in zip(batch, transactions, outcomes, strict=True):
            for callback in tx.after_rollback if failure else tx.after_commit:
                callback()
            if future.cancelled():
                continue
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(result)

    async def _try(self, job: Job, tx: Transaction) -> tuple[Any, Exception | None]:
        """A job's own failure undoes only that job. One of the disk's ends the whole batch."""
        self._writer.execute("SAVEPOINT job")
        try:
            outcome = await job(tx), None
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            self._writer.execute("ROLLBACK TO job")
            return None, error
        finally:
            if self._writer.in_transaction:
                self._writer.execute("RELEASE job")
        return outcome
