"""The steps of a call, in order."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from edrid.tools.approval import ApprovalPort, as_decision, ask, denial, needs_approval, require_port
from edrid.tools.arguments import digest
from edrid.tools.attempts import run_attempts
from edrid.tools.calls import ApprovalDecision, ApprovalRequest, ToolCall, ToolContext
from edrid.tools.errors import GuardrailBlocked, ToolArgsInvalid, ToolUsageError
from edrid.tools.guardrails import Before, Guardrail, as_guardrails, consult
from edrid.tools.limits import RunLimits
from edrid.tools.spec import ToolSpec

_NO_CONTEXT = ToolContext()


class Screened(dict[str, Any]):
    """Arguments that passed validation and guardrails, and that a second pass could make different."""

    __slots__ = ("origin",)

    def __init__(self, args: Mapping[str, Any], origin: tuple["Executor", ToolSpec]) -> None:
        super().__init__(args)
        self.origin = origin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Screened":
        return Screened(deepcopy(dict(self), memo), self.origin)


class Executor:
    """Runs tools under their policy. Its `guardrails` go around each tool's own."""

    def __init__(
        self,
        approval: ApprovalPort | None = None,
        limits: RunLimits | None = None,
        guardrails: Iterable[Guardrail | Before] = (),
    ) -> None:
        if approval is not None:
            require_port(approval)
        if not isinstance(limits, RunLimits | None):
            raise ToolUsageError("limits takes a RunLimits, such as RunLimits(max_calls=20).")
        self.approval = approval
        self.limits = limits
        self.guardrails = as_guardrails(guardrails)

    async def run_spec(self, spec: ToolSpec, args: Mapping[str, Any], ctx: ToolContext = _NO_CONTEXT) -> Any:
        """Run limits, validation, argument guardrails, approval, the function, result guardrails."""
        if self.limits is not None:
            self.limits.count(ctx.run_id, spec.name)
        decision = None
        if ctx.approval is not None and not ctx.approval_spent:
            decision = _granted(spec, as_decision(ctx.approval))
            ctx = replace(ctx, approval_spent=True)
            approved = args if decision.edited_args is None else decision.edited_args
            tool_call = await self._recheck(spec, approved, ctx)
        else:
            if ctx.approval is not None:
                ctx = replace(ctx, approval=None, approval_spent=False)
            tool_call = ToolCall(spec.name, await self.screen(spec, args, ctx))
            if spec.confirm is not False and await needs_approval(spec, tool_call, ctx):
                decision = await self._ask(spec, tool_call, ctx)
                ctx = replace(ctx, approval=decision, approval_spent=True)
                if decision.edited_args is not None:
                    tool_call = await self._recheck(spec, decision.edited_args, ctx)

        retries = spec.retries if decision is None or spec.idempotent else 0

        def keywords() -> dict[str, Any]:
            # An attempt that changes its arguments must not change the next one's.
            given = deepcopy(tool_call.args) if retries else tool_call.args
            return given | dict.fromkeys(spec.context_parameters, ctx)

        result = await run_attempts(spec, keywords, retries)
        for guardrail in (*spec.guardrails, *self.guardrails):
            if (
                guardrail.after
                and (new := await consult(guardrail.after, tool_call, result, ctx)) is not None
            ):
                result = new
        return result

    async def screen(self, spec: ToolSpec, args: Mapping[str, Any], ctx: ToolContext) -> Screened:
        """The arguments after validation and guardrails: what an approver should see. Counts no call."""
        if isinstance(args, Screened) and args.origin == (self, spec):
            return args
        return Screened(await self._guard(spec, spec.validate(args), ctx), (self, spec))

    async def _guard(self, spec: ToolSpec, args: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        for guardrail in (*self.guardrails, *spec.guardrails):
            if guardrail.before:
                answer = await consult(guardrail.before, ToolCall(spec.name, args), ctx)
                if answer is not None and answer is not True:
                    args = _rewritten(spec, args, answer)
        return args

    async def _recheck(self, spec: ToolSpec, approved: Mapping[str, Any], ctx: ToolContext) -> ToolCall:
        """What runs is what was approved: guardrails may still block it, but cannot change it."""
        screened = isinstance(approved, Screened) and approved.origin == (self, spec)
        args = dict(approved) if screened else spec.validate(approved)
        if any(guardrail.before for guardrail in (*self.guardrails, *spec.guardrails)):
            guarded = await self._guard(spec, deepcopy(args), ctx)
            if not screened and guarded != args and digest(guarded) != digest(args):
                raise GuardrailBlocked(f"A guardrail would change the approved arguments of {spec.name!r}.")
        return ToolCall(spec.name, args)

    async def _ask(self, spec: ToolSpec, tool_call: ToolCall, ctx: ToolContext) -> ApprovalDecision:
        if self.approval is None:
            raise denial(spec.name, "It needs approval, and there is no approver to ask.")
        request = ApprovalRequest(spec.name, deepcopy(dict(tool_call.args)), ctx.call_id, ctx.run_id)
        return _granted(spec, await ask(self.approval, request))


def _granted(spec: ToolSpec, decision: ApprovalDecision) -> ApprovalDecision:
    if not decision.approved:
        raise denial(spec.name, decision.reason)
    return decision


def _rewritten(spec: ToolSpec, args: dict[str, Any], answer: Any) -> dict[str, Any]:
    try:
        validated = spec.validate(answer)
    except ToolArgsInvalid as error:
        raise GuardrailBlocked(f"A guardrail of {spec.name!r} did not pass its arguments.") from error
    # A validator that converts, say euros to cents, must not act twice on a value that was left alone.
    return validated | {
        name: value for name, value in args.items() if name in answer and answer[name] is value
    }
