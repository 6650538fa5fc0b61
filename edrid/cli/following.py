"""Starts a run and follows its events, across lost connections and restarts of the daemon."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPResponse

from edrid.cli.client import Client, Event, Json, segment
from edrid.cli.exits import Exit, Failure
from edrid.cli.terminal import note

REJOIN_SECONDS = 120
_PAUSE_SECONDS = 0.25


class Following:
    """One run. `run` is its state as last seen."""

    def __init__(self, client: Client) -> None:
        self.id: str | None = None
        self.run: Json = {}
        self.blocker: Json | None = None
        """The paused run that this one waits for, if it does."""
        self._client = client
        self._response: HTTPResponse | None = None
        self._seen: dict[str, str] = {}

    def start(self, agent: str, fields: Json) -> None:
        """Never repeated, so it cannot make two runs."""
        with _interrupt_deferred():  # or Ctrl-C would leave a run whose id nobody knows
            self._response = self._client.open(
                f"/v1/agents/{segment(agent)}/runs", {**fields, "mode": "stream"}
            )
            if (location := self._response.headers["Location"]) is None:
                raise self._client.stranger(self._response.status)
            self.id = location.rpartition("/")[2]

    def events(self) -> Iterator[Event]:
        """Until the run ends or waits for a decision. Another call goes on from there."""
        lost_at = None
        while True:
            try:
                response = self._response or self._client.open(f"/v1/runs/{self.id}/events", None, self._seen)
                self._response = lost_at = None
                for event in self._client.events(response):
                    self._seen = {"Last-Event-ID": event.id}
                    yield event
                    if event.name == "status":
                        self.run = event.data
                        if self.run["finished_at"] or (self.run["status"] == "paused" and self._waits()):
                            return
                if self._waits():
                    return
            except Failure as failure:
                if failure.status is not Exit.UNAVAILABLE:
                    raise
                if lost_at is None:
                    lost_at = time.monotonic()
                    note("The connection is lost. Rejoining the run…", "yellow")
                elif time.monotonic() - lost_at > REJOIN_SECONDS:
                    message = f"{failure.message} The run is kept: see `edrid runs {self.id}`."
                    raise Failure(failure.status, failure.kind, message) from None
            time.sleep(_PAUSE_SECONDS)

    def cancel(self) -> None:
        if self._response:
            self._response.close()
        note(f"Cancelling the run {self.id}…", "yellow")
        self.run = self._client.post(f"/v1/runs/{self.id}/cancel", {})

    def _waits(self) -> bool:
        """By the run's state now, since a pause in the stream may be over already."""
        self.run, self.blocker = self._client.get(f"/v1/runs/{self.id}"), None
        if self.run["status"] == "queued":
            place = {name: self.run[name] for name in ("conversation_id", "user_id")}
            paused = self._client.get("/v1/runs", status="paused", **place)["runs"]
            others = (run for run in paused if run["id"] != self.id and run["user_id"] == place["user_id"])
            self.blocker = next(others, None)
        return bool(self.blocker or (self.run["status"] == "paused" and self.run["approvals"]))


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
