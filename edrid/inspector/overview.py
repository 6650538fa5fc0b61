"""Figures over the runs that the store holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from math import ceil
from typing import Any

from edrid.audit import FAILURES, AgentActionNamespace, AgentActionOperation, AgentActionOutcome
from edrid.inspector.events import AgentInspectorOverviewResponse
from edrid.inspector.state import AttemptState, RunState
from edrid.inspector.views import Json, duration

MAX_BUCKETS = 40
_BUCKET_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400
_MODEL_REQUEST = (AgentActionNamespace.MODEL, AgentActionOperation.REQUEST)


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None


class _Tally:
    """Runs or attempts, added up. A figure that none of them reported stays None."""

    def __init__(self) -> None:
        self.count = self.errors = 0
        self.durations: list[float] = []
        self.spent: dict[str, float] = {}

    def add(self, failed: bool, seconds: float | None, spent: dict[str, float]) -> None:
        self.count += 1
        self.errors += failed
        if seconds is not None:
            self.durations.append(seconds)
        for name, amount in spent.items():
            self.spent[name] = self.spent.get(name, 0) + amount

    def view(self, **labels: Any) -> Json:
        ordered = sorted(self.durations)
        ranks = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
        return {
            **labels,
            "count": self.count,
            "errors": self.errors,
            **{
                name: ordered[ceil(rank * len(ordered) / 100) - 1] if ordered else None
                for name, rank in ranks.items()
            },
            **{name: self.spent.get(name) for name in ("input_tokens", "output_tokens", "cost")},
        }


def _spent(attempt: AttemptState) -> dict[str, float]:
    usage = attempt.usage or {}
    reported = {name: usage.get(name) for name in ("input_tokens", "output_tokens")}
    reported["cost"] = attempt.metadata.get("cost")
    return {name: amount for name, value in reported.items() if (amount := _number(value)) is not None}


def _tool_attempts(run: RunState) -> Iterator[tuple[str | None, AttemptState]]:
    """Each execution that really ran, and each call whose arguments were refused."""
    for action in run.actions.values():
        if action.namespace == AgentActionNamespace.TOOL:
            for attempt in action.attempts.values():
                ran = attempt.outcome is not AgentActionOutcome.DEFERRED and not attempt.metadata.get(
                    "replayed"
                )
                if ran and (action.operation == AgentActionOperation.EXECUTE or attempt.failed):
                    yield action.name, attempt


def _model_attempts(run: RunState) -> Iterator[AttemptState]:
    for action in run.actions.values():
        if (action.namespace, action.operation) == _MODEL_REQUEST:
            yield from action.attempts.values()


def _bucket_seconds(span: float) -> int:
    least = span / (MAX_BUCKETS - 1)
    return next((size for size in _BUCKET_SECONDS if size >= least), _DAY * ceil(least / _DAY))


def overview(runs: Sequence[RunState], agent: str | None, now: datetime) -> AgentInspectorOverviewResponse:
    """A run that has not reported its own tokens and cost counts those of its model requests so far."""
    times = [run.first_action_at.timestamp() for run in runs]
    earliest, latest = min([*times, now.timestamp()]), max([*times, now.timestamp()])
    size = _bucket_seconds(latest - earliest)
    last = int(latest // size)
    buckets = {index: _Tally() for index in range(int(earliest // size), last + 1)}
    totals = _Tally()
    agents: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    tools: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    models: defaultdict[str | None, _Tally] = defaultdict(_Tally)

    for run, time in zip(runs, times, strict=True):
        chosen = agent is None or run.agent == agent
        requests = _Tally()
        for attempt in _model_attempts(run):
            requests.add(attempt.failed, None, spent := _spent(attempt))
            if chosen:
                models[attempt.model].add(attempt.failed, attempt.duration, spent)
        total = _spent(run.root.latest) if run.root else None
        figures = (run.outcome in FAILURES, duration(run.root), total or requests.spent)
        agents[run.agent].add(*figures)
        if chosen:
            totals.add(*figures)
            buckets[int(time // size)].add(*figures)
            for name, attempt in _tool_attempts(run):
                tools[name].add(attempt.failed, attempt.duration, {})

    def busiest_first(tallies: dict[str | None, _Tally]) -> list[Json]:
        rows = [tally.view(name=name) for name, tally in tallies.items()]
        return sorted(rows, key=lambda row: (-row["count"], row["name"] or ""))

    return AgentInspectorOverviewResponse(
        totals=totals.view(since=min((run.first_action_at for run in runs), default=None)),
        agents=busiest_first(agents),
        tools=busiest_first(tools),
        models=busiest_first(models),
        buckets=[
            each.view(start=datetime.fromtimestamp(index * size, UTC)) for index, each in buckets.items()
        ],
        bucket_seconds=size,
    )
