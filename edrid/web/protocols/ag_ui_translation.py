"""AG-UI's input as Pydantic AI's parts, and a run's happenings as AG-UI's events."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any
from uuid import uuid4

from ag_ui import core
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from pydantic_ai import SystemPromptPart, UserError
from pydantic_ai.ui.ag_ui import AGUIAdapter

from edrid.encoding import encode, explain
from edrid.errors import BadRequest, Invalid
from edrid.web.protocols.history import no_user_message
from edrid.web.protocols.visit import Visit

_SPOKEN = ("system", "developer", "user", "assistant", "tool")


def decode(body: dict[str, Any]) -> tuple[core.RunAgentInput, list[Any]]:
    """The input, and the parts of its messages after one that gives its `context`."""
    try:
        run_input = AGUIAdapter.build_run_input(encode(body))
    except ValidationError as error:
        raise Invalid(f"{explain(error)[:500]}.") from None
    # `encrypted_value` is the adapter's own record of a message, which it would believe.
    spoken = [m.model_copy(update={"encrypted_value": None}) for m in run_input.messages if m.role in _SPOKEN]
    if not spoken or spoken[-1].role != "user" or not spoken[-1].content:
        raise no_user_message()
    try:
        messages = AGUIAdapter.load_messages(spoken)
    except (ValueError, UserError):
        raise BadRequest(
            "The messages cannot be read. Put each tool result after its call, and files in base64.",
            kind="invalid-history",
        ) from None
    context = "\n\n".join(f"{each.description}:\n{each.value}" for each in run_input.context or ())
    return run_input, [SystemPromptPart(context), *(part for message in messages for part in message.parts)]


class Events:
    def __init__(self, run_input: core.RunAgentInput, visit: Visit) -> None:
        self._ids: dict[str, Any] = {"thread_id": run_input.thread_id, "run_id": run_input.run_id}
        self._visit = visit
        self._messages = list(run_input.messages)
        """What the client has, apart from the text in progress."""
        self._step: core.AssistantMessage | None = None
        self._text: list[str] = []

    async def encoded(self) -> AsyncGenerator[bytes, None]:
        encoder = EventEncoder()
        yield encoder.encode(core.RunStartedEvent(**self._ids)).encode()
        async with aclosing(self._visit.follow()) as happenings:
            async for name, data in happenings:
                if chunk := "".join(map(encoder.encode, self._translate(name, data))):
                    yield chunk.encode()
        yield "".join(map(encoder.encode, self._finish())).encode()

    def _translate(self, name: str, data: Any) -> Iterator[core.BaseEvent]:
        if name == "text":
            if not self._text:
                self._step = None
                yield core.TextMessageStartEvent(message_id=self._begun().id, role="assistant")
            self._text.append(data)
            yield core.TextMessageContentEvent(message_id=self._begun().id, delta=data)
        elif name == "reset":
            yield from self._end_text()
            self._messages.pop()
            self._step = None
            yield core.MessagesSnapshotEvent(messages=self._messages)
        elif name == "tool_call":
            yield from self._end_text()
            step, call_id, arguments = self._begun(), data["id"], _as_text(data["args"])
            function = core.FunctionCall(name=data["name"], arguments=arguments)
            step.tool_calls = [*(step.tool_calls or ()), core.ToolCall(id=call_id, function=function)]
            yield core.ToolCallStartEvent(
                tool_call_id=call_id, tool_call_name=function.name, parent_message_id=step.id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call_id, delta=arguments)
            yield core.ToolCallEndEvent(tool_call_id=call_id)
        elif name == "tool_result":
            yield from self._end_text()
            result = core.ToolMessage(
                id=str(uuid4()), tool_call_id=data["id"], content=_as_text(data["result"])
            )
            self._messages.append(result)
            self._step = None
            yield core.ToolCallResultEvent(
                message_id=result.id, tool_call_id=result.tool_call_id, content=result.content, role="tool"
            )

    def _begun(self) -> core.AssistantMessage:
        if self._step is None:
            self._step = core.AssistantMessage(id=str(uuid4()))
            self._messages.append(self._step)
        return self._step

    def _end_text(self) -> Iterator[core.BaseEvent]:
        if self._text:
            step = self._begun()
            step.content, self._text = "".join(self._text), []
            yield core.TextMessageEndEvent(message_id=step.id)

    def _finish(self) -> Iterator[core.BaseEvent]:
        yield from self._end_text()
        run = self._visit.run
        if failure := self._visit.failure:
            yield core.RunErrorEvent(message=failure.message, code=failure.kind)
        else:
            usage = core.TokenUsage(
                input_tokens=run.usage.input_tokens, output_tokens=run.usage.output_tokens
            )
            about = {"edrid": {"run_id": run.id, "status": run.status}}
            yield core.RunFinishedEvent(**self._ids, result=run.output, usage=[usage], metadata=about)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()
