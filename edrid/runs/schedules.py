"""`[schedules.*]`: one durable run for each tick of a cron expression.

A tick is claimed in the transaction that accepts its run, so the two happen together or not at all, on one
daemon out of however many share the database.
"""

import difflib
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from time import time as clock
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import structlog
from cronsim import CronSim, CronSimError

from edrid.config import ScheduleConfig, blamed_on, convert, lookup, mistake
from edrid.encoding import encode
from edrid.errors import Conflict, Invalid, Overloaded
from edrid.router import DAEMON, Manager
from edrid.runs.admission import MOST_METADATA_BYTES
from edrid.runs.chores import repeat
from edrid.runs.fields import Name, moment
from edrid.runs.manager import Runs
from edrid.runs.run import StartRun
from edrid.runs.store import Row, Transaction

LOOK_SECONDS = 0.25
"""The wall clock can jump, so a schedule keeps looking at it rather than sleep until its tick."""
MOST_LATE_SECONDS = 24 * 3600
_RUN_BY_KEY = "SELECT id, finished_at FROM runs WHERE idempotency_key = $1 AND owner = $2"

log = structlog.get_logger()


class Timetable:
    """The ticks of a cron expression in a time zone, as seconds since the epoch."""

    def __init__(self, cron: str, zone: ZoneInfo) -> None:
        self._cron = cron
        self._zone = zone
        self._every_hour = len(CronSim(cron, datetime.now(UTC)).hours) == 24

    def after(self, start: float) -> Iterator[float]:
        """Certain hours go by the clock on the wall. An expression for every hour goes by elapsed time."""
        local = datetime.fromtimestamp(start, self._zone)
        # cronsim's own rule would leave out expressions that have seconds, or a `*/2` for the hour.
        for found in CronSim(self._cron, local if self._every_hour else local.replace(tzinfo=None)):
            tick = found.timestamp() if self._every_hour else self._first_moment(found)
            if tick > start:
                start = tick
                yield tick

    def latest(self, start: float, end: float) -> float | None:
        """The last tick after `start` and up to `end`. It looks back no further than it must."""
        span, found = 1, None
        while found is None and end - span // 2 > start:
            for tick in self.after(max(start, end - span)):
                if tick > end:
                    break
                found = tick
            span *= 2
        return found

    def _first_moment(self, wall: datetime) -> float:
        """When the clock first shows this time, or jumps over it."""
        wall = wall.replace(tzinfo=self._zone, fold=0)
        while wall.astimezone(UTC).astimezone(self._zone) != wall:
            wall = wall.replace(second=0) + timedelta(minutes=1)
        return wall.timestamp()


class Schedules(Manager):
    def __init__(self, runs: Runs) -> None:
        self._schedules = [_Schedule(name, each, runs) for name, each in runs.host.config.schedules.items()]

    async def setup(self) -> None:
        for schedule in self._schedules:
            await schedule.register()
        self._looking = [repeat(schedule.look, LOOK_SECONDS) for schedule in self._schedules]

    async def teardown(self) -> None:
        for task in self._looking:
            task.cancel()


class _Schedule:
    def __init__(self, name: str, config: ScheduleConfig, runs: Runs) -> None:
        self._name = name
        self._config = config
        self._runs = runs
        self._timetable = _timetable(config, f"schedules.{name}")
        _check_run(name, config, runs)
        # A changed expression starts afresh, or its past ticks would count as missed.
        self._row = " ".join([name, *config.cron.split(), config.timezone])
        self._due = -math.inf
        self._reported: tuple[float, str] | None = None

    async def register(self) -> None:
        statement = "INSERT INTO schedules (name, last_tick) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING"
        await self._runs.database.write(lambda tx: tx.all(statement, self._row, clock()))

    async def look(self) -> None:
        if (now := clock()) < self._due:
            return
        row: Any = await self._runs.database.one("SELECT last_tick FROM schedules WHERE name = $1", self._row)
        last = row["last_tick"]
        if (tick := self._timetable.latest(max(last, now - MOST_LATE_SECONDS), now)) is not None:
            await self._start(tick, last)
            return
        if (missed := self._timetable.latest(last, now)) is not None:
            self._report(missed, "a schedule's tick is over a day late, so was dropped")
        self._due = next(self._timetable.after(max(last, now)), math.inf)

    async def _start(self, tick: float, last: float) -> None:
        earlier = await self._runs.database.one(_RUN_BY_KEY, self._key(last), DAEMON.name)
        if earlier and earlier["finished_at"] is None:
            self._report(tick, "a schedule waits for its last run", run_id=earlier["id"])
            return
        config = self._config
        event = StartRun(
            agent=config.agent,
            prompt=config.prompt,
            conversation_id=config.conversation_id,
            metadata=config.metadata,
            mode="background",
            idempotency_key=self._key(tick),
        )
        try:
            event._prelude = partial(self._claim, last, tick)
            run = await self._runs.admission.accept(event)
        except (Overloaded, Invalid) as error:
            self._report(tick, "a schedule's run was refused, and will be tried again", kind=error.kind)
        except Conflict:
            pass  # another daemon was first
        else:
            log.info("a schedule started a run", run_id=run["id"], **self._about(tick))

    async def _claim(self, last: float, tick: float, tx: Transaction) -> Row | None:
        move = "UPDATE schedules SET last_tick = $3 WHERE name = $1 AND last_tick = $2 RETURNING name"
        if not await tx.one(move, self._row, last, tick):
            raise Conflict("Another daemon has started this tick's run.")
        # During a deploy, another daemon may know this schedule by an older expression with the same tick.
        return await tx.one(_RUN_BY_KEY, self._key(tick), DAEMON.name)

    def _key(self, tick: float) -> str:
        return f"schedule/{self._name}/{int(tick)}"

    def _report(self, tick: float, problem: str, **details: str) -> None:
        if (tick, problem) != self._reported:
            self._reported = (tick, problem)
            log.warning(problem, **details, **self._about(tick))

    def _about(self, tick: float) -> dict[str, str]:
        return {"schedule": self._name, "tick": moment(tick).isoformat()}


def _timetable(config: ScheduleConfig, key: str) -> Timetable:
    try:
        zone = ZoneInfo(config.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        near = difflib.get_close_matches(config.timezone, available_timezones(), n=1, cutoff=0.5)
        fix = f"Did you mean {near[0]!r}?" if near else "Use an IANA name, such as 'Europe/Prague'."
        raise mistake(f"{key}.timezone", f"there is no time zone {config.timezone!r}. {fix}") from None
    try:
        timetable = Timetable(config.cron, zone)
    except CronSimError as error:
        problem = f"{str(error).lower()}. Write 'minute hour day month weekday', such as '0 8 * * 1-5'."
        raise mistake(f"{key}.cron", problem) from None
    if next(timetable.after(clock()), None) is None:
        raise mistake(f"{key}.cron", "no date matches it. Check the day, month and weekday.")
    return timetable


def _check_run(name: str, config: ScheduleConfig, runs: Runs) -> None:
    """Refuse at start-up what would be refused at every tick."""
    key = f"schedules.{name}"
    if len(name) > 64 or not name.isprintable():
        raise mistake(key, "use a name of up to 64 printable characters.")
    agent = lookup(runs.host.agents, config.agent, "agents", f"{key}.agent")
    if not config.prompt.strip():
        raise mistake(f"{key}.prompt", "it is empty. Say what the agent is to do.")
    if config.conversation_id is not None:
        convert(config.conversation_id, Name, f"{key}.conversation_id")
    if len(encode(config.metadata)) > MOST_METADATA_BYTES:
        raise mistake(
            f"{key}.metadata", f"it is over {MOST_METADATA_BYTES} bytes. Put content in the prompt."
        )
    if agent.deps_factory:
        with blamed_on(key):
            agent.deps_factory.validate(config.metadata)
