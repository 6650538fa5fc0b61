"""Follows a run's events, across lost connections and restarts of the daemon."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPResponse
from queue import Empty, Queue
from threading import Thread

from edrid.cli.client import Client, Event, Json, segment
from edrid.cli.exits import Exit, Failure
from edrid.cli.terminal import note
from edrid.cli.waits import awaited_approvals

REJOIN_SECONDS = 120
_RETRY_SECONDS = 0.1
_MOST_PATIENCE = 5.0

Arrivals = Queue[Event | Exception | None]
"""A stream's events, and then its failure or None."""


class Following:
    """One run. `run` is its state when `advance` last returned."""

    def __init__(self, client: Client, run_id: str | None = None) -> None:
        self.id = run_id
        self.run: Json = {}
        self._client = client
        self._arrivals: Arrivals | None = None
        self._place: dict[str, str] = {}
        self._reported: set[str] = set()
        self._open_calls: set[str] = set()
        self._patience: float | None = None
        """After this much silence, look for what holds the run up."""

    def start(self, agent: str, fields: Json) -> None:
        """The request is never repeated, so it cannot make two runs."""
        path = f"/v1/agents/{segment(agent)}/runs"
        with _interrupt_deferred():  # or Ctrl-C would leave a run whose id nobody knows
            response = self._client.open(path, {**fields, "mode": "stream"})
            if (location := response.headers["Location"]) is None:
                raise self._client.stranger(response.status)
            self.id = location.rpartition("/")[2]
        self._arrivals = self._listen(response)

    def advance(self, show: Callable[[Event], None]) -> list[Json]:
        """Show events until the run ends, or waits for approvals that no earlier call returned.

        A lost connection is shown as the event `lost`.
        """
        lost_at = None
        while True:
            try:
                if self._arrivals is None:
                    path = f"/v1/runs/{self.id}/events"
                    self._arrivals = self._listen(self._client.open(path, None, self._place))
                    lost_at = None
                if (pending := self._drain(self._arrivals, show)) is not None:
                    return pending
            except Failure as failure:
                if failure.status is not Exit.UNAVAILABLE:
                    raise
                if lost_at is None:
                    lost_at = time.monotonic()
                    show(Event("", "lost", None))
                elif time.monotonic() - lost_at > REJOIN_SECONDS:
                    raise failure.adding(f"The run is kept: edrid runs {self.id} --wait") from None
            time.sleep(_RETRY_SECONDS)

    def cancel(self) -> Json:
        note("Cancelling…", "yellow")
        try:
            self.run = self._client.post(f"/v1/runs/{self.id}/cancel", {})
        except Failure as failure:
            raise failure.adding(f"The run may go on. To stop it: edrid cancel {self.id}") from None
        return self.run

    def _drain(self, arrivals: Arrivals, show: Callable[[Event], None]) -> list[Json] | None:
        """As `advance`, or None if this stream ended first."""
        while True:
            try:
                event = arrivals.get(timeout=self._patience)
            except Empty:
                self._patience = min(2 * (self._patience or 0), _MOST_PATIENCE)
                if pending := self._new_approvals():
                    return pending
                continue
            if not isinstance(event, Event):
                self._arrivals = None
                if event is not None:
                    raise event
                return self._new_approvals() or None
            self._place = {"Last-Event-ID": event.id}
            show(event)
            if event.name == "status" and event.data["finished_at"]:
                self.run = event.data
                return []
            self._patience = self._patience_after(event)

    def _patience_after(self, event: Event) -> float | None:
        """A pause in the stream may be over already, and one of a tool's child run is not in it at all."""
        if event.name == "tool_call":
            self._open_calls.add(event.data["id"])
        elif event.name == "tool_result":
            self._open_calls.discard(event.data["id"])
        status = event.data["status"] if event.name == "status" else None
        if event.name == "approval" or status == "paused":
            return 0.05
        return 1.0 if self._open_calls or status == "queued" else None

    def _new_approvals(self) -> list[Json]:
        self.run = self._client.get(f"/v1/runs/{self.id}")
        new = [each for each in awaited_approvals(self._client, self.run) if each["id"] not in self._reported]
        self._reported.update(each["id"] for each in new)
        return new

    def _listen(self, response: HTTPResponse) -> Arrivals:
        """A thread reads, so that the stream's silence can be timed without breaking it."""
        arrivals: Arrivals = Queue(256)

        def read() -> None:
            try:
                for event in self._client.events(response):
                    arrivals.put(event)
            except Exception as error:
                arrivals.put(error)
            else:
                arrivals.put(None)

        Thread(target=read, daemon=True).start()
        return arrivals


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """The first Ctrl-C takes effect after the block, and a second at once."""

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        interrupted = signal.signal(signal.SIGINT, signal.default_int_handler) is not defer
    if interrupted:
        raise KeyboardInterrupt
