"""Runs seen from inside the daemon's process, and agents that use the library's rarer features."""

import asyncio
import sys

import pytest
from pydantic_ai import ModelHTTPError, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from edrid.web import sse
from tests.support.daemon import PATIENCE
from tests.support.desk import call, together
from tests.support.inprocess import served

APP = """
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, RunContext, ToolCallPart
from edrid.agents import AgentDeps
from edrid.runs import StartRun

effects = []

async def free(amount: float):
    effects.append(amount)

async def pay(amount: float):
    effects.append(-amount)

async def nest(ctx: RunContext, inner: str):
    for amount in (1, 2):
        await ctx.tool_manager.handle_call(ToolCallPart(inner, {"amount": amount}, ctx.tool_call_id))
    return "nested"

async def consult(ctx: RunContext):
    return (await Agent(ctx.model).run("hi", usage=ctx.usage)).output

async def insatiable():
    raise ApprovalRequired

async def child(ctx: RunContext[AgentDeps], prompt: str, conversation: str | None = None):
    return await ctx.deps.adispatch(StartRun(agent="plain", prompt=prompt, conversation_id=conversation))

class Report(BaseModel):
    paid: bool

async def submit(paid: bool):
    return paid

plain = Agent(tools=[free, pay, nest, consult, insatiable, child])
reporting = Agent(tools=[pay], output_type=Report)
submitting = Agent(output_type=submit)
"""
CONFIG = """
[agents]
plain = { class = "unusual:plain", model = "openai-chat:scripted", confirm = ["pay"] }
reporting = { class = "unusual:reporting", model = "openai-chat:scripted", confirm = ["pay"] }
submitting = { class = "unusual:submitting", model = "openai-chat:scripted", idempotent = ["submit"] }
"""


@pytest.fixture
async def daemon(tmp_path, llm):
    async with served(tmp_path, CONFIG, llm=llm, unusual=APP) as daemon:
        daemon.effects = sys.modules["unusual"].effects
        yield daemon


async def approving(daemon, agent, prompt):
    """The finished run, with every approval that it asks for given."""
    run_id = (await daemon.run(agent, prompt, mode="background")).id
    async with asyncio.timeout(PATIENCE):
        while not (run := (await daemon.client.get(f"/v1/runs/{run_id}")).json())["finished_at"]:
            for approval in run["approvals"]:
                await daemon.client.post(f"/v1/approvals/{approval['id']}", json={"approved": True})
            await asyncio.sleep(0.01)
    return run


@pytest.mark.parametrize(("tool", "effects", "asked"), [("free", [1, 2], 0), ("pay", [-1, -2], 2)])
async def test_calls_that_a_tool_makes_run_once_each_and_keep_their_gates(daemon, tool, effects, asked):
    run = await approving(daemon, "plain", call("nest", inner=tool))
    assert (run["output"], daemon.effects, len(run["decisions"])) == ("done: nested", effects, asked)


async def test_an_output_beside_a_gated_call_does_not_pass_for_the_answer(daemon):
    early = together(call("pay", amount=1), call("final_result", paid=False))
    run = await approving(daemon, "reporting", f"{early}\n{call('final_result', paid=True)}")
    assert (run["output"], daemon.effects) == ({"paid": True}, [-1])


async def test_what_a_free_call_spent_before_a_pause_still_counts(daemon):
    run = await approving(daemon, "plain", together(call("consult"), call("pay", amount=1)))
    assert (run["usage"]["requests"], run["usage"]["tool_calls"]) == (3, 2)


async def test_an_argument_that_json_cannot_hold_is_shown_and_asked_about_once(daemon):
    run = await approving(daemon, "plain", call("pay", amount="inf"))
    assert [each["args"] for each in run["decisions"]] == [{"amount": "Infinity"}]
    assert daemon.effects == [float("-inf")]


async def test_a_tool_that_asks_again_after_a_yes_fails_with_the_fix(daemon):
    assert (
        "ctx.tool_call_approved" in (await approving(daemon, "plain", call("insatiable")))["error"]["message"]
    )


async def test_a_run_is_refused_in_any_ancestors_conversation(daemon):
    prompt = call("child", prompt=call("child", prompt="hi", conversation="top"))
    assert "wait forever" in (await daemon.run("plain", prompt, conversation_id="top")).error.message


async def test_deleting_a_parent_takes_a_childs_conversation_that_was_continued(daemon):
    await daemon.run("plain", call("child", prompt="hi"), conversation_id="top")
    child, _ = (await daemon.client.get("/v1/runs")).json()["runs"]
    await daemon.run("plain", call("pay", amount=1), conversation_id=child["conversation_id"])
    await daemon.client.delete("/v1/conversations/top")
    assert (await daemon.client.get("/v1/runs")).json()["runs"] == []
    assert (await daemon.client.get("/v1/approvals?status=all")).json()["approvals"] == []


async def test_a_refused_prompt_does_not_wedge_its_conversation(daemon):
    assert (await daemon.run("plain", "x" * 8_100_000, conversation_id="long")).error.kind == "model-refused"
    assert (await daemon.run("plain", "next", conversation_id="long")).output == "echo 2: next"
    for prompt in ("status 400\nsuspect", "status 400\ninnocent"):
        await daemon.run("plain", prompt, conversation_id="short")
    seen = (await daemon.run("plain", "show", conversation_id="short")).output
    assert ("suspect" in seen, "innocent" in seen) == (False, True)


@pytest.mark.parametrize(("status", "body"), [(413, None), (400, {"type": "exceed_context_size_error"})])
async def test_a_prompt_that_a_proxy_or_a_local_server_finds_too_long_is_taken_out(tmp_path, status, body):
    def respond(messages, info):
        if "TOO LONG" in repr(messages):
            raise ModelHTTPError(status, "local", body)
        return ModelResponse([TextPart("fits")])

    async with served(tmp_path, '[agents.a]\nmodel = "test"', model=FunctionModel(respond)) as daemon:
        assert (await daemon.run("a", "TOO LONG", conversation_id="c")).error.kind == "context-too-long"
        assert (await daemon.run("a", "hi", conversation_id="c")).output == "fits"


async def test_a_decision_appears_in_the_audit_stream_and_a_resume_has_a_root_of_its_own(daemon):
    run = await approving(daemon, "plain", call("pay", amount=1))
    ends = [action for action in daemon.actions if action.outcome]
    assert {str(action.edri_event_id) for action in ends} == {run["id"]}
    assert [action.outcome.value for action in ends if action.operation == "run"] == ["deferred", "success"]
    (decided,) = [action for action in ends if action.operation == "approval"]
    assert (decided.name, decided.metadata["approval_id"]) == ("pay", run["decisions"][0]["id"])
    assert (decided.metadata["status"], decided.metadata["decided_by"]) == ("approved", "default")


async def test_paused_runs_hold_no_task(daemon):
    async def tasks():
        await daemon.run("plain", call("pay", amount=1))
        return len(asyncio.all_tasks())

    first, *_, last = [await tasks() for _ in range(30)]
    assert last < first + 10


async def test_an_idle_stream_gets_keep_alives(daemon, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.01)
    run = await daemon.run("plain", call("pay", amount=1))
    async with daemon.client.stream("GET", f"/v1/runs/{run.id}/events") as response:
        lines = response.aiter_lines()
        while not (line := await anext(lines)).startswith(":"):
            pass
    assert line == ": keep-alive"
