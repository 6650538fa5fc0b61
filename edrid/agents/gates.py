"""The capability that stands between a model's tool call and the tool.

Every kind of gate ends in Pydantic AI's `ApprovalRequired`, and so in `handle_deferred_tool_calls`. The
library's own "approved" flag opens nothing: a gated call runs only on a `Decision` held here.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolsetTool,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.output import OutputContext
from pydantic_core import to_json

from edrid.agents.arguments import comes_to, exact, spelling, to_show
from edrid.agents.calls import Call, check_ids, show_edits
from edrid.agents.equipment import matches, unmatched
from edrid.agents.mcp import CallInDoubt
from edrid.agents.questions import AskApproval, Decision, Question
from edrid.audit import next_attempt, record
from edrid.config import mistake, suggest
from edrid.errors import Exited, UsageError
from edrid.router import clocks_stopped
from edrid.tools import ApprovalDecision, ToolArgsInvalid, on_retry
from edrid.tools.pydantic_ai import approved_call, spec_of

if TYPE_CHECKING:
    from edrid.agents.hosted_agent import HostedAgent

RawArgs = str | dict[str, Any]
Hook = TypeVar("Hook", bound=Callable[..., Awaitable[Any]])

OUTCOME_UNKNOWN = "This call was interrupted, so its outcome is unknown: it may or may not have taken effect."
_IDEMPOTENT_TRIES = 3


_inside_a_tool: ContextVar[tuple["Gates", "Gates"] | None] = ContextVar("edrid.gates", default=None)
"""The run's gates, and those for the calls that the executing tool makes through the run's tool manager."""


def nestable(hook: Hook) -> Hook:
    """A call that a tool makes is part of that tool's own: it is gated in memory, and never journalled."""

    @wraps(hook)
    async def routed(self: "Gates", ctx: RunContext[Any], **arguments: Any) -> Any:
        if (inside := _inside_a_tool.get()) and inside[0] is self:
            return await getattr(inside[1], hook.__name__)(ctx, **arguments)
        return await hook(self, ctx, **arguments)

    return cast(Hook, routed)


class Gates(AbstractCapability[Any]):
    """One run's gates. Here a question holds up the run; a durable run overrides `ask` and `attempt`."""

    def __init__(self, agent: "HostedAgent", run_id: str, of_the_run: "Gates | None" = None) -> None:
        self.hosted = agent
        self._of_the_run = of_the_run
        self.run_id = run_id
        self.calls: dict[str, Call] = {}
        self._step: tuple[int, bool] | None = None
        self._validation_context: Any = None
        self._unchecked = agent.unconfirmed

    async def ask(self, questions: list[Question]) -> list[Decision]:
        event = AskApproval(self.run_id, self.hosted.name, questions, self.hosted.config.approval_timeout)
        with clocks_stopped():
            return (await self.hosted.host.router.request(event, timeout=None)).decisions

    async def attempt(
        self, ctx: RunContext[Any], call: Call, idempotent: bool, execute: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Run the tool once."""
        return await execute()

    def call(self, ctx: RunContext[Any], call_id: str) -> Call:
        self._check_names(ctx)
        response = ctx.messages[-1]
        is_new = response.run_id == ctx.run_id  # or else it is resumed, and `calls` were restored for it
        step = ctx.run_step, is_new
        if step != self._step and (is_new or self._step):  # ids are unique only within a step
            check_ids(response)
            self.calls = {}
        self._step = step
        self._validation_context = ctx.validation_context
        return self.calls.setdefault(call_id, Call(call_id))

    @nestable
    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: RawArgs,
        handler: Callable[[RawArgs], Awaitable[dict[str, Any]]],
    ) -> dict[str, Any]:
        state = self.call(ctx, call.tool_call_id)
        state.validated = None
        validated = await handler(args)
        if state.args is not None:
            tool, raw = tools_of(ctx)[call.tool_name], call.args_as_dict()
            if not comes_to(tool, validated, raw, state.args):
                spelled = spelling(tool, raw, state.args, ctx.validation_context)
                validated = validated if spelled is None else await handler(to_json(spelled).decode())
        state.validated = validated
        return validated

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        if output_context.has_function:
            self._check_names(ctx)
        self.hold_output(ctx, output_context)
        return await handler(output)

    def hold_output(self, ctx: RunContext[Any], output: OutputContext) -> None:
        """Beside an accepted output, Pydantic AI would skip a gated call, and the run would claim success."""
        if output.tool_call is None or ctx.partial_output or not isinstance(ctx.messages[-1], ModelResponse):
            return
        for part in ctx.messages[-1].tool_calls:
            if (tool := tools_of(ctx).get(part.tool_name)) and tool.tool_def.kind != "output":
                call, spec = self.call(ctx, part.tool_call_id), spec_of(tool)
                has_gate = (
                    tool.tool_def.kind == "unapproved" or self._is_confirmed(tool) or (spec and spec.confirm)
                )
                if has_gate or call.asked or call.decision:
                    raise ModelRetry("Give the final result on its own, once your other calls have returned.")

    @nestable
    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        tools = tools_of(ctx)
        waiting = [(part, self.call(ctx, part.tool_call_id)) for part in requests.approvals]
        questions = [
            _question(tool, part, "confirm", await to_show(tool, part, call.validated, ctx))
            for part, call in waiting
            if not self.is_decided(tool := tools[part.tool_name], part, call)
        ]
        await self._ask_and_note(ctx, questions)
        results = DeferredToolResults()
        for part, call in waiting:
            decision = cast(Decision, call.decision)
            _audit(decision, part.tool_name, "confirm")
            results.approvals[call.id] = (
                ToolApproved(override_args=decision.edited_args) if decision.approved else _denial(decision)
            )
        return results if waiting else None

    def is_decided(self, tool: ToolsetTool[Any], part: ToolCallPart, call: Call) -> bool:
        """A yes counts only while the call still validates to what was approved."""
        if (decision := call.decision) is None or not decision.approved:
            return decision is not None
        raw = part.args_as_dict() if decision.edited_args is None else decision.edited_args
        if call.validated is not None:
            return comes_to(tool, call.validated, raw, decision.args)
        return spelling(tool, raw, decision.args, self._validation_context) is not None

    @nestable
    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        tool = tools_of(ctx)[call.tool_name]
        state = self.call(ctx, call.tool_call_id)
        decision = state.decision
        gated = ctx.tool_call_approved or decision or self._is_confirmed(tool)
        try:
            running = exact(tool, args, call.args_as_dict())
        except ToolArgsInvalid as error:
            raise ModelRetry(error.message) from error
        if spec_of(tool):  # it validates again, and must come to the same defaults
            args = spelling(tool, args, running) or args
        if gated and not (ctx.tool_call_approved and decision and decision.approved):
            raise ApprovalRequired
        if state.args is not None and state.args != running:
            raise ToolFailed(
                OUTCOME_UNKNOWN if state.in_doubt else "The arguments changed, so it did not run."
            )

        idempotent = self.is_idempotent(tool_def)
        tries = 0
        while True:
            if state.in_doubt and not (idempotent and tries < _IDEMPOTENT_TRIES):
                await self.resolve_doubt(ctx, state, _question(tool, call, "recovery", running))
            state.start(running)
            tries += 1
            try:
                execute = partial(self._execute, ctx, call, decision, partial(handler, args))
                result = await self.attempt(ctx, state, idempotent, execute)
            except CallInDoubt as error:
                next_attempt(error)
            except ApprovalRequired as error:
                if decision is not None:
                    raise UsageError(
                        f"{call.tool_name!r} asked again after a yes. Check ctx.tool_call_approved."
                    ) from error
                state.defer()
                state.asked = True
                raise
            else:
                if self._of_the_run:  # nested calls may repeat an id
                    del self.calls[state.id]
                return result

    def _is_confirmed(self, tool: ToolsetTool[Any]) -> bool:
        """By either name, if a `prepare` or a capability renamed it. Its validator stays the same."""
        patterns = self.hosted.config.confirm
        return bool(patterns) and (
            matches(tool.tool_def.name, patterns)
            or any(
                known.function_schema.validator is tool.args_validator and matches(name, patterns)
                for name, known in self.hosted.tools.items()
            )
        )

    def is_idempotent(self, tool_def: ToolDefinition | None) -> bool:
        return tool_def is not None and (
            (tool_def.metadata or {}).get("idempotent") is True
            or matches(tool_def.name, self.hosted.config.idempotent)
        )

    async def resolve_doubt(self, ctx: RunContext[Any], call: Call, question: Question) -> None:
        """Return if a person says that the call may run again, and otherwise tell the model."""
        if call.recovery is None and self.hosted.config.recovery == "ask":
            await self._ask_and_note(ctx, [question])
        if call.recovery is not None:
            _audit(call.recovery, question.tool, "recovery")
        if call.recovery is None or not call.recovery.approved:
            reason = call.recovery and call.recovery.reason
            raise ToolFailed(f"{OUTCOME_UNKNOWN} {reason or ''}".strip())

    async def _execute(
        self,
        ctx: RunContext[Any],
        part: ToolCallPart,
        decision: Decision | None,
        execute: Callable[[], Awaitable[Any]],
    ) -> Any:
        on_retry.set(next_attempt)  # each call has a task, and so a context, of its own
        of_the_run = self._of_the_run or self
        outer = _inside_a_tool.set((of_the_run, Gates(self.hosted, self.run_id, of_the_run)))
        try:
            if decision is None:
                return await execute()
            token = ApprovalDecision(approved=True, reason=decision.reason, decided_by=decision.decided_by)
            with approved_call(part.tool_call_id, part.tool_name, token, run_id=ctx.run_id):
                return await execute()
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited from error
        finally:
            _inside_a_tool.reset(outer)

    async def _ask_and_note(self, ctx: RunContext[Any], questions: list[Question]) -> None:
        for question, decision in zip(questions, await self.ask(questions) if questions else (), strict=True):
            self.calls[question.call_id].note(question.kind, decision)
        show_edits(ctx.messages, self.calls)

    def _check_names(self, ctx: RunContext[Any]) -> None:
        """A mistyped name must not leave the tool that it meant open."""
        if not self._unchecked:
            return
        tools = [name for name, tool in tools_of(ctx).items() if tool.tool_def.kind != "output"]
        for pattern in unmatched(self._unchecked, tools):
            key = f"agents.{self.hosted.name}.confirm"
            raise mistake(key, f"{pattern!r} matches no tool, so none was run. {suggest(pattern, tools)}")
        self._unchecked = []


def tools_of(ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    return (ctx.tool_manager.tools if ctx.tool_manager else None) or {}


def _question(tool: ToolsetTool[Any], part: ToolCallPart, kind: Any, args: dict[str, Any]) -> Question:
    return Question(part.tool_call_id, part.tool_name, args, tool.tool_def.parameters_json_schema, kind)


def _denial(decision: Decision) -> ToolDenied:
    why = "Nobody approved it in time." if decision.status == "expired" else decision.reason
    return ToolDenied(f"The tool call was denied. {why or ''}".strip())


def _audit(decision: Decision, tool: str, kind: str) -> None:
    metadata = {
        "approval_id": decision.approval_id,
        "kind": kind,
        "status": decision.status,
        "decided_by": decision.decided_by,
        "decided_at": decision.decided_at,
        "edited": decision.edited_args is not None,
    }
    record("tool", "approval", name=tool, metadata=metadata)
