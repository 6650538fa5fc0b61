"""Runs and actions in the shapes that queries answer with. `to_builtins` makes any of them a JSON copy."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Any
from uuid import UUID

from msgspec import Struct

from edrid.audit import AgentActionOutcome, AgentActionPhase
from edrid.encoding import to_builtins
from edrid.inspector.state import ActionState, AttemptState, RunState

Json = dict[str, Any]

MAX_DEPTH = 48
"""Deeper actions start again at the top of the tree, since JSON readers recurse."""


class Attempt(Struct, gc=False):
    attempt: int
    started_at: datetime | None
    ended_at: datetime | None
    phase: AgentActionPhase | None
    outcome: AgentActionOutcome | None
    duration: float | None
    model: str | None
    usage: Json | None
    error: Json | None
    start_missing: bool
    terminal_missing: bool


class Node(Struct, gc=False):
    action_id: UUID
    parent_action_id: UUID | None
    namespace: str
    operation: str
    name: str | None
    agent: str | None
    model: str | None
    provider: str | None
    metadata: Json
    outcome: AgentActionOutcome | None
    started_at: datetime | None
    ended_at: datetime | None
    duration: float | None
    attempts: list[Attempt]
    start_missing: bool
    terminal_missing: bool
    parent_missing: bool
    truncated: bool
    children: list["Node"]


def _span(action: ActionState | None) -> tuple[datetime | None, datetime | None, float | None]:
    """When the action started and ended, and the seconds between, across all of its attempts."""
    if action is None:
        return None, None, None
    first, latest = action.first, action.latest
    start, end = first.started_at, latest.ended_at
    if first is latest:
        return start, end, latest.duration
    return start, end, (end - start).total_seconds() if start and end else None


def duration(action: ActionState | None) -> float | None:
    return _span(action)[2]


def summary(run: RunState) -> Json:
    root = run.root
    end = None if root is None else root.latest
    started_at, ended_at, seconds = _span(root)
    return {
        "root_action_id": run.root_action_id,
        "generation_id": run.generation_id,
        "revision": run.revision,
        "run_id": run.run_id,
        "conversation_id": run.conversation_id,
        "edri_event_id": run.edri_event_id,
        "agent": run.agent,
        "model": root and root.model,
        "outcome": run.outcome,
        "completed": run.completed,
        "failed": run.failed,
        "partial": run.partial,
        "truncated": run.truncated,
        "first_action_at": run.first_action_at,
        "started_at": started_at,
        "ended_at": ended_at,
        "created_at": run.created_at,
        "updated_at": run.updated_at,
        "duration": seconds,
        "usage": end and end.usage,
        "cost": end and end.metadata.get("cost"),
        "error_type": end and end.error and end.error.get("type"),
        "failures": run.failures,
        "action_count": len(run.actions),
        "caused_by": run.caused_by,
    }


def _attempt(attempt: AttemptState) -> Attempt:
    return Attempt(
        attempt.attempt,
        attempt.started_at,
        attempt.ended_at,
        attempt.phase,
        attempt.outcome,
        attempt.duration,
        attempt.model,
        attempt.usage,
        attempt.error,
        attempt.started_at is None,
        attempt.ended_at is None,
    )


def _node(action: ActionState, parent_missing: bool) -> Node:
    if len(action.attempts) == 1:  # nearly always, and a run can have thousands
        attempts = [latest := _attempt(*action.attempts.values())]
        started_at, ended_at, seconds = latest.started_at, latest.ended_at, latest.duration
        start_missing, terminal_missing = started_at is None, ended_at is None
    else:
        attempts = [_attempt(action.attempts[number]) for number in sorted(action.attempts)]
        started_at, ended_at, seconds = _span(action)
        start_missing, terminal_missing = action.start_missing, action.terminal_missing
    return Node(
        action.action_id,
        action.parent_action_id,
        action.namespace,
        action.operation,
        action.name,
        action.agent,
        action.model,
        action.provider,
        action.metadata,
        attempts[-1].outcome,
        started_at,
        ended_at,
        seconds,
        attempts,
        start_missing,
        terminal_missing,
        parent_missing,
        action.truncated,
        [],
    )


def node(run: RunState, action: ActionState) -> Node:
    """An action without its content or its children."""
    parent = action.parent_action_id
    return _node(action, parent is not None and parent not in run.actions)


def detail(run: RunState, action: ActionState) -> Json:
    """An action with the content of each attempt, and its descendants without theirs."""
    view: Json = to_builtins(_forest(run, action)[0])
    for shown, attempt in zip(view["attempts"], action.detached().attempts.values(), strict=True):
        shown.update(request=attempt.request, response_data=attempt.response_data, metadata=attempt.metadata)
    return view


def tree(run: RunState) -> list[Node]:
    """Every action exactly once: the root first, then any whose parent is missing."""
    return _forest(run, None)


def _forest(run: RunState, only: ActionState | None) -> list[Node]:
    # Ids are looked up as integers, because a UUID is hashed and compared in Python.
    actions = sorted(run.actions.values(), key=attrgetter("first_seen_at"))
    held = {action.action_id.int for action in actions}
    children: defaultdict[int | None, list[ActionState]] = defaultdict(list)
    for action in actions:
        parent = action.parent_action_id
        children[parent.int if parent and parent.int in held else None].append(action)
    unplaced = set(held)

    def branches(actions: Iterable[ActionState], depth: int) -> list[Node]:
        views = []
        for action in actions:
            if (key := action.action_id.int) in unplaced:
                unplaced.remove(key)
                views.append(view := node(run, action) if depth == 1 else _node(action, False))
                if depth < MAX_DEPTH and key in children:
                    view.children = branches(children[key], depth + 1)
        return views

    if only is not None:
        return branches([only], 1)
    tops = branches(sorted(children[None], key=lambda each: each is not run.root), 1)
    # What is left has parents that form a cycle or nest too deep.
    return tops + branches(run.actions.values(), 1) if unplaced else tops


def related(run: RunState, runs: Iterable[RunState]) -> list[Json]:
    """Links to the run's `parent`, each `child`, and each `sibling`: a run that the same event set off."""
    cause = run.caused_by
    links = []
    for other in runs:
        if other is run:
            continue
        if cause is not None and cause in other.actions:
            relation = "parent"
        elif other.caused_by in run.actions:
            relation = "child"
        elif run.edri_event_id is not None and other.edri_event_id == run.edri_event_id:
            relation = "sibling"
        else:
            continue
        links.append(
            {
                "relation": relation,
                "root_action_id": other.root_action_id,
                "edri_event_id": other.edri_event_id,
                "agent": other.agent,
                "outcome": other.outcome,
                "first_action_at": other.first_action_at,
                "caused_by": other.caused_by,
            }
        )
    return links
