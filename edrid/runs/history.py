"""A conversation's messages as stored: one row each, without any agent's own prompts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_ai import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    ToolReturnPart,
    UserPromptPart,
)

from edrid.runs.entries import Entry, Returned, Started

_INSTRUCTION_PARTS = ("instruction-baseline", "instruction-delta")
_SHORT_TEXT = 100_000
_REMOVED = "[Removed, because the model refused the request that held it.]"


def dump(message: ModelMessage) -> bytes:
    return ModelMessagesTypeAdapter.dump_json([message])[1:-1]


def load(rows: Iterable[Any]) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_json(b"[" + b",".join(rows) + b"]")


class Changes(NamedTuple):
    kept: int
    """How many stored rows stay."""
    drops_the_rest: bool
    """False where there are no others, which spares a statement."""
    added: list[bytes]


class History:
    """Works out which rows a run's list of messages changes: usually just new ones at the end."""

    def __init__(self, rows: list[bytes]) -> None:
        self.messages = load(rows) if rows else []
        self._stored = list(zip(self.messages, rows, strict=True))
        self._own_prompts: set[str] = set()

    def note_own_prompts(self, parts: Sequence[ModelRequestPart]) -> None:
        self._own_prompts.update(part.content for part in parts if isinstance(part, SystemPromptPart))

    def prepend_own_prompts(self, parts: Sequence[SystemPromptPart]) -> None:
        """Pydantic AI adds an agent's system prompts only to an empty history."""
        self.note_own_prompts(parts)
        if parts and isinstance(first := self.messages[0], ModelRequest):
            self.messages[0] = replace(first, parts=[*parts, *first.parts])
        elif parts:
            self.messages.insert(0, ModelRequest(parts))

    def changes(self, messages: Sequence[ModelMessage]) -> Changes:
        """What makes the stored rows these messages. It then counts as done."""
        new: list[tuple[ModelMessage, bytes]] = []
        old, kept = self._stored, 0
        for message in messages:
            position = len(new)
            known = old[position] if kept == position < len(old) else None
            if known and known[0] is message:
                row = known[1]
            elif (bare := self._without_prompts(message)) is not None:
                row = dump(bare)
            else:
                continue
            kept += known is not None and known[1] == row
            new.append((message, row))
        self._stored = new
        return Changes(kept, kept < len(old), [row for _, row in new[kept:]])

    def _without_prompts(self, message: ModelMessage) -> ModelMessage | None:
        if isinstance(message, ModelResponse):
            return message
        parts = [part for part in message.parts if not self._is_own(part)]
        if len(parts) == len(message.parts) and message.instructions is None:
            return message if parts else None
        return replace(message, parts=parts, instructions=None) if parts else None

    def _is_own(self, part: ModelRequestPart) -> bool:
        if isinstance(part, SystemPromptPart):  # others, such as a compaction's summary, stay
            return part.dynamic_ref is not None or part.content in self._own_prompts
        return part.part_kind in _INSTRUCTION_PARTS


def closed(tail: list[ModelMessage], step: list[Entry], *, refused: str | None) -> list[ModelMessage]:
    """The end of a conversation whose run did not succeed, made fit for the next turn.

    `tail` is its last response and what follows. Every call gets a result. If the model refused the last
    request, what may have caused that is taken out, or it would fail every later turn as well.
    """
    response = tail[0] if tail and isinstance(tail[0], ModelResponse) else None
    requests = [message for message in tail if isinstance(message, ModelRequest)]
    if response is not None:
        answered = {getattr(part, "tool_call_id", None) for request in requests for part in request.parts}
        returned = {entry.id: entry.message for entry in step if isinstance(entry, Returned)}
        started = {entry.id for entry in step if isinstance(entry, Started)}
        results: list[ModelRequestPart] = []
        for call in response.tool_calls:
            if (call_id := call.tool_call_id) in answered:
                continue
            if call_id in returned:
                results.append(load([returned[call_id]])[0].parts[0])  # type: ignore[arg-type]
            else:
                note = "The run ended during this call, so its outcome is unknown."
                note = note if call_id in started else "The run ended before this call, so it did not run."
                results.append(ToolReturnPart(call.tool_name, note, call_id, outcome="interrupted"))
        if results:
            requests.insert(0, ModelRequest(results))
    if refused:
        prompts = [part for each in requests for part in each.parts if isinstance(part, UserPromptPart)]
        # A short text is spared once. If the next turn is refused too, it is the likely cause.
        spared = prompts[-1] if prompts and refused != "too-long" else None
        requests = [
            replace(each, parts=[_harmless(part, spared) for part in each.parts]) for each in requests
        ]
    return [response, *requests] if response else [*requests]


def _harmless(part: ModelRequestPart, spared: UserPromptPart | None) -> ModelRequestPart:
    def kept(item: object) -> str:
        return item if part is spared and isinstance(item, str) and len(item) <= _SHORT_TEXT else _REMOVED

    if isinstance(part, ToolReturnPart) and part.outcome == "success":
        return ToolReturnPart(part.tool_name, f"The tool ran. {_REMOVED}", part.tool_call_id)
    if isinstance(part, UserPromptPart):
        content = part.content
        return replace(part, content=kept(content) if isinstance(content, str) else list(map(kept, content)))
    return part
