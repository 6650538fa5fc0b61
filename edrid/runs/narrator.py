"""A run's text: deltas as a draft while the model streams them, and then one journal entry."""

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


class Narrator:
    def __init__(self, recorder: Recorder, watchers: Watchers) -> None:
        self.draft: Draft | None = None
        """Of the response in progress."""
        self._recorder = recorder
        self._watchers = watchers
        self._run_id: str = recorder.row["id"]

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
        self._watchers.write(self._run_id, self.draft, text)

    def note(self, response: ModelResponse) -> None:
        draft, self.draft = self.draft, None
        if text := "".join(part.content for part in response.parts if isinstance(part, TextPart)):
            self._recorder.add(Text(text, draft.token if draft and text.startswith(draft.read()) else None))
