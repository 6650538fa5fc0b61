"""A client's stay with one run: its text, how it ended, and stopping it when the client leaves."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from pydantic_ai import DeferredToolRequests, ModelMessage
from starlette.requests import Request

from edrid.encoding import encode
from edrid.errors import Conflict, EdridError, NotFound, Unavailable
from edrid.router import Caller
from edrid.runs import GetRun, Run, StartRun
from edrid.runs.run import Prelude
from edrid.web.decoding import build_event
from edrid.web.gateway import Gateway
from edrid.web.protocols.step_text import Happening, StepText
from edrid.web.replies import presentable
from edrid.web.sse import EventStream, disconnect


class Visits:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.present: Counter[str] = Counter()
        """Clients by run. A retry may arrive before its first connection is seen to have dropped."""

    async def begin(
        self,
        caller: Caller,
        *,
        stream: bool,
        history: list[ModelMessage] | None = None,
        prelude: Prelude | None = None,
        **fields: Any,
    ) -> "Visit":
        """Start a run from unchecked fields. End the visit with `attend` or `stream`."""
        given = {name: value for name, value in fields.items() if value is not None}
        event = build_event(StartRun, given | {"mode": "stream" if stream else "background"})
        event._history, event._prelude = history, prelude
        return Visit(self, caller, await self.gateway.request(event, caller))


class Visit:
    def __init__(self, visits: Visits, caller: Caller, run: Run) -> None:
        self.run = run
        """As last seen."""
        self.headers = {"X-Edrid-Run-Id": run.id}
        self._visits = visits
        self._gateway = visits.gateway
        self._caller = caller
        self._has_outcome = False
        self.has_left = False
        self._error: EdridError | None = None
        visits.present[run.id] += 1

    async def attend(self, request: Request) -> None:
        """`wait`, for as long as the request's connection lasts."""

        async def leave_with_the_client() -> None:
            await disconnect(request.receive)
            await self.leave()

        watcher = asyncio.create_task(leave_with_the_client())
        try:
            await self.wait()
        finally:
            watcher.cancel()
            await self.leave()

    def stream(self, chunks: AsyncGenerator[bytes, None]) -> EventStream:
        return EventStream(chunks, self.headers, after=self.leave)

    async def wait(self) -> None:
        """Until the run has ended, or cannot go on for now."""
        with self._awaiting_outcome():
            while True:
                row = await self._gateway.runs.wait(self.run.id, until_paused=True)
                self.run = await self._gateway.request(GetRun(self.run.id), self._caller)
                if self.run.status == row["status"]:  # or else a decision came between the two
                    break

    @contextmanager
    def _awaiting_outcome(self) -> Iterator[None]:
        """An error becomes the `failure`, so that a stream that breaks cannot pass for a whole one."""
        try:
            yield
            self._has_outcome = True
        except Exception as error:
            self._error = presentable(error)

    async def leave(self) -> None:
        """Cancel the run if its last client has gone without an outcome."""
        if self.has_left:
            return
        self.has_left = True
        present, runs = self._visits.present, self._gateway.runs
        present[self.run.id] -= 1
        if not present[self.run.id]:
            del present[self.run.id]
            if not self._has_outcome and not runs.watchers.closed:
                with suppress(EdridError):  # it was deleted, or the daemon stopped meanwhile
                    await runs.cancel(self.run.id)

    async def follow(self) -> AsyncGenerator[Happening, None]:
        """What happens in the run, ending in the text of `answer` if there is one.

        Text that the run takes back and then says again is not repeated. A `reset` comes only when it says
        something else, and drops the text since the last tool call or result.
        """
        runs, step = self._gateway.runs, StepText()
        is_prose = _answers_in_prose(runs.host.agents[self.run.agent].agent.output_type)
        with self._awaiting_outcome():
            async with aclosing(await runs.events(self.run.id, self._caller, until_paused=True)) as events:
                async for _, name, data in events:
                    if name == "status":
                        self.run = data
                    if is_prose or name != "text":
                        for happening in step.take(name, data):
                            yield happening
        if self.failure is None:
            for happening in step.end_in(self.answer, is_output=self.run.finished):
                yield happening

    @property
    def failure(self) -> EdridError | None:
        """Why there is no `answer`."""
        run = self.run
        if self._error is not None:
            return self._error
        if run.error is not None:
            error = Conflict if run.status == "cancelled" else EdridError
            return error(f"{run.error.message} (Run {run.id})", kind=run.error.kind)
        if run.status in ("succeeded", "paused"):
            return None
        if self._gateway.runs.watchers.closed:
            message = f"The daemon is shutting down. The run {run.id} goes on after a restart."
            return Unavailable(message, kind="shutting-down")
        if run.status == "queued":
            return None
        return NotFound("The run's conversation was deleted.", kind="unknown-run")

    @property
    def answer(self) -> str:
        """The output, as JSON unless it is text, or else what the run is waiting for."""
        run = self.run
        if run.finished:
            return run.output if isinstance(run.output, str) else encode(run.output).decode()
        calls = ", ".join(f"{approval.tool} (approval {approval.id})" for approval in run.approvals)
        reason = f"a person's approval of {calls}" if calls else "an approval in its conversation"
        return (
            f"The run {run.id} is paused: it waits for {reason}. It goes on once that is decided, "
            f"so do not ask again. Its answer will be at /v1/runs/{run.id}."
        )


def _answers_in_prose(output_type: Any) -> bool:
    """Whether the model's text is the output. If it is not, a client gets only the output."""
    choices = output_type if isinstance(output_type, list | tuple) else [output_type]
    return all(choice is str or choice is DeferredToolRequests for choice in choices)
