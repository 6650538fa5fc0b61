import asyncio
import sys
import threading
from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import AfterValidator

from edrid.errors import Exited
from edrid.router import Deadline
from edrid.tools import (
    ApprovalDecision,
    ApprovalDenied,
    ApprovalPending,
    ApprovalRequest,
    AutoApprove,
    AutoDeny,
    CallbackApproval,
    DeferredApproval,
    Executor,
    Guardrail,
    GuardrailBlocked,
    RunLimitExceeded,
    RunLimits,
    ToolArgsInvalid,
    ToolCall,
    ToolContext,
    ToolError,
    ToolFailed,
    ToolTimeout,
    ToolUsageError,
    approval,
    attempts,
    limits,
    on_retry,
    tool,
)

CTX = ToolContext(run_id="run", call_id="call")
YES = replace(CTX, approval=ApprovalDecision(True))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(attempts, "FIRST_PAUSE", 0)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def pay(ran):
    async def pay(amount: int):
        ran.append(amount)
        return amount

    return pay


def broken(*_):
    raise RuntimeError("hunter2")


def answering(answer):
    return Executor(CallbackApproval(lambda request: answer))


def editing(**args):
    return answering(ApprovalDecision(True, edited_args=args))


def cap(call, ctx):
    return {"amount": min(call.args["amount"], 100)}


async def test_the_steps_of_a_call_run_in_order(ran):
    def step(name, answer=None):
        return lambda first, *_: ran.append(name) or answer

    @tool(confirm=step("rule", True), guardrails=[Guardrail(step("tool before"), step("tool after"))])
    def act(n: Annotated[int, AfterValidator(step("validation", 1))]):
        ran.append("function")

    executor = Executor(
        CallbackApproval(step("port", True)), RunLimits(1), [Guardrail(step("before"), step("after"))]
    )
    await executor.run_spec(act, {"n": 1}, CTX)
    with pytest.raises(RunLimitExceeded):
        await executor.run_spec(act, {"n": 1}, CTX)
    assert ran == ["validation", "before", "tool before", "rule", "port", "function", "tool after", "after"]


async def test_rules_and_ports_see_validated_arguments(pay):
    seen = []
    spec = tool(pay, confirm=lambda *given: seen.extend(given) or True)
    await Executor(CallbackApproval(lambda asked: seen.append(asked) or True)).run_spec(
        spec, {"amount": "5"}, CTX
    )
    assert seen == [ToolCall("pay", {"amount": 5}), CTX, ApprovalRequest("pay", {"amount": 5}, "call", "run")]


async def test_sync_code_runs_off_the_loop():
    threads = []

    def note(*_):
        threads.append(threading.current_thread())
        return True

    class Port:
        review = note

    spec = tool(lambda: note(), name="act", confirm=note, guardrails=[Guardrail(note, note)])
    for port in (Port(), CallbackApproval(note)):
        await Executor(port).run_spec(spec, {})
    assert len(threads) == 10
    assert threading.current_thread() not in threads


async def test_a_clear_yes_runs_the_call(pay):
    async def later(request):
        return True

    for executor in (
        Executor(AutoApprove()),
        Executor(CallbackApproval(later)),
        answering(ApprovalDecision(True)),
    ):
        assert await executor.run_spec(tool(pay, confirm=True), {"amount": 5}) == 5


@pytest.mark.parametrize(
    "executor",
    [
        Executor(),
        Executor(AutoDeny()),
        Executor(CallbackApproval(broken)),
        Executor(CallbackApproval(sys.exit)),
        *map(answering, (False, None, 1, "yes", {"approved": True})),
        answering(ApprovalDecision("no")),
        answering(ApprovalDecision(True, edited_args=[1])),
        answering(ApprovalDecision(False, edited_args={"amount": 1})),
    ],
)
async def test_anything_else_denies_it(executor, pay, ran):
    with pytest.raises(ApprovalDenied) as caught:
        await executor.run_spec(tool(pay, confirm=True), {"amount": 5})
    assert ran == []
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("rule", [broken, lambda *_: None, lambda *_: 0, lambda *_: "yes"])
async def test_a_rule_that_breaks_or_is_unclear_stops_the_call(rule, pay, ran):
    with pytest.raises(ApprovalDenied, match="confirm rule"):
        await Executor(AutoApprove()).run_spec(tool(pay, confirm=rule), {"amount": 5})
    assert ran == []


async def test_the_contexts_decision_stands_in_for_the_port(pay, ran):
    assert await Executor(AutoDeny()).run_spec(tool(pay, confirm=True), {"amount": 5}, YES) == 5
    with pytest.raises(ApprovalDenied, match="too much"):
        no = ToolContext(approval=ApprovalDecision(False, reason="too much"))
        await Executor(AutoApprove()).run_spec(tool(pay), {"amount": 6}, no)
    assert ran == [5]


@pytest.mark.parametrize(("port", "given"), [(None, YES), (AutoApprove(), CTX)])
async def test_a_tool_reads_its_approval_but_cannot_pass_it_on(port, given, pay, ran):
    @tool(confirm=True)
    async def outer(ctx: ToolContext):
        ran.append(ctx.approval.approved)
        await Executor().run_spec(tool(pay, confirm=True), {"amount": 5}, ctx)

    with pytest.raises(ApprovalDenied, match="'pay'"):
        await Executor(port).run_spec(outer, {}, given)
    assert ran == [True]


async def test_changing_the_request_in_place_changes_nothing(pay):
    port = CallbackApproval(lambda request: request.args.update(amount=999) or True)
    assert await Executor(port).run_spec(tool(pay, confirm=True), {"amount": 5}) == 5


async def test_edits_pass_validation_and_guardrails_again(pay, ran):
    spec = tool(pay, confirm=True, guardrails=[lambda call, ctx: call.args["amount"] != 13])
    assert await editing(amount="7").run_spec(spec, {"amount": 5}) == 7
    for executor, error in ((editing(amount="x"), ToolArgsInvalid), (editing(), ToolArgsInvalid)):
        with pytest.raises(error):
            await executor.run_spec(spec, {"amount": 5})
    with pytest.raises(GuardrailBlocked):
        await editing(amount=13).run_spec(spec, {"amount": 5})
    assert ran == [7]


async def test_the_approver_sees_the_rewritten_arguments(pay):
    port = CallbackApproval(lambda request: request.args == {"amount": 100})
    assert await Executor(port).run_spec(tool(pay, confirm=True, guardrails=[cap]), {"amount": 500}) == 100


@pytest.mark.parametrize("rewrite", [cap, lambda call, ctx: call.args.update(cap(call, ctx))])
async def test_a_guardrail_cannot_change_approved_arguments(rewrite, pay, ran):
    spec = tool(pay, confirm=True, guardrails=[rewrite])
    with pytest.raises(GuardrailBlocked, match="would change"):
        await editing(amount=500).run_spec(spec, {"amount": 5})
    with pytest.raises(GuardrailBlocked, match="would change"):
        await Executor().run_spec(spec, {"amount": 500}, YES)
    await Executor().run_spec(spec, {"amount": 100}, YES)
    assert ran == [100]


async def test_a_rewrite_is_validated_and_other_arguments_are_not_converted_twice():
    @tool(guardrails=[lambda call, ctx: {**call.args, "n": "2"}])
    async def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)], n: int):
        return cents, n

    assert await Executor().run_spec(pay, {"cents": 3, "n": 1}) == (300, 2)


@pytest.mark.parametrize("check", [broken, lambda *_: False, lambda *_: "ok", lambda *_: {"amount": "x"}])
async def test_a_guardrail_that_breaks_or_is_unclear_blocks(check, pay, ran):
    with pytest.raises(GuardrailBlocked) as caught:
        await Executor(guardrails=[check]).run_spec(tool(pay), {"amount": 5})
    assert ran == []
    assert "hunter2" not in caught.value.message


async def test_a_result_guardrail_rewrites_or_withholds_the_result(pay):
    for after, expected in ((lambda call, result, ctx: result - 5, 0), (lambda *_: None, 5)):
        assert (
            await Executor(guardrails=[Guardrail(after=after)]).run_spec(tool(pay), {"amount": 5}) == expected
        )
    with pytest.raises(GuardrailBlocked):
        await Executor(guardrails=[Guardrail(after=broken)]).run_spec(tool(pay), {"amount": 5})


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"max_calls": 3}, "aab"),
        ({"per_tool": 1}, "ab"),
        ({"per_tool": {"b": 1}}, "aaba"),
        ({"max_calls": 0}, ""),
    ],
)
async def test_limits_count_each_run_apart(options, allowed, pay):
    executor = Executor(limits=RunLimits(**options))
    specs = {name: tool(pay, name=name) for name in "ab"}
    for run in ("one", "two"):
        calls = (executor.run_spec(specs[name], {"amount": 1}, ToolContext(run)) for name in "aabba")
        results = await asyncio.gather(*calls, return_exceptions=True)
        passed = [not isinstance(result, RunLimitExceeded) for result in results]
        assert "".join(name for name, ok in zip("aabba", passed, strict=True) if ok) == allowed


def test_limits_forget_only_the_runs_that_have_been_quiet_longest(monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_RUNS", 3)
    counted = RunLimits(1)
    counted.count("busy", "tool")
    for run in range(10):
        counted.count(str(run), "tool")
        with pytest.raises(RunLimitExceeded):
            counted.count("busy", "tool")
    counted.count("0", "tool")


@pytest.mark.parametrize("error", [RuntimeError("hunter2"), TimeoutError("hunter2"), SystemExit("hunter2")])
@pytest.mark.parametrize("timeout", [None, 100])
async def test_an_exception_becomes_the_cause_and_is_not_quoted(error, timeout):
    def on_thread():
        raise error

    async def on_loop():
        raise error

    for function in (on_thread, on_loop):
        with pytest.raises(ToolFailed) as caught:
            await Executor().run_spec(tool(function, timeout=timeout), {})
        cause = caught.value.__cause__
        assert repr(error) == repr(cause.__cause__ if isinstance(cause, Exited) else cause)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "ctx", "error", "tries"),
    [
        ({}, CTX, RuntimeError(), 3),
        ({}, CTX, ToolError("no such order"), 1),
        ({"confirm": lambda *_: False}, CTX, RuntimeError(), 3),
        ({"confirm": True}, CTX, RuntimeError(), 1),
        ({}, YES, RuntimeError(), 1),
        ({"confirm": True, "idempotent": True}, CTX, RuntimeError(), 3),
    ],
)
async def test_failures_are_retried_but_a_gated_call_only_if_idempotent(options, ctx, error, tries, ran):
    @tool(retries=2, **options)
    async def flaky(items: list[int]):
        ran.append(items.pop())
        raise error

    with pytest.raises((ToolFailed, ToolError)):
        await Executor(AutoApprove()).run_spec(flaky, {"items": [1, 2]}, ctx)
    assert ran == [2] * tries


async def test_each_retry_is_reported_first_and_nested_ones_are_not(ran):
    @tool(retries=5)
    async def flaky():
        ran.append(on_retry.get())
        return "done" if len(ran) > 3 else broken()

    on_retry.set(lambda failure: ran.append(type(failure.__cause__)))
    assert await Executor().run_spec(flaky, {}) == "done"
    assert ran == [None, RuntimeError, None, RuntimeError, None]
    assert on_retry.get() is not None


async def test_an_async_tool_that_times_out_is_cancelled_and_retried(ran):
    @tool(timeout=0.01, retries=1)
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            ran.append("cancelled")

    with pytest.raises(ToolTimeout):
        await Executor().run_spec(hang, {})
    assert ran == ["cancelled"] * 2


async def test_a_thread_that_times_out_is_abandoned_and_not_retried(ran):
    release = threading.Event()
    on_retry.set(ran.append)
    with pytest.raises(ToolTimeout):
        await Executor().run_spec(tool(lambda: release.wait(), name="hang", timeout=0.01, retries=3), {})
    release.set()
    assert ran == []


async def test_waiting_for_an_approver_stops_the_callers_clock(pay):
    async def slow(request):
        before = deadline.left
        await asyncio.sleep(0.01)
        return deadline.left == before

    async with Deadline(100) as deadline:
        assert await Executor(CallbackApproval(slow)).run_spec(tool(pay, confirm=True), {"amount": 5}) == 5


async def test_a_deferred_decision_serves_one_call_once(pay, ran):
    port = DeferredApproval()

    async def waits(spec, amount, ctx):
        with pytest.raises(ApprovalPending):
            await Executor(port).run_spec(spec, {"amount": amount}, ctx)

    spec = tool(pay, confirm=True)
    await waits(spec, 5, CTX)
    await waits(spec, 5, CTX)
    [request] = port.pending()
    port.decide(request, True)
    assert port.pending() == []
    with pytest.raises(ToolUsageError):
        port.decide(request, False)
    await waits(spec, 6, CTX)
    await waits(spec, 5, replace(CTX, run_id="other"))
    await waits(spec, 5, replace(CTX, call_id="other"))
    await waits(tool(pay, name="other", confirm=True), 5, CTX)
    await Executor(port).run_spec(spec, {"amount": 5}, CTX)
    await waits(spec, 5, CTX)
    assert ran == [5]


def test_deferred_requests_are_bounded_but_a_batch_is_kept_whole(monkeypatch):
    monkeypatch.setattr(approval, "REMEMBERED_REQUESTS", 2)
    port = DeferredApproval()
    requests = [ApprovalRequest("pay", {}, str(n)) for n in range(4)]
    for batch, kept in ((requests[:3], requests[:3]), (requests[3:], requests[2:])):
        with pytest.raises(ApprovalPending):
            port.take(batch)
        assert port.pending() == kept
    with pytest.raises(ToolUsageError):
        port.decide(requests[0], True)
