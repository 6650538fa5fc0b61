"""Actions as the rows of a tree that only grows downwards."""

import click

from edrid.cli.client import Json
from edrid.cli.terminal import brief, line, local_time

_MOST_OPEN = 10_000
"""An action whose end was lost would otherwise be remembered for ever."""
_MARKS = {
    None: ("▸", None),
    "success": ("✓", "green"),
    "deferred": ("…", "yellow"),
    "cancelled": ("✗", "yellow"),
}
_COLORS = ("cyan", "magenta", "blue", "green", "yellow")


class Tree:
    """Runs at the same time interleave, so each row carries the end of its run's id."""

    def __init__(self) -> None:
        self._depths: dict[str, int] = {}

    def row(self, action: Json) -> str:
        run = line(action["edri_event_id"] or action["root_action_id"])[-8:]
        mark, color = _MARKS.get(action["outcome"], ("✗", "red"))
        name = action["name"] or action["model" if action["namespace"] == "model" else "agent"]
        parts = [
            click.style(local_time(action["timestamp"], "%H:%M:%S"), dim=True),
            click.style(run, _COLORS[sum(run.encode()) % len(_COLORS)]),
            "  " * self._depth(action) + click.style(mark, color),
            line(f"{action['namespace']}.{action['operation']}"),
            name and click.style(line(name), bold=True),
            *_details(action),
        ]
        return " ".join(filter(None, parts))

    def _depth(self, action: Json) -> int:
        own, parent = action["action_id"], action["parent_action_id"] or action["metadata"].get("caused_by")
        depth = self._depths.pop(own, None)
        if depth is None:
            depth = self._depths.get(parent, 0) + 1 if parent else 0
        if action["phase"] == "start":
            self._depths[own] = depth
            if len(self._depths) > _MOST_OPEN:
                del self._depths[next(iter(self._depths))]
        return depth


def _details(action: Json) -> list[str | None]:
    usage, error, seconds = action["usage"] or {}, action["error"] or {}, action["duration"]
    tokens = sum(usage.get(name) or 0 for name in ("input_tokens", "output_tokens"))
    content = action["request" if action["phase"] == "start" else "response_data"]
    return [
        f"attempt {action['attempt']}" if action["attempt"] > 1 else None,
        None if action["outcome"] in (None, "success") else line(action["outcome"]),
        None if seconds is None else f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.1f} s",
        f"{tokens} tokens" if tokens else None,
        line(": ".join(str(error[part]) for part in ("type", "message") if error.get(part)), 200),
        # A model's messages are too long to say anything in one row.
        None if content is None or action["namespace"] == "model" else click.style(brief(content), dim=True),
    ]
