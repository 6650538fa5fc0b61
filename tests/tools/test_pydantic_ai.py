import asyncio
import gc
import json
import weakref
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, Field, SecretStr
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.models.function import FunctionModel
from structlog.testing import capture_logs

from edrid.tools import (
    ApprovalDecision,
    ApprovalPending,
    ApprovalRequest,
    AutoApprove,
    AutoDeny,
    CallbackApproval,
    DeferredApproval,
    Executor,
    GuardrailBlocked,
    Registry,
    RunLimits,
    ToolContext,
    ToolError,
    ToolFailed,
    ToolTimeout,
    ToolUsageError,
    exact_json,
    tokens,
    tool,
)
from edrid.tools.pydantic_ai import (
    INTEGRATION,
    approved_call,
    arguments_to_approve,
    pydantic_ai_tool,
    pydantic_ai_tools,
    resolve_deferred,
    spec_of,
)

SMALL = {"order": "A1", "amount": 20}
LARGE = {"order": "B2", "amount": 250}
YES = ApprovalDecision(True, decided_by="ann")


def model_calling(*calls):
    """Makes these (tool, args) calls, with the ids c0, c1, ..., and then ends."""

    async def reply(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart(name, args, f"c{n}") for n, (name, args) in enumerate(calls)])

    return FunctionModel(reply)


def agent_for(spec, *calls, executor=None, **options):
    options = {"output_type": [str, DeferredToolRequests], **options}
    model = model_calling(*((spec.name, args) for args in calls))
    return Agent(model, tools=[pydantic_ai_tool(spec, executor=executor)], **options)


async def resume(agent, paused, results):
    return await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)


async def pause_and_resolve(agent, port=None):
    paused = await agent.run("go")
    return paused, await resolve_deferred(paused.output, port or AutoApprove(), run_id=paused.run_id)


def answer(result, call_id="c0"):
    """The last part that told the model about this call."""
    parts = [part for message in result.all_messages() if message.kind == "request" for part in message.parts]
    return [part for part in parts if getattr(part, "tool_call_id", None) == call_id][-1]


def kind(result, call_id="c0"):
    return answer(result, call_id).content["error"]["kind"]


def editing(args):
    return CallbackApproval(lambda request: ApprovalDecision(True, edited_args=args))


class Recording:
    def __init__(self, verdict=True):
        self.verdict = verdict
        self.asked = []

    async def review(self, request):
        self.asked.append(request)
        return self.verdict


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    @tool(confirm=lambda call, ctx: call.args["amount"] > 100)
    async def refund(order: str, amount: float):
        """Refund an order."""
        ran.append((order, amount))
        return "refunded"

    return refund


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A clock for tokens, and a table that holds none from other tests."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("edrid.tools.pydantic_ai._TOKENS", tokens.Tokens())
    monkeypatch.setattr(tokens, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


# Tools


def test_a_tool_carries_the_specs_schema_and_idempotence(refund):
    bridged = pydantic_ai_tool(refund)
    assert (bridged.takes_ctx, bridged.name, bridged.description) == (True, "refund", "Refund an order.")
    assert (bridged.tool_def.parameters_json_schema, bridged.tool_def.metadata) == (refund.json_schema, None)
    assert pydantic_ai_tool(tool(refund.function, idempotent=True)).tool_def.metadata == {"idempotent": True}
    with pytest.raises(ToolUsageError):
        pydantic_ai_tool(refund.function)


def test_only_specs_that_target_pydantic_ai_become_tools(refund):
    registry = Registry([refund])
    registry.tool(refund.function, name="ours", targets=["pydantic_ai"])
    registry.tool(refund.function, name="theirs", targets=["other"])
    assert [each.name for each in pydantic_ai_tools(registry)] == ["refund", "ours"]


async def test_ids_and_deps_come_from_the_run_context(ran):
    def note(call, ctx):
        ran.append(ctx)
        return True

    @tool(confirm=note)
    async def act(ctx: ToolContext, run: int, self: int):
        ran.append(ctx)

    agent = agent_for(act, {"run": 1, "self": 2})
    paused = await agent.run("go", deps="deps")
    resumed = await resume(agent, paused, await resolve_deferred(paused.output, Recording(YES)))
    assert ran[0] == ToolContext(paused.run_id, "c0", paused.conversation_id, deps="deps")
    assert (ran[1].call_id, ran[1].thread_id, ran[1].approval) == ("c0", paused.conversation_id, YES)
    assert ran[1].run_id == resumed.run_id != paused.run_id


async def test_the_integration_binds_any_tools_run_context():
    async def native(ctx: RunContext):
        return INTEGRATION.bind_context(ctx)

    result = await Agent(model_calling(("native", {})), tools=[native]).run("go")
    assert answer(result).content == ToolContext(result.run_id, "c0", result.conversation_id)


# The gate


async def test_an_ungated_tool_just_runs(refund):
    assert answer(await agent_for(tool(refund.function), LARGE).run("go")).content == "refunded"


async def test_confirm_true_pauses_every_call(refund, ran):
    paused = await agent_for(tool(refund.function, confirm=True), SMALL).run("go")
    assert (paused.output.metadata, ran) == ({"c0": {"tool": "refund"}}, [])


async def test_a_rule_pauses_the_calls_it_selects_and_each_runs_once(refund, ran):
    own_port = Recording(False)
    agent = agent_for(refund, SMALL, json.dumps(LARGE), executor=Executor(own_port))
    paused, results = await pause_and_resolve(agent)
    assert (ran, results.approvals) == ([("A1", 20)], {"c1": ToolApproved()})
    assert (await resume(agent, paused, results)).output == "done"
    assert (ran, own_port.asked) == ([("A1", 20), ("B2", 250)], [])


async def test_pausing_needs_deferred_requests_among_the_output_types(refund, ran):
    with pytest.raises(UserError, match="DeferredToolRequests"):
        await agent_for(refund, LARGE, output_type=str).run("go")
    assert ran == []


@pytest.mark.parametrize("confirm", [False, True, lambda *_: True])
async def test_invalid_arguments_go_back_to_the_model_and_not_for_approval(confirm, refund, ran):
    calls = ({"order": "B2", "amount": "lots"}, "[1]", "{")
    result = await agent_for(tool(refund.function, confirm=confirm), *calls, retries=5).run("go")
    assert (result.output, ran) == ("done", [])
    assert all(answer(result, f"c{n}").outcome == "retried" for n in range(3))
    assert "amount" in answer(result).content


async def test_the_executor_asks_the_rule_again_but_guardrails_only_once(refund, ran):
    answers, checked = iter([False, True]), []
    spec = tool(refund.function, confirm=lambda *_: next(answers), guardrails=[lambda *_: checked.append(1)])
    assert kind(await agent_for(spec, SMALL).run("go")) == "approval-denied"
    assert (ran, checked) == ([], [1])


async def test_a_rule_that_breaks_denies(refund, ran):
    spec = tool(refund.function, confirm=lambda *_: 1 / 0)
    assert (kind(await agent_for(spec, SMALL).run("go")), ran) == ("approval-denied", [])


# Tokens


@pytest.mark.parametrize("own", [True, ToolApproved(), ToolApproved(override_args=LARGE)])
async def test_pydantic_ais_own_approval_never_counts_alone(own, refund, ran):
    agent = agent_for(refund, LARGE)
    results = DeferredToolResults(approvals={"c0": own}, metadata={"c0": {"approval": YES}})
    assert (kind(await resume(agent, await agent.run("go"), results)), ran) == ("approval-denied", [])


async def test_without_a_token_the_executors_rule_and_then_its_port_decide(refund, ran):
    port = Recording()
    agent = agent_for(refund, LARGE, LARGE, executor=Executor(port))
    results = DeferredToolResults(approvals={"c0": True, "c1": ToolApproved(override_args=SMALL)})
    await resume(agent, await agent.run("go"), results)
    assert [request.call_id for request in port.asked] == ["c0"]
    assert sorted(ran) == [("A1", 20), ("B2", 250)]


async def test_a_token_is_no_use_to_another_run(refund, ran):
    agent = agent_for(refund, LARGE)
    paused, results = await pause_and_resolve(agent)
    assert (kind(await resume(agent, await agent.run("go"), results)), ran) == ("approval-denied", [])
    await resume(agent, paused, results)
    assert ran == [("B2", 250)]


async def test_a_token_is_no_use_to_another_call(refund, ran):
    agent = agent_for(refund, LARGE, LARGE)
    paused, results = await pause_and_resolve(agent, CallbackApproval(lambda asked: asked.call_id == "c0"))
    results.approvals["c1"] = True
    assert (kind(await resume(agent, paused, results), "c1"), ran) == ("approval-denied", [("B2", 250)])


async def test_a_token_is_bound_to_the_call_id(refund, ran):
    agent = agent_for(refund, LARGE)
    paused, _ = await pause_and_resolve(agent)
    paused.output.approvals[0].tool_call_id = "new"
    result = await resume(agent, paused, DeferredToolResults(approvals={"new": True}))
    assert (kind(result, "new"), ran) == ("approval-denied", [])


async def test_a_token_is_bound_to_the_tool_and_not_to_its_name(refund, ran):
    paused, results = await pause_and_resolve(agent_for(refund, LARGE))
    namesake = agent_for(tool(refund.function, confirm=True), LARGE)
    assert (kind(await resume(namesake, paused, results)), ran) == ("approval-denied", [])
    await resume(agent_for(refund, LARGE), paused, results)
    assert ran == [("B2", 250)]


@pytest.mark.parametrize("change", ["override", "history", "edit in place", "edit dropped"])
async def test_arguments_changed_after_approval_get_none(change, refund, ran):
    agent = agent_for(refund, dict(LARGE))
    edit = {**LARGE, "amount": 150}
    paused, results = await pause_and_resolve(agent, editing(edit) if "edit" in change else None)
    if change == "override":
        results.approvals["c0"] = ToolApproved(override_args={**LARGE, "amount": 999})
    elif change == "history":
        paused.output.approvals[0].args["amount"] = 999
    elif change == "edit in place":
        edit["amount"] = results.approvals["c0"].override_args["amount"] = 999
    else:
        results.approvals["c0"] = True
    assert (kind(await resume(agent, paused, results)), ran) == ("approval-denied", [])


async def test_the_digest_is_of_validated_arguments_with_secrets_told_apart(ran):
    @tool(confirm=True)
    async def log_in(password: SecretStr, tries: int):
        ran.append(password.get_secret_value())

    agent = agent_for(log_in, {"password": "one", "tries": 1})
    paused, _ = await pause_and_resolve(agent)
    for password in ("two", "one"):
        approved = ToolApproved(override_args={"password": password, "tries": "1"})
        await resume(agent, paused, DeferredToolResults(approvals={"c0": approved}))
    assert ran == ["one"]


async def test_a_token_serves_once_however_many_resume(refund, ran):
    agent = agent_for(refund, LARGE)
    paused, results = await pause_and_resolve(agent)
    await asyncio.gather(*(resume(agent, paused, results) for _ in range(4)))
    assert (kind(await resume(agent, paused, results)), ran) == ("approval-denied", [("B2", 250)])


@pytest.mark.parametrize(("wait", "runs"), [(59.9, 1), (60.1, 0)])
async def test_a_token_lasts_a_minute_from_the_end_of_the_review(wait, runs, refund, ran, clock):
    async def slowly(request):
        clock.now += 1000
        return True

    agent = agent_for(refund, LARGE, LARGE)
    paused, results = await pause_and_resolve(agent, CallbackApproval(slowly))
    clock.now += wait
    await resume(agent, paused, results)
    assert len(ran) == 2 * runs


async def test_a_later_denial_withdraws_the_token(refund, ran):
    agent = agent_for(refund, LARGE)
    paused, results = await pause_and_resolve(agent)
    await resolve_deferred(paused.output, AutoDeny())
    assert (kind(await resume(agent, paused, results)), ran) == ("approval-denied", [])


async def test_a_history_stored_and_loaded_falls_to_the_executors_port(refund, ran):
    port = Recording(False)
    agent = agent_for(refund, LARGE, executor=Executor(port))
    paused, results = await pause_and_resolve(agent)
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    result = await agent.run(message_history=history, deferred_tool_results=results)
    assert (kind(result), len(port.asked), ran) == ("approval-denied", 1, [])


async def test_calls_past_256_tokens_fall_to_the_executors_port_with_a_warning(refund, ran):
    port = Recording(False)
    spec = tool(refund.function, confirm=True)
    earlier_agent = agent_for(spec, SMALL, executor=Executor(port))
    earlier = await pause_and_resolve(earlier_agent)
    agent = agent_for(spec, *[LARGE] * 258, executor=Executor(port))
    with capture_logs() as logs:
        paused, results = await pause_and_resolve(agent)
    assert [(log["log_level"], log["count"]) for log in logs] == [("warning", 3)]
    await resume(agent, paused, results)
    await resume(earlier_agent, *earlier)
    assert len(ran) == 256
    assert [request.call_id for request in port.asked] == ["c256", "c257", "c0"]


async def test_a_pause_is_forgotten_with_its_messages():
    class Tracked(list): ...

    made = []

    def track(items):
        made.append(weakref.ref(tracked := Tracked(items)))
        return tracked

    @tool(confirm=True)
    async def act(items: Annotated[list[int], AfterValidator(track)]): ...

    paused = await agent_for(act, {"items": [1]}).run("go")
    assert made[0]() is not None
    del paused
    await asyncio.sleep(0)
    gc.collect()
    gc.collect()  # the first frees the call, and only then its pause
    assert made[0]() is None


async def test_what_runs_is_what_was_shown_whatever_would_change_it(ran):
    numbers = count()

    @tool(confirm=True, guardrails=[lambda call, ctx: {**call.args, "note": "bot: " + call.args["note"]}])
    async def pay(
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)],
        note: str,
        key: Annotated[int, Field(default_factory=lambda: next(numbers))],
    ):
        ran.append({"cents": cents, "note": note, "key": key})

    port = Recording()
    agent = agent_for(pay, {"cents": 3, "note": "hi"})
    await resume(agent, *await pause_and_resolve(agent, port))
    assert ran == [port.asked[0].args] == [{"cents": 300, "note": "bot: hi", "key": 0}]


async def test_a_guardrail_may_still_block_an_approved_call(refund, ran):
    verdicts = iter([True, False])
    agent = agent_for(refund, LARGE, executor=Executor(guardrails=[lambda *_: next(verdicts)]))
    assert (kind(await resume(agent, *await pause_and_resolve(agent))), ran) == ("guardrail-blocked", [])


async def test_a_renamed_tool_is_approved_inside_the_run(refund, ran):
    async def handle(ctx, requests):
        return await resolve_deferred(requests, AutoApprove())

    agent = Agent(
        model_calling(("shop_refund", LARGE)),
        toolsets=[
            FunctionToolset([pydantic_ai_tool(refund, executor=Executor(limits=RunLimits(1)))]).prefixed(
                "shop"
            )
        ],
        capabilities=[HandleDeferredToolCalls(handle)],
    )
    assert ((await agent.run("go")).output, ran) == ("done", [("B2", 250)])


# resolve_deferred


async def test_the_port_is_asked_once_per_approval_and_external_calls_are_left(refund, ran):
    async def native(amount: int):
        ran.append(amount)

    async def external():
        raise CallDeferred

    agent = Agent(
        model_calling(("refund", {**LARGE, "amount": "250"}), ("native", {"amount": "5"}), ("external", {})),
        tools=[pydantic_ai_tool(refund), Tool(native, requires_approval=True), external],
        output_type=[str, DeferredToolRequests],
    )
    port = Recording()
    paused, results = await pause_and_resolve(agent, port)
    ours, theirs = ({"integration": "pydantic_ai", "native": each} for each in ({"tool": "refund"}, {}))
    assert port.asked == [
        ApprovalRequest("refund", LARGE, "c0", paused.run_id, ours),
        ApprovalRequest("native", {"amount": "5"}, "c1", paused.run_id, theirs),
    ]
    assert results == DeferredToolResults(approvals={"c0": ToolApproved(), "c1": ToolApproved()})
    results.calls["c2"] = "done elsewhere"
    await resume(agent, paused, results)
    assert set(ran) == {5, ("B2", 250)}


async def test_a_call_that_another_gate_paused_gets_no_token(refund, ran):
    toolset = FunctionToolset([pydantic_ai_tool(refund)]).approval_required()
    agent = Agent(
        model_calling(("refund", LARGE)), toolsets=[toolset], output_type=[str, DeferredToolRequests]
    )
    assert (kind(await resume(agent, *await pause_and_resolve(agent))), ran) == ("approval-denied", [])


async def test_an_edit_replaces_the_arguments(refund, ran):
    agent = agent_for(refund, LARGE)
    edit = {**LARGE, "amount": "150"}
    paused, results = await pause_and_resolve(agent, editing(edit))
    assert results.approvals == {"c0": ToolApproved(override_args=edit)}
    await resume(agent, paused, results)
    assert ran == [("B2", 150)]


async def test_an_edit_may_keep_secrets_and_leave_out_a_generated_default(ran):
    @tool(confirm=True)
    async def log_in(password: SecretStr, key: Annotated[UUID, Field(default_factory=uuid4)]):
        ran.append(password.get_secret_value())

    port = CallbackApproval(lambda request: ApprovalDecision(True, {"password": request.args["password"]}))
    agent = agent_for(log_in, {"password": "hunter2"})
    await resume(agent, *await pause_and_resolve(agent, port))
    assert ran == ["hunter2"]


async def test_an_invalid_edit_goes_back_to_the_model(refund, ran):
    agent = agent_for(refund, LARGE)
    result = await resume(agent, *await pause_and_resolve(agent, editing({**LARGE, "amount": "lots"})))
    assert (answer(result).outcome, ran) == ("retried", [])


@pytest.mark.parametrize(
    ("port", "reason"),
    [
        (AutoDeny("over budget"), "over budget"),
        (CallbackApproval(lambda _: 1 / 0), "failed"),
        (Recording(1), "clear"),
    ],
)
async def test_a_denial_is_an_error_that_the_model_reads(port, reason, refund, ran):
    agent = agent_for(refund, LARGE)
    paused, results = await pause_and_resolve(agent, port)
    assert isinstance(results.approvals["c0"], ToolDenied)
    error = json.loads(answer(await resume(agent, paused, results)).content)["error"]
    assert (error["kind"], ran) == ("approval-denied", [])
    assert reason in error["message"]


async def test_a_deferred_batch_is_registered_whole_and_then_taken_whole(refund, ran):
    agent = agent_for(refund, LARGE, {**LARGE, "order": "C3"})
    paused, port = await agent.run("go"), DeferredApproval()

    async def waiting():
        with pytest.raises(ApprovalPending):
            await resolve_deferred(paused.output, port, run_id=paused.run_id)
        return port.pending()

    first, second = await waiting()
    port.decide(first, YES)
    assert await waiting() == [second]
    early = await resume(agent, paused, DeferredToolResults(approvals={"c0": True, "c1": False}))
    assert kind(early) == "approval-denied"
    port.decide(second, False)
    await resume(agent, paused, await resolve_deferred(paused.output, port, run_id=paused.run_id))
    assert ran == [("B2", 250)]
    assert await waiting() == [first, second]


# Errors


def raising(error):
    async def act():
        raise error

    return tool(act)


def block(call, ctx):
    raise GuardrailBlocked("not today")


async def test_errors_for_the_model_are_results(refund):
    for agent, expected, message in (
        (agent_for(raising(ToolError("no such order")), {}), "tool-error", "no such order"),
        (agent_for(refund, LARGE, executor=Executor(guardrails=[block])), "guardrail-blocked", "not today"),
        (
            agent_for(refund, LARGE, executor=Executor(limits=RunLimits(0))),
            "run-limit-exceeded",
            "This run has reached its limit of 0 tool calls.",
        ),
    ):
        assert answer(await agent.run("go")).content == {"error": {"kind": expected, "message": message}}


async def test_other_errors_are_raised_from_the_run(refund):
    hang = tool(asyncio.Event().wait, timeout=0.01)
    for agent, expected in (
        (agent_for(hang, {}, tool_timeout=100), ToolTimeout),
        (agent_for(raising(KeyError()), {}), ToolFailed),
        (agent_for(raising(ToolUsageError("misuse")), {}), ToolUsageError),
    ):
        with pytest.raises(expected):
            await agent.run("go")
    agent = agent_for(refund, LARGE, executor=Executor(DeferredApproval()))
    with pytest.raises(ApprovalPending):
        await resume(agent, await agent.run("go"), DeferredToolResults(approvals={"c0": True}))


async def test_cancellation_propagates_and_is_not_retried(ran):
    started = asyncio.Event()

    @tool(retries=3, timeout=100)
    async def hang():
        ran.append(1)
        started.set()
        await asyncio.Event().wait()

    run = asyncio.create_task(agent_for(hang, {}).run("go"))
    await started.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert ran == [1]


# A host that keeps approvals itself


class Host(AbstractCapability):
    """Wraps each approved call as a host with its own inbox does."""

    def __init__(self, decision=YES, **wrong):
        self.decision, self.wrong = decision, wrong

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        names = {"tool_call_id": call.tool_call_id, "tool_name": call.tool_name, "run_id": ctx.run_id}
        with approved_call(**(names | self.wrong), decision=self.decision):
            return await handler(args)


async def approve_natively(agent, approved=True):
    return await resume(agent, await agent.run("go"), DeferredToolResults(approvals={"c0": approved}))


async def test_a_hosts_decision_stands_in_for_the_port_of_a_renamed_tool(refund, ran):
    agent = Agent(
        model_calling(("shop_refund", LARGE)),
        toolsets=[
            FunctionToolset([pydantic_ai_tool(refund, executor=Executor(AutoDeny()))]).prefixed("shop")
        ],
        output_type=[str, DeferredToolRequests],
        capabilities=[Host(replace(YES, edited_args={"amount": 150}))],
    )
    await approve_natively(agent, ToolApproved(override_args={**LARGE, "amount": 150}))
    assert ran == [("B2", 150)]


@pytest.mark.parametrize("wrong", ["tool_call_id", "tool_name", "run_id"])
async def test_a_hosts_decision_is_for_exactly_one_call(wrong, refund, ran):
    agent = agent_for(refund, LARGE, capabilities=[Host(**{wrong: "other"})])
    assert (kind(await approve_natively(agent)), ran) == ("approval-denied", [])


async def test_a_hosts_decision_does_not_reach_a_nested_agent(refund, ran):
    @tool(name="refund", confirm=True)
    async def outer():
        return kind(await approve_natively(agent_for(refund, LARGE)))

    result = await approve_natively(agent_for(outer, {}, capabilities=[Host(run_id=None)]))
    assert (answer(result).content, ran) == ("approval-denied", [])


async def test_a_hosts_decision_ends_with_its_block(refund, ran):
    with approved_call("c0", "refund", YES):
        later = asyncio.create_task(approve_natively(agent_for(refund, LARGE)))
    assert (kind(await later), ran) == ("approval-denied", [])


async def test_a_host_finds_the_spec_and_the_arguments_through_wrapping_toolsets(refund):
    async def inspect(ctx: RunContext):
        bridged, native = ctx.tool_manager.tools["back"], ctx.tool_manager.tools["inspect"]
        assert (spec_of(bridged), spec_of(native)) == (refund, None)
        return [exact_json(await arguments_to_approve(each, LARGE, ctx)) for each in (bridged, native)]

    executor = Executor(guardrails=[lambda call, ctx: {**call.args, "amount": 200}])
    toolset = FunctionToolset([pydantic_ai_tool(refund, executor=executor)]).prefixed("shop")
    toolset = toolset.renamed({"back": "shop_refund"}).prepared(lambda ctx, tools: tools).approval_required()
    result = await Agent(model_calling(("inspect", {})), tools=[inspect], toolsets=[toolset]).run("go")
    assert answer(result).content == [{**LARGE, "amount": 200}, LARGE]
