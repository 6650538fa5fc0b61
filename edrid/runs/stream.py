"""A run's events, from any point on: first from its journal, and then as they happen."""

import re
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec

from edrid.errors import Invalid
from edrid.runs.entries import Asked, Called, Entry, Reset, Returned, Status, Text
from edrid.runs.run import Run
from edrid.runs.store import Database, Row, persistently
from edrid.runs.store.rows import as_run, entries_of, is_held_up, run_row
from edrid.runs.watchers import Watchers

_PAGE = 64
_ID = re.compile(r"([0-9]{1,9})(?:-([0-9a-f]{8})-([0-9]{1,10})|-(r))?")


class RunEvent(NamedTuple):
    id: str
    name: str
    """status, text, tool_call, tool_result, approval or reset."""
    data: Any


@dataclass
class Cursor:
    """What a client has: the entries up to `position`, and `offset` characters of a draft after them."""

    position: int = 0
    draft: str | None = None
    offset: int = 0

    @classmethod
    def parse(cls, event_id: str | None, row: Row) -> "Cursor":
        if not event_id:
            return cls()
        match = _ID.fullmatch(event_id.strip())
        if match is None or int(match[1]) > row["entries"]:
            raise Invalid(
                "Last-Event-ID is not the id of one of this run's events. Leave it out to start over."
            )
        return cls(int(match[1]), match[2], int(match[3] or 0))

    def forget_draft(self) -> Iterator[RunEvent]:
        if self.draft is not None:
            self.draft, self.offset = None, 0
            yield RunEvent(f"{self.position}-r", "reset", {})


async def follow(
    database: Database, watchers: Watchers, row: Row, cursor: Cursor, *, until_paused: bool
) -> AsyncGenerator[RunEvent, None]:
    """The reader sets the pace, so a slow one costs no memory and holds up nobody."""
    run_id, changed = row["id"], {"status"}
    with watchers.watch(run_id, "status", "entries", "draft") as watch:
        while True:
            over = watchers.closed
            if changed != {"draft"}:
                latest = await persistently(lambda: run_row(database, run_id))
                if latest is None:
                    return
                over = over or latest["finished_at"] is not None
                over = over or (until_paused and await persistently(partial(is_held_up, database, latest)))
                while cursor.position < latest["entries"]:
                    entries, run = await persistently(partial(_page, database, latest, cursor.position))
                    if not entries:
                        return
                    for entry in entries:
                        for event in _events(entry, cursor, run):
                            yield event
            if over:
                return
            draft = watchers.drafts.get(run_id)
            if draft and draft.after == cursor.position:
                if draft.token != cursor.draft:
                    for event in cursor.forget_draft():
                        yield event
                if delta := draft.read(cursor.offset):
                    cursor.draft, cursor.offset = draft.token, cursor.offset + len(delta)
                    yield RunEvent(
                        f"{cursor.position}-{cursor.draft}-{cursor.offset}", "text", {"delta": delta}
                    )
            changed = await watch.changed()


async def _page(database: Database, row: Row, after: int) -> tuple[list[Entry], Run | None]:
    """The next entries that `row` counts, and the run if they need it."""
    entries = await entries_of(database, row["id"], after, min(_PAGE, row["entries"] - after))
    return entries, await as_run(database, row) if any(type(each) is Status for each in entries) else None


def _events(entry: Entry, cursor: Cursor, run: Run | None) -> Iterator[RunEvent]:
    sent = 0
    if isinstance(entry, Text) and entry.draft == cursor.draft:
        sent, cursor.draft, cursor.offset = cursor.offset, None, 0
    yield from cursor.forget_draft()
    cursor.position += 1
    event_id = str(cursor.position)
    match entry:
        case Status():
            assert run is not None
            yield RunEvent(event_id, "status", _as_it_was(run, entry))
        case Text() if entry.text[sent:]:
            yield RunEvent(event_id, "text", {"delta": entry.text[sent:]})
        case Reset():
            yield RunEvent(event_id, "reset", {})
        case Called():
            yield RunEvent(event_id, "tool_call", {"id": entry.id, "name": entry.name, "args": entry.args})
        case Returned() if entry.visibility != "private":
            part = msgspec.json.decode(entry.message)["parts"][0]
            result = None if entry.visibility == "redacted" else part["content"]
            yield RunEvent(
                event_id, "tool_result", {"id": entry.id, "name": part["tool_name"], "result": result}
            )
        case Asked():
            yield RunEvent(event_id, "approval", entry.approval)


def _as_it_was(run: Run, entry: Status) -> Run:
    if entry.status == run.status and run.finished:
        return run
    blank = dict.fromkeys(("output", "output_type", "error", "finished_at"))
    return msgspec.structs.replace(
        run, status=entry.status, usage=entry.usage, approvals=entry.approvals, decisions=[], **blank
    )
