"""Registry tools on a Pydantic AI agent.

An application needs `pydantic_ai_tools` and `resolve_deferred`. A host that keeps approvals itself, as the
daemon does, needs `spec_of`, `arguments_to_approve` and `approved_call`.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from edrid.tools.approval import ApprovalPort, DeferredApproval, ask, denial, needs_approval, require_port
from edrid.tools.calls import ApprovalDecision, ApprovalRequest, ToolCall, ToolContext
from edrid.tools.errors import (
    ApprovalDenied,
    ExecutorError,
    GuardrailBlocked,
    RunLimitExceeded,
    ToolArgsInvalid,
    ToolError,
    ToolUsageError,
)
from edrid.tools.executor import Executor
from edrid.tools.handover import approved_call, take_decision
from edrid.tools.registry import Registry
from edrid.tools.spec import ToolSpec
from edrid.tools.tokens import Pause, Tokens

__all__ = [
    "INTEGRATION",
    "approved_call",
    "arguments_to_approve",
    "pydantic_ai_tool",
    "pydantic_ai_tools",
    "resolve_deferred",
    "spec_of",
]


class Integration:
    name = "pydantic_ai"

    def bind_context(self, run_context: RunContext[Any]) -> ToolContext:
        """The run's ids and deps. It never carries an approval."""
        return ToolContext(
            run_id=run_context.run_id or "",
            call_id=run_context.tool_call_id or "",
            thread_id=run_context.conversation_id,
            deps=run_context.deps,
        )


INTEGRATION = Integration()
_DEFAULT_EXECUTOR = Executor()
_TOKENS = Tokens()
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class _Bridge:
    """One spec as Pydantic AI calls it.

    It is also the tool's argument validator, which every wrapping toolset hands on, so `spec_of` finds it.
    As that it only asks for an object: the executor does the rest.
    """

    validate_json = _ANY_OBJECT.validate_json
    validate_python = _ANY_OBJECT.validate_python

    def __init__(self, spec: ToolSpec, executor: Executor) -> None:
        self.spec = spec
        self.executor = executor

    async def call(self, run: RunContext[Any], /, **sent: Any) -> Any:
        ctx = INTEGRATION.bind_context(run)
        args: Mapping[str, Any] = sent
        try:
            if run.tool_call_approved:
                args, ctx = self._resume(run, args, ctx)
            elif self.spec.confirm is not False:
                args = await self._gate(run, args, ctx)
            return await self.executor.run_spec(self.spec, args, ctx)
        except ToolArgsInvalid as error:
            raise ModelRetry(error.message) from error
        except (ToolError, ApprovalDenied, GuardrailBlocked, RunLimitExceeded) as error:
            return _for_model(error)

    async def _gate(
        self, run: RunContext[Any], sent: Mapping[str, Any], ctx: ToolContext
    ) -> Mapping[str, Any]:
        spec, executor = self.spec, self.executor
        if executor.limits is not None:
            executor.limits.check(ctx.run_id, spec.name)
        args = await executor.screen(spec, sent, ctx)
        if not await needs_approval(spec, ToolCall(spec.name, args), ctx):
            return args
        if (part := _current_part(run)) is not None:
            _TOKENS.remember(part, Pause(spec, ctx.call_id, deepcopy(sent), args))
        raise ApprovalRequired(metadata={"tool": spec.name})

    def _resume(
        self, run: RunContext[Any], args: Mapping[str, Any], ctx: ToolContext
    ) -> tuple[Mapping[str, Any], ToolContext]:
        part = _current_part(run)
        decision = take_decision(ctx, part.tool_name if part else run.tool_name)
        if decision is None and (token := _TOKENS.take(part, self.spec, ctx.call_id, args)):
            decision, args = token.decision, token.arguments(args)
        if decision is not None and decision.edited_args is not None:
            decision = replace(decision, edited_args=args)  # Pydantic AI has applied the edit
        return args, replace(ctx, approval=decision)


def _current_part(run: RunContext[Any]) -> ToolCallPart | None:
    # Ids may repeat from step to step, so only the latest response counts.
    response = next((each for each in reversed(run.messages) if isinstance(each, ModelResponse)), None)
    parts = (
        [part for part in response.tool_calls if part.tool_call_id == run.tool_call_id] if response else []
    )
    return parts[0] if len(parts) == 1 else None


def _for_model(error: ExecutorError) -> dict[str, Any]:
    return {"error": {"kind": error.kind, "message": error.message}}


def pydantic_ai_tool(spec: ToolSpec, *, executor: Executor | None = None) -> Tool[Any]:
    """A `Tool` that runs `spec` through `executor`. The default executor has no approval port."""
    if not isinstance(spec, ToolSpec):
        raise ToolUsageError("pydantic_ai_tool takes a ToolSpec. Decorate the function with @tool.")
    bridge = _Bridge(spec, executor or _DEFAULT_EXECUTOR)
    tool: Tool[Any] = Tool.from_schema(
        bridge.call,
        name=spec.name,
        description=spec.description or None,
        json_schema=deepcopy(spec.json_schema),
        takes_ctx=True,
        metadata={"idempotent": True} if spec.idempotent else None,
    )
    tool.function_schema.validator = bridge  # type: ignore[assignment]
    return tool


def pydantic_ai_tools(registry: Registry, *, executor: Executor | None = None) -> list[Tool[Any]]:
    """One `Tool` for each spec that targets `pydantic_ai`, or has no targets."""
    return [pydantic_ai_tool(spec, executor=executor) for spec in registry.for_target(INTEGRATION.name)]


async def resolve_deferred(
    requests: DeferredToolRequests, port: ApprovalPort, *, run_id: str = ""
) -> DeferredToolResults:
    """Ask `port` about each of `requests.approvals`, in order. `requests.calls` are left to the caller.

    Resume once, in this process, within a minute, with the paused run's own message objects.
    Raises `ApprovalPending`, having spent nothing, while a `DeferredApproval` lacks any of the decisions.
    """
    require_port(port)
    calls = [(part, _TOKENS.pause_of(part)) for part in requests.approvals]
    questions = [
        ApprovalRequest(
            tool=pause.spec.name if pause else part.tool_name,
            args=deepcopy(dict(pause.shown) if pause else part.args_as_dict()),
            call_id=part.tool_call_id,
            run_id=run_id,
            metadata={
                "integration": INTEGRATION.name,
                "native": requests.metadata.get(part.tool_call_id, {}),
            },
        )
        for part, pause in calls
    ]
    if isinstance(port, DeferredApproval):
        decisions = port.take(questions)
    else:
        decisions = [await ask(port, question) for question in questions]

    decided = [(part, pause, decision) for (part, pause), decision in zip(calls, decisions, strict=True)]
    _TOKENS.issue([(part, pause, decision) for part, pause, decision in decided if pause])
    return DeferredToolResults(
        approvals={part.tool_call_id: _result(part, decision) for part, _, decision in decided}
    )


def _result(part: ToolCallPart, decision: ApprovalDecision) -> ToolApproved | ToolDenied:
    if not decision.approved:
        return ToolDenied(json.dumps(_for_model(denial(part.tool_name, decision.reason)), ensure_ascii=False))
    return ToolApproved(override_args=None if decision.edited_args is None else dict(decision.edited_args))


def spec_of(tool: ToolsetTool[Any] | Tool[Any]) -> ToolSpec | None:
    """The spec behind a tool, or behind `ctx.tool_manager.tools[name]` through any wrapping toolsets."""
    validator: object = tool.function_schema.validator if isinstance(tool, Tool) else tool.args_validator
    return validator.spec if isinstance(validator, _Bridge) else None


async def arguments_to_approve(
    tool: ToolsetTool[Any], args: Mapping[str, Any], run_context: RunContext[Any]
) -> dict[str, Any]:
    """What to show an approver: a registry tool's `args` after validation and guardrails, another's as given.

    Raises `ToolArgsInvalid` or `GuardrailBlocked` for arguments that could not run.
    """
    if isinstance(bridge := tool.args_validator, _Bridge):
        args = await bridge.executor.screen(bridge.spec, args, INTEGRATION.bind_context(run_context))
    return dict(args)
