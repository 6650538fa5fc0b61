"""The figures behind `/metrics`. A run adds to plain numbers, and a scrape does the rest."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from edrid.errors import Unavailable
from edrid.runs import Runs
from edrid.runs.store import Row
from edrid.runs.store.rows import count, decode_usage

BOUNDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 3600.0, 86400.0)
_DATABASE_SECONDS = 3


@dataclass(slots=True)
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    """For each of `BOUNDS`, and then for anything longer. They are not cumulative."""
    total: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds


@dataclass(slots=True)
class Tally:
    """One agent's finished runs."""

    statuses: Counter[str] = field(default_factory=lambda: Counter(succeeded=0, failed=0, cancelled=0))
    whole: Durations = field(default_factory=Durations)
    active: Durations = field(default_factory=Durations)
    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0


@dataclass(frozen=True)
class Backlog:
    """What waits in the database, and so in the whole cluster."""

    queued: int
    paused: int
    approvals: int
    notices: dict[str, int]


class Metrics:
    def __init__(self, runs: Runs, loop_lag: Callable[[], float]) -> None:
        self._runs = runs
        self._loop_lag = loop_lag
        # Series that exist from the start let `rate()` see the first run.
        self._tallies = defaultdict(Tally, {name: Tally() for name in runs.host.agents})
        runs.store.observers.append(self.observe)

    def observe(self, run: Row) -> None:
        tally, usage = self._tallies[run["agent"]], decode_usage(run["usage"])
        tally.statuses[run["status"]] += 1
        tally.whole.add(max(run["finished_at"] - run["created_at"], 0))
        tally.active.add(run["elapsed"])
        tally.requests += usage.requests
        tally.tool_calls += usage.tool_calls
        tally.input_tokens += usage.input_tokens
        tally.output_tokens += usage.output_tokens
        tally.cost += usage.cost or 0

    async def scrape(self) -> bytes:
        """Prometheus's text format."""
        from edrid.exporters.metrics_text import Scrape  # it loads prometheus_client

        backlog = await self._backlog()
        running, dropped = self._runs.scheduler.running, self._runs.host.router.dropped
        return Scrape(self._tallies, backlog, running, dropped, self._loop_lag()).text()

    async def _backlog(self) -> Backlog | None:
        """None while the database is away, which is when the other figures matter most."""
        database = self._runs.database
        try:
            async with asyncio.timeout(_DATABASE_SECONDS):
                rows = await database.all("SELECT webhook, count(*) AS found FROM outbox GROUP BY webhook")
                return Backlog(
                    await count(database, "runs", "queued"),
                    await count(database, "runs", "paused"),
                    await count(database, "approvals", "pending"),
                    dict.fromkeys(self._runs.host.config.webhooks, 0)
                    | {row["webhook"]: row["found"] for row in rows},
                )
        except (Unavailable, TimeoutError):
            return None
