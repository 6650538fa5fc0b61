"""The capability that reports one run to the audit stream.

Every hook wraps what it observes, so a start and its terminal are paired by a local variable. Results and
exceptions pass through as they are.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDefinition

from edrid.agents.lifecycle_attempts import ModelAttempts, report_usage
from edrid.agents.lifecycle_messages import MessageProjection
from edrid.agents.lifecycle_outcomes import deferred_by, run_outcome, timed_out_by
from edrid.audit import USAGE_FIELDS, Action, ActionEmitter, contained, current_action
from edrid.audit import AgentActionNamespace as Namespace
from edrid.audit import AgentActionOperation as Operation
from edrid.audit import AgentActionOutcome as Outcome
from edrid.router import Event, Response

ResponseT = TypeVar("ResponseT", bound=Response)

_OUTERMOST = CapabilityOrdering(position="outermost")
_CALL_ID = re.compile(r"[\w.:|-]{1,128}", re.ASCII)


class UnknownTool(Exception):
    """A call to a tool that the agent does not have. Its name is the model's text, so is left out."""


def audit_hooks(
    emitter: ActionEmitter, *, edri_event_id: UUID | None = None, metadata: Mapping[str, Any] | None = None
) -> AbstractCapability[Any]:
    """The capability for one run: `agent.run(..., capabilities=[audit_hooks(emitter)])`.

    `metadata` goes on the root action in every mode, so it must hold only ids and names.
    """
    metadata = dict(metadata or {})
    if metadata.get("caused_by") is None and (cause := causing_action_id()) is not None:
        metadata["caused_by"] = cause
    return _Audit(emitter, edri_event_id, metadata)


def causing_action_id() -> UUID | None:
    """The cause of a run that starts here: the tool that is executing, or else the current action."""
    innermost = action = current_action.get()
    while action is not None:
        if action.namespace == Namespace.TOOL:
            return action.action_id
        action = action.parent
    return None if innermost is None else innermost.action_id


async def observe_dispatch(event: Event[Any], send: Callable[[], Awaitable[ResponseT]]) -> ResponseT:
    """Await `send()`, as an `edri.dispatch` under the current action if there is one."""
    if (parent := current_action.get()) is None:
        return await send()
    with parent.child(
        Namespace.EDRI,
        Operation.DISPATCH,
        name=type(event).__name__,
        request=event,
        metadata={"event_id": event._id},
    ) as action:
        action.response = response = await send()
        return response


class _Audit(AbstractCapability[Any]):
    _root: Action
    _attempts: ModelAttempts | None = None

    def __init__(self, emitter: ActionEmitter, edri_event_id: UUID | None, metadata: dict[str, Any]) -> None:
        self._emitter = emitter
        self._edri_event_id = edri_event_id
        self._metadata = metadata
        self._projection = MessageProjection(emitter.policy)

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        self._root = root = self._emitter.root(
            Namespace.AGENT,
            Operation.RUN,
            run_id=ctx.run_id,
            conversation_id=ctx.conversation_id,
            edri_event_id=self._edri_event_id,
            classify=run_outcome(ctx.deadline),
            project=self._projection,
            request=ctx.prompt,
            metadata=self._metadata,
        )
        root.model = root.model or ctx.model.model_name
        root.provider = root.provider or ctx.model.system
        # A resumed or delegated run starts with usage that earlier actions have reported.
        earlier = _usage_since(ctx.usage, _NO_USAGE) if ctx.usage.requests else None
        with root:
            try:
                result = await handler()
            finally:
                report_usage(root, ctx.usage if earlier is None else _usage_since(ctx.usage, earlier))
            root.response = result.output
            if type(result.output) is DeferredToolRequests:
                root.finish(outcome=Outcome.DEFERRED)
            return result

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        action = self._root.child(Namespace.MODEL, Operation.REQUEST, metadata={"step": ctx.run_step})
        self._attempts = attempts = ModelAttempts(action, request_context, ctx.model)
        try:
            response = await handler(request_context)
        except BaseException as error:
            attempts.failed(error)
            raise
        finally:
            self._attempts = None
            del attempts.request  # whose model leads back to it
        attempts.answered(response)
        self._report_unknown_tools(ctx, response)
        return response

    def get_wrapper_model(self, model: Model) -> Model | None:
        # This comes once for each attempt, after every hook has had its say on the messages.
        if (attempts := self._attempts) is None:
            return None
        request = attempts.request
        self._projection.newest = request.messages[-1] if request.messages else None
        self._projection.output_tools = [tool.name for tool in request.model_request_parameters.output_tools]
        return attempts.begin(model)

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        handler: Callable[[str | dict[str, Any]], Awaitable[dict[str, Any]]],
    ) -> dict[str, Any]:
        with self._tool_action(Operation.VALIDATE, ctx, tool_def.name, call, args) as action:
            try:
                validated = await handler(args)
            except exceptions.SkipToolValidation:
                action.finish()
                raise
            except Exception as error:
                if deferred_by(error):
                    action.finish(outcome=Outcome.DEFERRED)
                raise
            if tool_def.defer and not ctx.tool_call_approved:  # no other hook hears of such a call
                action.finish(outcome=Outcome.DEFERRED)
            return validated

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        with self._tool_action(Operation.EXECUTE, ctx, tool_def.name, call, args) as action:
            try:
                action.response = result = await handler(args)
            except exceptions.SkipToolExecution as skipped:
                action.response = skipped.result
                action.finish()
                raise
            except Exception as error:
                if timed_out_by(error):
                    action.finish(error, Outcome.TIMEOUT)
                raise
            return result

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        if not output_context.has_function or ctx.partial_output:
            return await handler(output)
        # No content here: the function's arguments are the model's response, and its result the run's output.
        name, call = output_context.function_name, output_context.tool_call
        with self._tool_action(Operation.EXECUTE, ctx, name, call, None) as action:
            action.metadata["output_function"] = True
            return await handler(output)

    def _tool_action(
        self, operation: str, ctx: RunContext[Any], name: str | None, call: ToolCallPart | None, args: Any
    ) -> Action:
        parent = current_action.get()  # a tool may call the run's other tools
        if parent is None or parent.root_action_id is not self._root.action_id:
            parent = self._root
        metadata: dict[str, Any] = {"step": ctx.run_step}
        if call is not None and _CALL_ID.fullmatch(str(call.tool_call_id)):
            metadata["tool_call_id"] = call.tool_call_id
        request = self._projection.arguments(args) if parent.policy.include_tool_arguments else None
        return parent.child(Namespace.TOOL, operation, name=name, request=request, metadata=metadata)

    @contained
    def _report_unknown_tools(self, ctx: RunContext[Any], response: ModelResponse) -> None:
        """Pydantic AI refuses these calls before any tool hook."""
        for call in response.tool_calls:
            if ctx.tool_manager is not None and ctx.tool_manager.get_tool_def(call.tool_name) is None:
                action = self._tool_action(Operation.VALIDATE, ctx, None, None, call.args)
                action.start()
                action.finish(UnknownTool())


_NO_USAGE = SimpleNamespace(**dict.fromkeys(USAGE_FIELDS, 0), cost=None)


def _usage_since(usage: Any, earlier: SimpleNamespace) -> SimpleNamespace:
    counters = {name: getattr(usage, name) - getattr(earlier, name) for name in USAGE_FIELDS}
    return SimpleNamespace(**counters, cost=usage.cost and usage.cost - (earlier.cost or 0))
