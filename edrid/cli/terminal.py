"""Prints what models, tools and callers wrote, so that a terminal shows it and does not obey it."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

# Controls but tab and newline, bidirectional overrides, and surrogates.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_PLAIN = re.compile(r"[^\n -~]")
# Python counts these as printable, though they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def _escaped(match: re.Match[str]) -> str:
    return json.dumps(match[0])[1:-1]


def _visible(match: re.Match[str]) -> str:
    return match[0] if match[0].isprintable() and not _BLANK.match(match[0]) else _escaped(match)


def prose(text: str) -> str:
    """Text that keeps its lines, scripts and emoji."""
    return _OBEYED.sub(_escaped, text.replace("\r\n", "\n"))


def line(value: object, most: int | None = None) -> str:
    """One line with every character visible, cut after `most` of them."""
    text = str(value)
    if most is not None and len(text) > most:
        text = text[:most] + "…"
    return _NOT_PLAIN.sub(_visible, text.replace("\n", "\\n"))


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON with every character visible. It parses back to `value`."""
    return _NOT_PLAIN.sub(_visible, json.dumps(value, ensure_ascii=False, indent=indent))


def brief(value: Any) -> str:
    return line(json.dumps(value, ensure_ascii=False), 200)


def indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def local_time(timestamp: str, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime(form)


def note(text: str, color: str | None = None) -> None:
    """A line beside the result, on stderr."""
    click.secho(text, err=True, fg=color, dim=color is None)


def write(text: str) -> None:
    """To stdout. A terminal gets escapes in place of controls, and a file or pipe gets the text as it is."""
    sys.stdout.write(prose(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [["-" if cell is None else line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
