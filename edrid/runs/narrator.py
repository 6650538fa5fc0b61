"""A run's text: deltas as a draft while the model streams them, and then one journal entry."""

import asyncio
from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.messages import ModelResponseRejectedEvent

from edrid.runs.entries import Text
from edrid.runs.recorder import Recorder
from edrid.runs.watchers import Draft, Watchers

_BURST = 64
_GATHER_SECONDS = 0.01
"""After a burst, deltas that come faster than this go out together. Each costs every reader a write."""


class Narrator:
    def __init__(self, recorder: Recorder, watchers: Watchers) -> None:
        self.draft: Draft | None = None
        """Of the response in progress."""
        self._recorder = recorder
        self._watchers = watchers
        self._run_id: str = recorder.row["id"]
        self._deltas = 0
        self._unsent: list[str] = []

    async def follow(self, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        """The `event_stream_handler` of a streamed run."""
        async for event in events:
            match event:
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if text:
                    await self._write(text)
                case PartStartEvent(part=TextPart(content=text)) if text:
                    await self._write(text)
                case ModelResponseRejectedEvent():
                    self.draft = None

    async def _write(self, text: str) -> None:
        if self.draft is None:
            await self._recorder.saved()  # the draft's place in the stream is after all of that
            self.draft = self._watchers.drafts[self._run_id] = Draft(self._recorder.position)
            self._deltas, self._unsent = 0, []
        self._deltas += 1
        self._unsent.append(text)
        if self._deltas <= _BURST:
            self._send(self.draft)
        elif len(self._unsent) == 1:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send, self.draft)

    def _send(self, draft: Draft) -> None:
        if draft is self.draft:  # or else its journal entry has the whole text
            self._watchers.write(self._run_id, draft, "".join(self._unsent))
            self._unsent = []

    def note(self, response: ModelResponse) -> None:
        draft, self.draft = self.draft, None
        if text := "".join(part.content for part in response.parts if isinstance(part, TextPart)):
            self._recorder.add(Text(text, draft.token if draft and text.startswith(draft.read()) else None))
