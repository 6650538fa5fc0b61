"""What the store needs from a database. Statements take `$1`, `$2` and so on."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar
from uuid import UUID

from edrid.errors import Unavailable

T = TypeVar("T")
Row = Mapping[str, Any]


class Sql(ABC):
    @abstractmethod
    async def all(self, statement: str, *arguments: Any) -> Sequence[Row]: ...

    async def one(self, statement: str, *arguments: Any) -> Row | None:
        rows = await self.all(statement, *arguments)
        return rows[0] if rows else None

    async def page(
        self, table: str, filters: Mapping[str, Any], cursor: str | None, limit: int
    ) -> tuple[Sequence[Row], str | None]:
        """Rows newest first, and the cursor of the next page.

        `filters` maps a column, or a condition with `{}` for its value, to a value or None. List the most
        selective first: the others are kept from using an index, as SQLite has no statistics to go by.
        """
        conditions: list[str] = []
        values: list[Any] = []
        for test, value in {**filters, "id < {}": cursor}.items():
            if value is not None:
                values.append(value)
                test = test if "{}" in test else f"{test} || '' = {{}}" if conditions else f"{test} = {{}}"
                conditions.append(test.format(f"${len(values)}"))
        where = " AND ".join(conditions) or "TRUE"
        rows = await self.all(
            f"SELECT * FROM {table} WHERE {where} ORDER BY id DESC LIMIT {limit + 1}", *values
        )
        return rows[:limit], rows[limit - 1]["id"] if len(rows) > limit else None


class Transaction(Sql):
    def __init__(self, database: "Database") -> None:
        self.database = database
        self.after_commit: list[Callable[[], object]] = []
        self.after_rollback: list[Callable[[], object]] = []

    @abstractmethod
    async def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    async def lock(self, name: str) -> None:
        """Wait for any other transaction that has locked `name` to end."""

    def signal(self, topic: str, key: str) -> None:
        """Once this commits, tell every daemon on the database."""
        self.after_commit.append(partial(self.database.signal, topic, key))


class Database(Sql):
    """Reads see what is committed. Any method raises `Unavailable` while the database cannot be used."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str, str], None]] = []

    def signal(self, topic: str, key: str) -> None:
        self.deliver(topic, key)

    def deliver(self, topic: str, key: str) -> None:
        for listener in self.listeners:
            listener(topic, key)

    @abstractmethod
    async def __aenter__(self) -> Self:
        """Open it, and bring its schema up to date."""

    @abstractmethod
    async def __aexit__(self, *_: object) -> None: ...

    @abstractmethod
    async def write(self, job: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run `job` in a transaction, and return once that is on disk. Cancelling does not undo it.

        A job awaits nothing but its transaction. It may be run again after a rollback, and alongside others.
        """

    async def lull(self) -> None:
        """Where writes end one by one, wait briefly for those under way, so that their runs go on in step."""

    @abstractmethod
    async def scrub(self) -> None:
        """Remove what was deleted from the files."""

    @abstractmethod
    async def is_ready(self) -> bool: ...


async def persistently(work: Callable[[], Awaitable[T]]) -> T:
    """For work that keeps a promise already made: wait out a full disk or an absent database."""
    delay = 0.05
    while True:
        try:
            return await work()
        except Unavailable as error:
            if error.kind != "storage":
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 2, 1)


def new_id() -> str:
    """A version 7 UUID, so that ids sort by time and indexes grow at one end."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000
    return str(UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | secrets.randbits(62)))


def lowest_id_at(seconds: float) -> str:
    """Every `new_id` from before that time sorts below it."""
    return str(UUID(int=int(max(seconds, 0) * 1000) << 80))
