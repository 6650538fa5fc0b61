"""The gates of a durable run. They record each step, hand back what was recorded, and pause to ask."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from pydantic_ai import (
    ApprovalRequired,
    CallToolsNode,
    ModelMessage,
    ModelRequest,
    ModelRequestNode,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    ToolsetTool,
)
from pydantic_ai.exceptions import SkipToolExecution, ToolFailed
from pydantic_ai.output import OutputContext

from edrid import audit
from edrid.agents import HostedAgent
from edrid.agents.calls import Call, show_edits
from edrid.agents.gates import Gates, nestable, tools_of
from edrid.agents.questions import Decision, Question
from edrid.errors import EdridError
from edrid.runs.entries import (
    Asked,
    Called,
    Deferred,
    Entry,
    Reset,
    Responded,
    Returned,
    Started,
    current_step,
)
from edrid.runs.narrator import Narrator
from edrid.runs.recorder import Recorder
from edrid.runs.results import FOR_THE_MODEL, replay, returned
from edrid.runs.store import Row
from edrid.tools import exact_json


class Interrupted(audit.Deferred):
    """Ends an execution so that a later one goes on: after `questions` are answered, or after a restart."""


@dataclass
class ToolCallSite:
    """The call that the current code runs in, which is the parent of any run that it starts."""

    run: Row
    identity: str
    started: Counter[str] = field(default_factory=Counter)


current_call: ContextVar[ToolCallSite | None] = ContextVar("edrid.call", default=None)


class Journal(Gates):
    def __init__(
        self, agent: HostedAgent, recorder: Recorder, narrator: Narrator, winding_down: asyncio.Event
    ) -> None:
        super().__init__(agent, recorder.row["id"])
        self.step = 0
        self.messages: list[ModelMessage] | None = None
        """The run's own list, once it has one."""
        self.questions: list[Question] = []
        self.failures: dict[BaseException, str] = {}
        """Which tool raised what."""
        self.in_request = False
        self._recorder = recorder
        self._narrator = narrator
        self._winding_down = winding_down
        self._parts: dict[str, ToolCallPart] = {}
        self._shown: set[str] = set()
        self._returned: dict[str, Returned] = {}
        self._resuming: Responded | None = None
        self._running: set[asyncio.Future[None]] = set()
        """Each is done when its call is."""

    def restore(self, entries: list[Entry], decisions: dict[str, tuple[str, Decision]]) -> None:
        """Pick up the step that an earlier execution left."""
        self.step, step = current_step(entries)
        for entry in step:
            match entry:
                case Responded():
                    self._resuming = entry
                case Called():
                    self._shown.add(entry.id)
                case Started():
                    self._known(entry.id).start(entry.args)
                case Deferred():
                    self._known(entry.id).defer()
                case Returned():
                    self._returned[entry.id] = entry
                case Asked() if entry.approval.id in decisions:
                    call_id, decision = decisions[entry.approval.id]
                    self._known(call_id).note(entry.approval.kind, decision)
        if self.step:
            show_edits(self._recorder.history.messages, self.calls)

    def _known(self, call_id: str) -> Call:
        return self.calls.setdefault(call_id, Call(call_id))

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if not isinstance(node, ModelRequestNode | CallToolsNode):
            return node
        self.messages = ctx.messages
        if self._resuming is not None:
            node = self._resume(ctx, self._resuming)
        elif isinstance(node, CallToolsNode):
            self._note_response(ctx, node.model_response)
        else:
            self._note_request(ctx, node.request)
        self.in_request = isinstance(node, ModelRequestNode)
        return node

    def _resume(self, ctx: RunContext[Any], step: Responded) -> CallToolsNode[Any, Any]:
        self._resuming = None
        response = ctx.messages[-1]
        assert isinstance(response, ModelResponse)
        for name in set(step.tools.values()) - tools_of(ctx).keys():
            message = f"The run was in a call of the tool {name!r}, which this deployment no longer has."
            raise EdridError(message, kind="tool-removed")
        self._parts = {part.tool_call_id: part for part in response.tool_calls}
        self._recorder.checkpoint(ctx.messages, ctx.usage)
        return CallToolsNode(response)  # after a text, the library would ask the model again

    def _note_request(self, ctx: RunContext[Any], request: ModelRequest) -> None:
        if not ctx.messages:
            self._recorder.history.note_own_prompts(request.parts)
        self._note_results(request)
        if any(part.part_kind == "retry-feedback" for part in request.parts):
            self._recorder.add(Reset())
        self._recorder.save()

    def _note_results(self, request: ModelRequest) -> None:
        """Record the results that no tool gave: denials, and refusals of arguments."""
        unanswered = self._shown - self._returned.keys()
        for part in request.parts:
            if isinstance(part, ToolReturnPart) and part.tool_call_id in unanswered:
                self._recorder.add(returned(self._parts[part.tool_call_id], part))

    def _note_response(self, ctx: RunContext[Any], response: ModelResponse) -> None:
        tools = tools_of(ctx)
        self.step += 1
        self._returned, self._shown = {}, set()
        self._parts = {part.tool_call_id: part for part in response.tool_calls}
        self._recorder.checkpoint(ctx.messages, ctx.usage)
        self._narrator.note(response)  # first, as its entry takes the place of the draft
        self._recorder.add(
            Responded({id: p.tool_name for id, p in self._parts.items() if p.tool_name in tools})
        )
        for part in response.tool_calls:
            tool = tools.get(part.tool_name)
            if part.ui_visibility == "private" or (tool and tool.tool_def.kind == "output"):
                continue
            self._shown.add(part.tool_call_id)
            self._recorder.add(Called(part.tool_call_id, part.tool_name, _shown_args(part)))

    async def ask(self, questions: list[Question]) -> list[Decision]:
        self.questions += questions
        await self._interrupt()

    async def _interrupt(self) -> NoReturn:
        """Let the step's other calls finish first, as raising would cancel them and leave them in doubt."""
        await asyncio.sleep(0)
        while self._running:
            await asyncio.wait(self._running)
        raise Interrupted

    @nestable
    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, **rest: Any
    ) -> dict[str, Any]:
        if call.tool_call_id in self._returned:
            return {}  # a validator could refuse it now, because it has taken effect
        return await super().wrap_tool_validate(ctx, call=call, **rest)

    def is_decided(self, tool: ToolsetTool[Any], part: ToolCallPart, call: Call) -> bool:
        return (call.decision is not None and call.id in self._returned) or super().is_decided(
            tool, part, call
        )

    @nestable
    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, **rest: Any
    ) -> Any:
        if saved := self._returned.get(call.tool_call_id):
            audit.annotate(replayed=True)
            result = replay(saved)
            ctx.usage.tool_calls += 1
            return result
        try:
            result = await super().wrap_tool_execute(ctx, call=call, tool_def=tool_def, **rest)
        except (*FOR_THE_MODEL, SkipToolExecution) as error:
            self._note_result(ctx, call, error.result if isinstance(error, SkipToolExecution) else error)
            raise
        except Exception as error:
            self.failures[error] = call.tool_name
            raise
        self._note_result(ctx, call, result)
        return result

    def _note_result(self, ctx: RunContext[Any], call: ToolCallPart, outcome: Any) -> None:
        self._returned[call.tool_call_id] = entry = returned(call, outcome)
        self._recorder.add(entry)
        self._recorder.spend(ctx.usage)
        self._recorder.save()

    async def attempt(
        self, ctx: RunContext[Any], call: Call, idempotent: bool, execute: Callable[[], Awaitable[Any]]
    ) -> Any:
        if self._winding_down.is_set() and not idempotent:
            await self._interrupt()
        position = list(self._parts).index(call.id) if call.id in self._parts else call.id
        token = current_call.set(ToolCallSite(self._recorder.row, f"{self.run_id}/{self.step}/{position}"))
        self._running.add(ended := asyncio.get_running_loop().create_future())
        try:
            self._recorder.add(Started(call.id, call.args))
            await self._recorder.secured()
            return await execute()
        except ApprovalRequired:
            self._recorder.add(Deferred(call.id))
            raise
        finally:
            current_call.reset(token)
            self._running.remove(ended)
            ended.set_result(None)

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        """An output function can have effects, so it counts as a tool."""
        self.hold_output(ctx, output_context)
        if not output_context.has_function or ctx.partial_output:
            return await handler(output)
        part, name = output_context.tool_call, output_context.function_name or "output"
        call = self.call(ctx, part.tool_call_id if part else "output")
        idempotent = self.is_idempotent(ToolDefinition(name=name))
        if call.in_doubt and not idempotent:
            try:
                await self.resolve_doubt(ctx, call, Question(call.id, name, call.args or {}, {}, "recovery"))
            except ToolFailed as unknown:
                raise ModelRetry(unknown.message) from None
        call.start(exact_json({"output": output}))
        try:
            return await self.attempt(ctx, call, idempotent, partial(handler, output))
        except FOR_THE_MODEL:
            self._recorder.add(Deferred(call.id))
            raise


def _shown_args(part: ToolCallPart) -> Any:
    if part.ui_visibility == "redacted":
        return None
    try:
        return part.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return part.args
