"""What a run's journal holds. Each entry is appended once, and most are also an event of its stream."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from edrid.runs.approval import Approval
from edrid.runs.run import Prompt, RunStatus, Usage


class _Entry(Struct, tag_field="is", tag=str.lower, omit_defaults=True):
    pass


class Accepted(_Entry):
    prompt: Prompt
    stream: bool = False
    traceparent: str | None = None


class Status(_Entry):
    status: RunStatus
    usage: Usage
    approvals: list[Approval] = []


class Responded(_Entry):
    """A model's response is the conversation's last message. What follows belongs to its step."""

    tools: dict[str, str] = {}
    """The existing tools that it calls, by call id."""


class Text(_Entry):
    text: str
    draft: str | None = None
    """The draft whose deltas were the start of this text."""


class Reset(_Entry):
    """The step's text was refused, and the model writes it again."""


class Called(_Entry):
    id: str
    name: str
    args: Any


class Asked(_Entry):
    approval: Approval


class Started(_Entry):
    id: str
    args: dict[str, Any] | None


class Deferred(_Entry):
    """The call raised `ApprovalRequired`, so it is not in doubt."""

    id: str


class Returned(_Entry):
    id: str
    message: Raw
    """A `ModelRequest`: the call's return part, and then any content that the tool added for the model."""
    revealed: list[str] | None = None
    visibility: str | None = None


Entry = Accepted | Status | Responded | Text | Reset | Called | Asked | Started | Deferred | Returned

decode_entry = msgspec.json.Decoder(Entry).decode


def current_step(entries: list[Entry]) -> tuple[int, list[Entry]]:
    """How many responses a journal has, and its entries from the last of them on."""
    starts = [index for index, entry in enumerate(entries) if isinstance(entry, Responded)]
    return len(starts), entries[starts[-1] :] if starts else []
