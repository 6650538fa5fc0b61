"""Runs and actions in the shapes that queries answer with. `to_builtins` makes any of them a JSON copy."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from uuid import UUID

from edrid.inspector.state import ActionState, AttemptState, RunState

Json = dict[str, Any]

MAX_DEPTH = 48
"""Deeper actions start again at the top of the tree, since JSON readers recurse."""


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


def _attempt(attempt: AttemptState) -> Json:
    return {
        "attempt": attempt.attempt,
        "started_at": attempt.started_at,
        "ended_at": attempt.ended_at,
        "phase": attempt.phase,
        "outcome": attempt.outcome,
        "duration": attempt.duration,
        "model": attempt.model,
        "usage": attempt.usage,
        "error": attempt.error,
        "start_missing": attempt.started_at is None,
        "terminal_missing": attempt.ended_at is None,
    }


def node(run: RunState, action: ActionState) -> Json:
    """An action without its content or its children."""
    started_at, ended_at, seconds = _span(action)
    parent = action.parent_action_id
    attempts = [_attempt(action.attempts[number]) for number in sorted(action.attempts)]
    return {
        "action_id": action.action_id,
        "parent_action_id": parent,
        "namespace": action.namespace,
        "operation": action.operation,
        "name": action.name,
        "agent": action.agent,
        "model": action.model,
        "provider": action.provider,
        "metadata": action.metadata,
        "outcome": attempts[-1]["outcome"],
        "started_at": started_at,
        "ended_at": ended_at,
        "duration": seconds,
        "attempts": attempts,
        "start_missing": action.start_missing,
        "terminal_missing": action.terminal_missing,
        "parent_missing": parent is not None and parent not in run.actions,
        "truncated": action.truncated,
        "children": [],
    }


def detail(run: RunState, action: ActionState) -> Json:
    """An action with the content of each attempt, and its descendants without theirs."""
    view = _forest(run, [action])[0]
    for shown, attempt in zip(view["attempts"], action.detached().attempts.values(), strict=True):
        shown.update(request=attempt.request, response_data=attempt.response_data, metadata=attempt.metadata)
    return view


def tree(run: RunState) -> list[Json]:
    """Every action exactly once: the root first, then any whose parent is missing."""
    root = run.root
    orphans = [each for each in run.actions.values() if each.parent_action_id not in run.actions]
    tops = sorted(orphans, key=lambda each: (each is not root, each.first_seen_at))
    # The rest are placed under these, unless their parents form a cycle or nest too deep.
    return _forest(run, [*tops, *run.actions.values()])


def _forest(run: RunState, tops: Iterable[ActionState]) -> list[Json]:
    children: defaultdict[UUID | None, list[ActionState]] = defaultdict(list)
    for action in sorted(run.actions.values(), key=lambda each: each.first_seen_at):
        children[action.parent_action_id].append(action)
    placed: set[int] = set()

    def branches(actions: Iterable[ActionState], depth: int) -> list[Json]:
        views = []
        for action in actions:
            if id(action) not in placed:
                placed.add(id(action))
                views.append(view := node(run, action))
                if depth < MAX_DEPTH and (below := children.get(action.action_id)):
                    view["children"] = branches(below, depth + 1)
        return views

    return branches(tops, 1)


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
