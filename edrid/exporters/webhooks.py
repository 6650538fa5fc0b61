"""`[webhooks.*]`: empties the outbox, which is written in the same commit as what it tells of.

A daemon claims a row by moving its `due_at` past the end of one attempt. If the daemon dies, the row comes
due again, for whichever daemon is alive.
"""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

import structlog

from edrid.errors import Unavailable
from edrid.router import Manager
from edrid.runs import Runs
from edrid.runs.chores import repeat
from edrid.runs.store import Database, Row, Transaction, persistently
from edrid.runs.store.database import lowest_id_at

if TYPE_CHECKING:
    from edrid.exporters.webhooks_endpoint import Endpoint, Failure

MOST_IN_FLIGHT = 16
"""For each webhook."""
ATTEMPT_SECONDS = 15
CLAIM_SECONDS = ATTEMPT_SECONDS + 5
FIRST_DELAY_SECONDS = 2.0
LONGEST_DELAY_SECONDS = 15 * 60
KEEP_SECONDS = 3 * 24 * 3600
SWEEP_SECONDS = 10 * 60
_POLL_SECONDS = 5.0
"""A signal from another daemon can be missed."""
_STOP_SECONDS = 1

log = structlog.get_logger()


class Webhooks(Manager):
    def __init__(self, runs: Runs) -> None:
        self._database = runs.database
        self._couriers: list[_Courier] = []
        self._stack = AsyncExitStack()
        for name, config in runs.host.config.webhooks.items():
            from edrid.exporters.webhooks_endpoint import Endpoint  # it loads an HTTP client

            self._couriers.append(_Courier(name, Endpoint(name, config), self._database))
            for notice_type in set(config.events):
                runs.store.notices.webhooks.setdefault(notice_type, []).append(name)

    async def setup(self) -> None:
        for courier in self._couriers:
            await self._stack.enter_async_context(courier.endpoint)
            courier.start()
        self._started = time.monotonic()
        self._stack.callback(repeat(self._sweep, SWEEP_SECONDS).cancel)

    async def teardown(self) -> None:
        async with self._stack:
            await asyncio.gather(*(courier.stop() for courier in self._couriers))

    async def _sweep(self) -> None:
        """Going by age alone, this also clears up after a webhook that has left the config."""
        if time.monotonic() - self._started < SWEEP_SECONDS / 2:
            return  # what grew old while the daemon was down gets its chance first
        oldest_id = lowest_id_at(time.time() - KEEP_SECONDS)
        statement = "DELETE FROM outbox WHERE id < $1 RETURNING webhook"
        rows = await self._database.write(lambda tx: tx.all(statement, oldest_id))
        for name, count in Counter(row["webhook"] for row in rows).items():
            log.error("gave up on a webhook's notices", webhook=name, count=count)


def retry_delay(attempts: int) -> float:
    """Seconds from a failed attempt to the next, with jitter."""
    doubled: float = FIRST_DELAY_SECONDS * 2 ** min(attempts - 1, 30)
    return min(doubled, LONGEST_DELAY_SECONDS) * random.uniform(0.8, 1)


class _Courier:
    """Delivers one webhook's rows. It shares no slot and no connection with another."""

    def __init__(self, name: str, endpoint: "Endpoint", database: Database) -> None:
        self.endpoint = endpoint
        self._name = name
        self._database = database
        self._deliveries: set[asyncio.Task[None]] = set()
        self._unsettled: dict[str, int] = {}
        """The attempt's number, for each row that this daemon has claimed."""
        self._changed = asyncio.Event()
        self._stopping = asyncio.Event()
        self._problem: str | None = None
        database.listeners.append(self._hear)

    def start(self) -> None:
        self._dispatching = asyncio.create_task(self._dispatch())

    async def stop(self) -> None:
        """Give attempts a moment to end, and leave the rest due at once."""
        self._stopping.set()
        self._changed.set()
        await asyncio.wait([self._dispatching], timeout=_STOP_SECONDS)
        self._dispatching.cancel()
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=_STOP_SECONDS)
        for delivery in self._deliveries:
            delivery.cancel()
        releases = [self._database.write(partial(_postpone, *claim, 0)) for claim in self._unsettled.items()]
        with suppress(Unavailable, TimeoutError):  # then the claims run out by themselves
            await asyncio.wait_for(asyncio.gather(*releases), _STOP_SECONDS)

    def _hear(self, topic: str, _: str) -> None:
        if topic == "outbox":
            self._changed.set()

    async def _dispatch(self) -> None:
        while not self._stopping.is_set():
            self._changed.clear()
            try:
                idle = await persistently(self._send_due)
            except Exception:
                log.exception("the outbox could not be read", webhook=self._name)
                idle = _POLL_SECONDS
            await _wait(self._changed, min(idle, _POLL_SECONDS))

    async def _send_due(self) -> float:
        """Returns the seconds until there may be more to send."""
        if not (free := MOST_IN_FLIGHT - len(self._deliveries)):
            return _POLL_SECONDS
        statement = "SELECT id, due_at FROM outbox WHERE webhook = $1 ORDER BY due_at LIMIT $2"
        rows = await self._database.all(statement, self._name, free)
        now = time.time()
        if not (due := [row["id"] for row in rows if row["due_at"] <= now]):
            return rows[0]["due_at"] - now if rows else _POLL_SECONDS
        for row in await self._database.write(partial(_claim, due)):
            self._unsettled[row["id"]] = row["attempts"]
            delivery = asyncio.create_task(self._deliver(row))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._free_slot)
        return 0

    def _free_slot(self, delivery: asyncio.Task[None]) -> None:
        self._deliveries.remove(delivery)
        self._changed.set()

    async def _deliver(self, row: Row) -> None:
        failure = await self.endpoint.post(row["id"], row["body"], ATTEMPT_SECONDS)
        self._report(failure)
        if failure is None or failure.is_final:
            settle = partial(_remove, row["id"])
        else:
            delay = max(retry_delay(row["attempts"]), failure.retry_after)
            settle = partial(_postpone, row["id"], row["attempts"], delay)
        await persistently(partial(self._database.write, settle))
        self._unsettled.pop(row["id"], None)
        if failure:  # holding the slot keeps a backlog from hammering an endpoint that is in trouble
            await _wait(self._stopping, FIRST_DELAY_SECONDS / 2)

    def _report(self, failure: "Failure | None") -> None:
        """Only changes are logged, or a dead endpoint would fill the log."""
        problem = failure.reason if failure else None
        if problem and problem != self._problem:
            log.warning("a webhook is failing", webhook=self._name, reason=problem)
        elif self._problem and not problem:
            log.info("a webhook works again", webhook=self._name)
        self._problem = problem


async def _claim(row_ids: list[str], tx: Transaction) -> list[Row]:
    """Those that no other daemon took first. One at a time and in order, or two claims could deadlock."""
    statement = (
        "UPDATE outbox SET attempts = attempts + 1, due_at = $3 WHERE id = $1 AND due_at <= $2"
        " RETURNING id, body, attempts"
    )
    now = time.time()
    rows = [await tx.one(statement, row_id, now, now + CLAIM_SECONDS) for row_id in sorted(row_ids)]
    return [row for row in rows if row]


async def _remove(row_id: str, tx: Transaction) -> None:
    await tx.all("DELETE FROM outbox WHERE id = $1", row_id)


async def _postpone(row_id: str, attempt: int, seconds: float, tx: Transaction) -> None:
    statement = "UPDATE outbox SET due_at = $3 WHERE id = $1 AND attempts = $2"
    await tx.all(statement, row_id, attempt, time.time() + seconds)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
