"""Which run killed the daemon? Each crash blames the runs in flight, and progress clears a run's blame."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from edrid.runs.entries import Deferred, Entry, Returned, Started, Status
from edrid.runs.run import RunError

_FULL_BLAME = 2
MOST_BLAME = 3 * _FULL_BLAME
GIVEN_UP = RunError(
    "crash-loop",
    "The daemon kept dying at the same step of this run, so it was given up. "
    "Look for a tool that crashes the process or uses up its memory.",
)
_SETTLE_SECONDS = 3


def blame(journals: Mapping[str, list[Entry]]) -> dict[str, int]:
    """Each run's share for one crash. One that was in no tool gets half, if another was in one."""
    in_a_tool = {run_id for run_id, entries in journals.items() if _is_in_a_tool(entries)}
    return {run_id: _FULL_BLAME if run_id in in_a_tool or not in_a_tool else 1 for run_id in journals}


def _is_in_a_tool(entries: list[Entry]) -> bool:
    calls: set[str] = set()
    for entry in entries:
        if isinstance(entry, Status):
            calls.clear()
        elif isinstance(entry, Started):
            calls.add(entry.id)
        elif isinstance(entry, Returned | Deferred):
            calls.discard(entry.id)
    return bool(calls)


def is_last_try(blamed: int) -> bool:
    return blamed + _FULL_BLAME >= MOST_BLAME


class LastTries:
    """Runs on their last try take turns, so that only the one that kills the process pays for it."""

    def __init__(self) -> None:
        # One for each depth, or a parent would hold the turn that its child needs.
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._settled = False

    @asynccontextmanager
    async def turn(self, depth: int) -> AsyncIterator[None]:
        async with self._turns[depth]:
            if not self._settled:  # a daemon that dies at every start, whatever runs, blames no run for it
                await asyncio.sleep(_SETTLE_SECONDS)
                self._settled = True
            yield
