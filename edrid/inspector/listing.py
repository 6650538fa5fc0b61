"""Filtering and paging runs."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from uuid import UUID

from edrid.errors import Invalid
from edrid.inspector.state import RunState

PAGE_SIZE = 50


def matching(
    runs: Iterable[RunState],
    *,
    agent: str | None = None,
    run_id: str | None = None,
    conversation_id: str | None = None,
    edri_event_id: UUID | None = None,
    errors_only: bool | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[RunState]:
    """The runs that pass every filter given, newest first. `since` and `until` are inclusive."""
    for name, moment in (("since", since), ("until", until)):
        if moment is not None and moment.utcoffset() is None:
            raise Invalid(f"{name} has no time zone. Add Z for UTC, or an offset such as +02:00.")
    passed = [
        run
        for run in reversed(list(runs))
        if (agent is None or run.agent == agent)
        and (run_id is None or run.run_id == run_id)
        and (conversation_id is None or run.conversation_id == conversation_id)
        and (edri_event_id is None or run.edri_event_id == edri_event_id)
        and (not errors_only or run.failed)
        and (since is None or run.first_action_at >= since)
        and (until is None or run.first_action_at <= until)
    ]
    return sorted(passed, key=attrgetter("first_action_at"), reverse=True)


def page(runs: list[RunState], limit: int | None, offset: int | None) -> list[RunState]:
    if limit is not None and limit < 1:
        raise Invalid(f"limit must be at least 1, not {limit}.")
    if offset is not None and offset < 0:
        raise Invalid(f"offset must be 0 or more, not {offset}.")
    return runs[offset:][: limit or PAGE_SIZE]
