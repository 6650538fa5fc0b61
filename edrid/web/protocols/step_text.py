"""Keeps a client from getting the same text twice when a model says a step again."""

from collections.abc import Iterator
from io import StringIO
from typing import Any

Happening = tuple[str, Any]
"""`text` with a delta, `reset`, `tool_call` or `tool_result` with its fields, or `status` with the run."""


class StepText:
    def __init__(self) -> None:
        self._sent = StringIO(newline="")
        """What the client has of the step in progress. The position is how much of it still stands."""

    def take(self, name: str, data: Any) -> Iterator[Happening]:
        """What to send for one of the run's events."""
        if name == "text":
            yield from self._say(data["delta"])
        elif name == "reset":
            self._sent.seek(0)
        elif name == "status":
            yield name, data
        elif name in ("tool_call", "tool_result"):
            yield from self._drop_the_rest()
            self._sent = StringIO(newline="")
            yield name, data

    def end_in(self, text: str, *, is_output: bool) -> Iterator[Happening]:
        yield from self._drop_the_rest()
        said = self._sent.getvalue()
        if not is_output:
            yield "text", f"\n\n{text}" if said else text
        elif not "".join(said.split()).endswith("".join(text.split())):  # a validator may have changed it
            self._sent.seek(0)
            yield from self._say(text)
            yield from self._drop_the_rest()

    def _say(self, delta: str) -> Iterator[Happening]:
        start = self._sent.tell()
        if not delta.startswith(known := self._sent.read(len(delta))):
            self._sent.seek(start)
            yield from self._drop_the_rest()
            known = ""
        if fresh := delta[len(known) :]:
            self._sent.write(fresh)
            yield "text", fresh

    def _drop_the_rest(self) -> Iterator[Happening]:
        """Of the text that was taken back, and has not been said again."""
        end = self._sent.tell()
        if self._sent.read(1):
            self._sent.truncate(self._sent.seek(end))
            yield "reset", None
            if end:
                yield "text", self._sent.getvalue()
