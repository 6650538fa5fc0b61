"""The names of the metrics. Every label's value comes from the config or from code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from edrid.exporters.metrics import BOUNDS, Backlog, Tally

_BUCKETS = [*map(str, BOUNDS), "+Inf"]
_DURATIONS = [
    ("whole", "edrid_run_duration_seconds", "From a run's acceptance to its end."),
    ("active", "edrid_run_active_seconds", "A run's time, less that spent queued or paused."),
]
_TOTALS = [
    ("requests", "edrid_model_requests", "Model requests of finished runs."),
    ("tool_calls", "edrid_tool_calls", "Tool calls of finished runs."),
    ("cost", "edrid_cost_dollars", "US dollars that finished runs cost, where the price is known."),
]


@dataclass(eq=False)
class Scrape(Collector):
    tallies: Mapping[str, Tally]
    backlog: Backlog | None
    running: int
    dropped: Mapping[str, int]
    loop_lag: float

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._finished_runs()
        yield GaugeMetricFamily("edrid_runs_running", "Runs that this daemon is executing.", self.running)
        yield GaugeMetricFamily("edrid_loop_lag_seconds", "How late the loop last was.", self.loop_lag)
        dropped = CounterMetricFamily(
            "edrid_notifications_dropped", "Notifications lost to a full mailbox.", labels=["event"]
        )
        for event, count in {"AgentAction": 0, **self.dropped}.items():
            dropped.add_metric([event], count)
        yield dropped
        yield GaugeMetricFamily("edrid_database_up", "Whether it could be read.", self.backlog is not None)
        if self.backlog:
            yield from _waiting(self.backlog)

    def _finished_runs(self) -> Iterator[Metric]:
        runs = CounterMetricFamily("edrid_runs", "Finished runs.", labels=["agent", "status"])
        tokens = CounterMetricFamily("edrid_tokens", "Tokens of finished runs.", labels=["agent", "type"])
        for agent, tally in self.tallies.items():
            for status, count in tally.statuses.items():
                runs.add_metric([agent, status], count)
            tokens.add_metric([agent, "input"], tally.input_tokens)
            tokens.add_metric([agent, "output"], tally.output_tokens)
        yield from (runs, tokens)
        for attribute, name, description in _TOTALS:
            counter = CounterMetricFamily(name, description, labels=["agent"])
            for agent, tally in self.tallies.items():
                counter.add_metric([agent], getattr(tally, attribute))
            yield counter
        for attribute, name, description in _DURATIONS:
            histogram = HistogramMetricFamily(name, description, labels=["agent"])
            for agent, tally in self.tallies.items():
                durations = getattr(tally, attribute)
                buckets = list(zip(_BUCKETS, accumulate(durations.counts), strict=True))
                histogram.add_metric([agent], buckets, durations.total)
            yield histogram


def _waiting(backlog: Backlog) -> Iterator[Metric]:
    yield GaugeMetricFamily("edrid_runs_queued", "Runs that wait for their turn.", backlog.queued)
    yield GaugeMetricFamily("edrid_runs_paused", "Runs that wait for a decision.", backlog.paused)
    yield GaugeMetricFamily("edrid_approvals_pending", "Approvals that are undecided.", backlog.approvals)
    notices = GaugeMetricFamily("edrid_webhook_backlog", "Notices not yet delivered.", labels=["webhook"])
    for webhook, count in backlog.notices.items():
        notices.add_metric([webhook], count)
    yield notices
