import asyncio
from collections import Counter
from datetime import datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from edrid.errors import ConfigError
from edrid.runs import schedules
from edrid.runs.schedules import Timetable
from edrid.testing import serve
from tests.support.clerk import ENV, SlowToStart, project
from tests.support.daemon import Daemon, wait_for
from tests.support.receiver import eventually


def schedule(cron="0 8 * * *", agent="hidden", prompt="hello", extra="", name="digest"):
    return f'[schedules."{name}"]\ncron = "{cron}"\nagent = "{agent}"\nprompt = "{prompt}"\n{extra}\n'


def at(text):
    return datetime.fromisoformat(text if "+" in text else f"{text}Z").timestamp()


class Clock:
    """Stands in for the wall clock, and counts how often a schedule looks at it."""

    def __init__(self):
        self.now, self.looks = at("2030-01-01T07:00"), 0

    def __call__(self):
        self.looks += 1
        return self.now

    async def runs_at(self, text, daemon):
        """Every run, once a schedule has had its chance at this time."""
        self.now, enough = at(text), self.looks + 4
        await eventually(lambda: self.looks >= enough)
        return (await daemon.client.get("/v1/runs")).json()["runs"]

    async def count_at(self, text, daemon):
        """The number of runs, once they have all ended."""
        runs = await self.runs_at(text, daemon)
        for run in runs:
            await daemon.client.get(f"/v1/runs/{run['id']}/events")
        return len(runs)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(schedules, "clock", clock := Clock())
    monkeypatch.setattr(schedules, "LOOK_SECONDS", 0.002)
    return clock


async def test_each_tick_starts_one_run_of_even_an_unexposed_agent(tmp_path, clock):
    extra = 'conversation_id = "digests"\nmetadata = { team = "ops", since = 2029-12-31 }'
    async with serve(project(tmp_path, schedule(extra=extra)), live=True) as daemon:
        assert await clock.count_at("2030-01-01T07:59:59.9", daemon) == 0
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1
        assert await clock.count_at("2030-01-02T07:59", daemon) == 1
        assert await clock.count_at("2030-01-02T08:00:03", daemon) == 2
        for run in await clock.runs_at("2030-01-02T09:00", daemon):
            assert (run["agent"], run["status"], run["conversation_id"]) == ("hidden", "succeeded", "digests")
            assert run["metadata"] == {"team": "ops", "since": "2029-12-31"}


async def test_no_restart_deletion_or_step_of_the_clock_repeats_a_tick(tmp_path, clock):
    async with serve(project(tmp_path, schedule(extra='conversation_id = "digests"')), live=True) as daemon:
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1
        await daemon.restart()
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1
        (await daemon.client.delete("/v1/conversations/digests")).raise_for_status()
        clock.now = at("2030-01-01T07:59")
        await daemon.restart()
        assert await clock.count_at("2030-01-01T07:59", daemon) == 0
        assert await clock.count_at("2030-01-01T08:00", daemon) == 0
        assert await clock.count_at("2030-01-02T08:00", daemon) == 1


async def test_of_many_who_see_a_tick_at_once_one_starts_it(tmp_path, clock, monkeypatch):
    look = schedules._Schedule.look
    monkeypatch.setattr(schedules._Schedule, "look", lambda self: asyncio.gather(*map(look, [self] * 2)))
    with capture_logs() as logs:
        async with serve(project(tmp_path, schedule()), live=True) as daemon:
            assert await clock.count_at("2030-01-01T08:00", daemon) == 1
    assert [line["event"] for line in logs].count("a schedule started a run") == 1


async def test_of_the_ticks_that_were_missed_only_the_latest_runs(tmp_path, clock):
    with capture_logs() as logs:
        async with serve(project(tmp_path, schedule("* * * * * *")), live=True) as daemon:
            clock.now = at("2031-06-01T12:00:00.5")
            await daemon.restart()
            assert await clock.count_at("2031-06-01T12:00:00.5", daemon) == 1
    assert {line["tick"] for line in logs if "tick" in line} <= {"2031-06-01T12:00:00+00:00"}


async def test_a_tick_over_a_day_late_is_dropped_and_logged(tmp_path, clock):
    with capture_logs() as logs:
        async with serve(project(tmp_path, schedule("0 8 1 * *")), live=True) as daemon:
            assert await clock.count_at("2030-01-02T08:01", daemon) == 0
            assert await clock.count_at("2030-02-02T07:59", daemon) == 1
    assert [line["tick"] for line in logs if "dropped" in line["event"]] == ["2030-01-01T08:00:00+00:00"]


async def test_a_new_or_changed_schedule_has_missed_nothing(tmp_path, clock):
    async with serve(project(tmp_path, schedule("0 6 * * *")), live=True) as daemon:
        assert await clock.count_at("2030-01-01T09:00", daemon) == 0
        daemon._config.schedules["digest"].cron = "0 8 * * *"
        await daemon.restart()
        assert await clock.count_at("2030-01-01T09:00", daemon) == 0
        assert await clock.count_at("2030-01-02T08:00", daemon) == 1


async def test_two_versions_of_a_schedule_share_a_tick(tmp_path, clock):
    async with serve(project(tmp_path, schedule()), live=True) as daemon:
        config = daemon._config.schedules["digest"]
        config.cron, config.prompt = "0 8 * * 1-5", "new"
        await daemon.restart()
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1
        config.cron, config.prompt = "0 8 * * *", "hello"
        await daemon.restart()
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1


@pytest.mark.parametrize("prompt", ["hang", "refund"])
async def test_ticks_wait_for_the_last_run_and_then_start_one(tmp_path, clock, prompt):
    with capture_logs() as logs:
        async with serve(project(tmp_path, schedule(prompt=prompt)), live=True) as daemon:
            (first,) = await clock.runs_at("2030-01-01T08:00", daemon)
            assert len(await clock.runs_at("2030-01-02T08:00", daemon)) == 1
            assert len(await clock.runs_at("2030-01-03T08:00", daemon)) == 1
            await daemon.client.post(f"/v1/runs/{first['id']}/cancel")
            assert len(await clock.runs_at("2030-01-03T09:00", daemon)) == 2
    assert [line["run_id"] for line in logs if "waits" in line["event"]] == [first["id"]] * 2


async def test_a_tick_that_a_full_queue_refuses_is_not_spent(tmp_path, clock, monkeypatch):
    monkeypatch.setenv("MAX_RUNNING", "1")
    monkeypatch.setenv("MAX_QUEUED", "1")
    async with serve(project(tmp_path, schedule()), live=True) as daemon:

        async def is_running():
            return (await daemon.client.get("/v1/runs?status=running")).json()["runs"]

        running = await daemon.run("clerk", "hang", mode="background")
        await eventually(is_running)
        queued = await daemon.run("clerk", "hang", mode="background")
        assert len(await clock.runs_at("2030-01-01T08:00", daemon)) == 2
        for run in (queued, running):
            await daemon.client.post(f"/v1/runs/{run.id}/cancel")
        assert await clock.count_at("2030-01-01T08:01", daemon) == 3


async def test_ticks_start_after_the_application_is_set_up(tmp_path, clock, monkeypatch):
    manager = '[managers.slow]\nclass = "tests.support.clerk:SlowToStart"'
    async with serve(project(tmp_path, schedule() + manager), live=True) as daemon:
        monkeypatch.setattr(SlowToStart, "go", asyncio.Event())
        monkeypatch.setattr(SlowToStart, "waiting", False)
        restarting = asyncio.create_task(daemon.restart())
        await eventually(lambda: SlowToStart.waiting)
        clock.now, looks = at("2030-01-01T08:00"), clock.looks
        await asyncio.sleep(0.05)
        assert clock.looks == looks
        SlowToStart.go.set()
        await restarting
        assert await clock.count_at("2030-01-01T08:00", daemon) == 1


async def test_a_daemon_goes_through_both_changes_of_the_clocks(tmp_path, clock):
    clock.now = at("2030-03-31T00:00+01:00")
    async with serve(
        project(tmp_path, schedule("30 2 * * *", extra='timezone = "Europe/Prague"')), live=True
    ) as daemon:
        assert await clock.count_at("2030-03-31T01:59:59+01:00", daemon) == 0
        assert await clock.count_at("2030-03-31T03:00+02:00", daemon) == 1
        assert await clock.count_at("2030-03-31T03:30+02:00", daemon) == 1
        assert await clock.count_at("2030-10-26T02:30+02:00", daemon) == 2
        assert await clock.count_at("2030-10-27T02:30+02:00", daemon) == 3
        clock.now = at("2030-10-27T02:10+01:00")
        await daemon.restart()
        assert await clock.count_at("2030-10-27T02:30+01:00", daemon) == 3


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "03-31", ["03:00+0200", "02:30+0200"]),
        ("15 30 2 * * *", "03-31", ["03:00+0200", "02:30+0200"]),
        ("0,30 2,3 * * *", "03-31", ["03:00+0200", "03:30+0200", "02:00+0200"]),
        ("0 */2 * * *", "03-31", ["03:00+0200", "04:00+0200"]),
        ("30 * * * *", "03-31", ["01:30+0100", "03:30+0200"]),
        ("30 2 * * *", "10-27", ["02:30+0200", "02:30+0100", "02:30+0100"]),
        ("*/30 2,3 * * *", "10-27", ["02:00+0200", "02:30+0200", "03:00+0100"]),
        ("0 0 */2 * * *", "10-27", ["02:00+0200", "04:00+0100"]),
        ("30 * * * *", "10-27", ["01:30+0200", "02:30+0200", "02:30+0100", "03:30+0100"]),
    ],
)
def test_ticks_around_a_change_of_the_clocks(cron, day, expected):
    zone = ZoneInfo("Europe/Prague")
    start = datetime.fromisoformat(f"2030-{day}T01:00").replace(tzinfo=zone).timestamp()
    ticks = islice(Timetable(cron, zone).after(start), len(expected))
    assert [datetime.fromtimestamp(tick, zone).strftime("%H:%M%z") for tick in ticks] == expected


CHANGES = [
    *(("Europe/Prague", "2030-03-31"), ("Europe/Prague", "2030-10-27"), ("America/New_York", "2030-11-03")),
    *(("Australia/Lord_Howe", "2030-04-07"), ("Australia/Lord_Howe", "2030-10-06")),
    *(("America/Havana", "2030-03-10"), ("America/Havana", "2030-11-03")),
]


@settings(max_examples=150)
@given(
    st.sampled_from(CHANGES),
    st.sampled_from(["0", "30", "45", "*/20", "15 10"]),
    st.sampled_from(["0", "1", "2", "3", "*", "*/2"]),
    st.integers(0, 6 * 60),
)
def test_the_ticks_are_the_same_whenever_one_looks(change, minute, hour, minutes_in):
    zone, day = ZoneInfo(change[0]), datetime.fromisoformat(change[1])
    timetable = Timetable(f"{minute} {hour} * * *", zone)
    start, end = ((day + timedelta(days=days)).replace(tzinfo=zone).timestamp() - 1 for days in (-1, 2))
    ticks = list(takewhile(lambda tick: tick <= end, timetable.after(start)))
    if hour.isdigit() and "/" not in minute:
        assert list(Counter(datetime.fromtimestamp(t, zone).date() for t in ticks).values()) == [1, 1, 1]
    now = start + 1 + 23 * 3600 + minutes_in * 60
    assert timetable.latest(start, now) == max(tick for tick in ticks if tick <= now)
    assert next(timetable.after(now)) == min(tick for tick in ticks if tick > now)


def test_a_real_daemon_ticks_once_through_a_kill_and_not_while_it_drains(tmp_path):
    with Daemon(project(tmp_path, schedule("* * * * * *")), env=ENV) as daemon:

        def started():
            return daemon.events("a schedule started a run")

        wait_for(started)
        daemon.crash_and_restart()
        before = len(started())
        wait_for(lambda: len(started()) >= before + 2)
        daemon.run("clerk", "linger", mode="background")
        assert daemon.stop() == 0
    ticks = [line["tick"] for line in started()]
    assert ticks == sorted(set(ticks))
    # One may have been on its way to the disk as the signal came.
    assert daemon.log.partition("edrid is stopping")[2].count("a schedule started a run") <= 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cron": "0 8 * *"}, r"\.cron: wrong number of fields\. Write"),
        ({"cron": "0 25 * * *"}, r"\.cron: bad hour"),
        ({"cron": "0 0 30 2 *"}, r"\.cron: bad day-of-month"),
        ({"cron": "0 0 */20 * 1#2"}, r"\.cron: no date matches"),
        ({"extra": 'timezone = "Europe/Prage"'}, r"\.timezone: .*Did you mean 'Europe/Prague'"),
        ({"extra": 'timezone = "Europe"'}, r"\.timezone: "),
        ({"extra": 'timezone = ""'}, r"\.timezone: .*IANA"),
        ({"agent": "clerc"}, r"\.agent: .*Did you mean 'clerk'"),
        ({"prompt": " "}, r"\.prompt: "),
        ({"extra": 'conversation_id = ""'}, r"\.conversation_id: "),
        ({"extra": f'metadata.big = "{"x" * 300_000}"'}, r"\.metadata: "),
        ({"agent": "strict"}, r": metadata\.number: Field required"),
        ({"name": "digest" * 20}, r"\w+: use a name"),
    ],
)
async def test_a_mistake_stops_the_start(tmp_path, fields, message):
    strict = (
        '[agents.strict]\nclass = "tests.support.clerk:clerk"\ndeps = "tests.support.clerk:deps_with_ticket"'
    )
    with pytest.raises(ConfigError, match=rf"^schedules\.digest{message}"):
        async with serve(project(tmp_path, schedule(**fields) + strict), live=True):
            pass
