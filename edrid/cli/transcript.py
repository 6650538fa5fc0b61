"""A run as a person reads it: the answer on stdout, and how it came about on stderr."""

import json
import sys
from contextlib import suppress
from typing import Any

from edrid.cli.client import Event, Json
from edrid.cli.terminal import as_json, brief, line, note, print_json, prose, write


class Transcript:
    """With `live`, text is printed as it comes. That is the default only on a terminal, because text may turn
    out not to be the answer, and a pipe cannot take it back.
    """

    def __init__(self, *, for_scripts: bool, live: bool | None = None, quiet: bool = False) -> None:
        self._for_scripts = for_scripts
        self._live = not for_scripts and (sys.stdout.isatty() if live is None else live)
        self._quiet = quiet or for_scripts
        self._deltas: list[str] = []

    def show(self, event: Event) -> None:
        data = event.data
        match event.name:
            case "text":
                self._deltas.append(data["delta"])
                if self._live:
                    write(data["delta"])
            case "reset":
                if self.end_text() and self._live:
                    note("The text above is void, and the model starts it again.", "yellow")
            case "lost":
                gap = "\n" if self._live and self._deltas else ""
                note(f"{gap}The connection is lost. Rejoining the run…", "yellow")
            case "tool_call":
                if (said := self.end_text()) and not self._live:
                    self._aside(prose(said))
                self._aside(f"→ {line(data['name'])} {brief(data['args'])}")
            case "tool_result":
                self._aside(f"← {line(data['name'])} {brief(data['result'])}")

    def end_text(self) -> str:
        """The text of the step so far. What is printed next starts on a new line."""
        text, self._deltas = "".join(self._deltas), []
        if self._live and text and not text.endswith("\n"):
            write("\n")
        return text

    def finish(self, run: Json) -> None:
        said = self.end_text()
        if self._for_scripts:
            print_json(run)
        elif run["status"] == "succeeded":
            if not (self._live and _says(said, run["output"])):
                write(answer(run["output"]))
        elif run["finished_at"]:
            note(f"edrid: {ending(run)}", "red")
            if run["status"] == "failed":
                note(f"For the cause, with an admin key or none set: edrid runs {line(run['id'])}")

    def _aside(self, text: str) -> None:
        if not self._quiet:
            note(text)


def _says(text: str, output: Any) -> bool:
    with suppress(ValueError):
        return bool(text == output or json.loads(text) == output)
    return False


def answer(output: Any) -> str:
    text = output if isinstance(output, str) else as_json(output, 2)
    return text if text.endswith("\n") else text + "\n"


def ending(run: Json) -> str:
    """How a finished run ended."""
    if run["status"] == "failed":
        return f"The run {line(run['id'])} failed: {line(run['error']['message'])}"
    return f"The run {line(run['id'])} {'was cancelled' if run['status'] == 'cancelled' else 'succeeded'}."
