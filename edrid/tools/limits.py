"""How many calls one run may make."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Mapping

from edrid.tools.errors import RunLimitExceeded, ToolUsageError

REMEMBERED_RUNS = 10_000


class RunLimits:
    """Calls per `run_id`: `max_calls` in all, and `per_tool` of every tool or, as a mapping, of those named.

    Nothing says when a run ends, so it keeps counts for the `REMEMBERED_RUNS` runs that called last.
    """

    def __init__(self, max_calls: int | None = None, per_tool: int | Mapping[str, int] | None = None) -> None:
        self._in_all = max_calls
        self._named = dict(per_tool) if isinstance(per_tool, Mapping) else {}
        self._each = None if isinstance(per_tool, Mapping) else per_tool
        for limit in (self._in_all, self._each, *self._named.values()):
            if limit is not None and not (isinstance(limit, int) and limit >= 0):
                raise ToolUsageError(f"A run limit is a whole number, 0 or more, and not {limit!r}.")
        self._runs: OrderedDict[str, Counter[str]] = OrderedDict()
        self._lock = threading.RLock()

    def check(self, run_id: str, tool: str) -> None:
        """Raise `RunLimitExceeded` if the run may not call `tool` again."""
        with self._lock:
            if (calls := self._runs.get(run_id)) is None:
                calls = Counter()
            else:
                self._runs.move_to_end(run_id)
            if self._in_all is not None and calls.total() >= self._in_all:
                raise RunLimitExceeded(f"This run has reached its limit of {self._in_all} tool calls.")
            if (limit := self._named.get(tool, self._each)) is not None and calls[tool] >= limit:
                raise RunLimitExceeded(f"This run has reached its limit of {limit} calls to {tool!r}.")

    def count(self, run_id: str, tool: str) -> None:
        """`check`, then record the call."""
        with self._lock:
            self.check(run_id, tool)
            self._runs.setdefault(run_id, Counter())[tool] += 1
            if len(self._runs) > REMEMBERED_RUNS:
                self._runs.popitem(last=False)
