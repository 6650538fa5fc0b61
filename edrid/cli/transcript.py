"""A run as a person reads it: the answer on stdout, and how it came about on stderr."""

import json
from contextlib import suppress
from typing import Any

import click

from edrid.cli.client import Event, Json
from edrid.cli.terminal import as_json, brief, indented, line, local_time, note, prose, write


class Transcript:
    """With `live`, text is printed as it comes. Otherwise stdout gets the answer alone, once it is final."""

    def __init__(self, *, live: bool, quiet: bool = False) -> None:
        self._live = live
        self._quiet = quiet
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
            case "tool_call":
                if (said := self.end_text()) and not self._live:
                    self._aside(prose(said))
                self._aside(f"→ {line(data['name'])} {brief(data['args'])}")
            case "tool_result":
                self.end_text()
                self._aside(f"← {line(data['name'])} {brief(data['result'])}")

    def end_text(self) -> str:
        """The text of the step so far. What is printed next starts on a new line."""
        text, self._deltas = "".join(self._deltas), []
        if self._live and text and not text.endswith("\n"):
            write("\n")
        return text

    def finish(self, run: Json) -> None:
        said = self.end_text()
        if run["status"] == "succeeded":
            if not (self._live and _says(said, run["output"])):
                write(answer(run["output"]))
        elif run["finished_at"]:
            note(f"edrid: {ending(run)}", "red")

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
    if run["status"] == "failed":
        return f"The run {line(run['id'])} failed: {line(run['error']['message'])}"
    return f"The run {line(run['id'])} " + (
        "was cancelled." if run["status"] == "cancelled" else "succeeded."
    )


def describe(approval: Json) -> str:
    """An approval, with its arguments in full."""
    tool = click.style(line(approval["tool"]), bold=True)
    rows = [f"run {line(approval['run_id'])}"]
    if approval["status"] == "pending":
        rows[0] += f", expires {local_time(approval['expires_at'])}"
    if approval["kind"] == "recovery":
        rows.append("A crash cut this call short, so it may have run already. Approving runs it again.")
    rows.append(as_json(approval["args"], 2))
    if approval["proposed_args"] is not None:
        rows.append(f"edited from {as_json(approval['proposed_args'])}")
    if approval["decided_by"]:
        person = f" for {line(approval['decided_by_user'])}" if approval["decided_by_user"] else ""
        rows.append(f"by {line(approval['decided_by'])}{person}, {local_time(approval['decided_at'])}")
    if approval["reason"]:
        rows.append(f"reason: {line(approval['reason'])}")
    heading = f"{line(approval['id'])}  {line(approval['status'])}  {line(approval['agent'])} calls {tool}"
    return "\n".join([heading, *map(indented, rows)])


def how_to_decide(approval: Json) -> str:
    name = line(approval["id"])
    return f"  edrid approve {name}\n  edrid deny {name} --reason TEXT"
