"""One stretch of a durable run: from a claim to its end, a pause, or the daemon's stop."""

import asyncio
from functools import partial

import structlog

from edrid.runs.services import Services
from edrid.runs.store import LostRun, Row, persistently
from edrid.runs.store.runs import CANCELLED, Outcome
from edrid.runs.turn import Opening, Turn

_PATIENCE_SECONDS = 3
"""For code that was cancelled to stop. After that it is left behind, and can write nothing."""

log = structlog.get_logger()


class Execution:
    def __init__(self, services: Services, winding_down: asyncio.Event) -> None:
        self.row: Row | None = None
        """The run as it was claimed."""
        self._services = services
        self._stopped: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._winding_down = winding_down

    def cancel(self) -> None:
        self._stop(CANCELLED)

    def suspend(self) -> None:
        """Stop now, and leave the run to go on later."""
        self._stop(None)

    def _stop(self, outcome: Outcome) -> None:
        if not self._stopped.done():
            self._stopped.set_result(outcome)

    async def run(self, row: Row, opening: Opening | None) -> None:
        services, self.row = self._services, row
        turn = await persistently(partial(Turn.load, services, row, opening, self._winding_down))
        try:
            outcome = await self._supervise(turn)
            leave = partial(
                services.store.leave,
                claimed=row,
                progress=await turn.last_progress(outcome),
                outcome=outcome,
                approval_timeout=turn.agent.config.approval_timeout,
            )
            await persistently(partial(services.database.write, leave))
        except LostRun:
            log.warning("a run was taken from this daemon", run_id=row["id"])
        finally:
            services.watchers.drafts.pop(row["id"], None)

    async def _supervise(self, turn: Turn) -> Outcome:
        """The turn has a task of its own, so that even code that ignores a cancel cannot hold up the end."""
        if self._stopped.done():
            return self._stopped.result()
        work = asyncio.create_task(turn.play())
        work.add_done_callback(lambda _: self.cancel())  # which counts only if it has no result
        self._stop_if_overdue(turn)
        try:
            await self._stopped
        finally:
            self._alarm.cancel()
        if not work.done():
            work.cancel()
            await asyncio.wait([work], timeout=_PATIENCE_SECONDS)
        return work.result() if work.done() and not work.cancelled() else self._stopped.result()

    def _stop_if_overdue(self, turn: Turn) -> None:
        if turn.deadline.expired:
            self._stop(turn.timed_out)
        overdue = max(turn.deadline.left or 0, 0) + 0.1
        self._alarm = asyncio.get_running_loop().call_later(overdue, self._stop_if_overdue, turn)
