"""Gates on agents that rename tools, rewrite arguments or have a model that repeats call ids."""

import asyncio
import json
import sys

import pytest

from tests.support.daemon import PATIENCE
from tests.support.inprocess import served
from tests.support.mcp_server import COMMAND

APP = """
import asyncio
import json
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator
from pydantic_ai import (
    Agent, FunctionToolset, ModelResponse, TextOutput, TextPart, Tool, ToolCallPart, ToolOutput,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from edrid.agents import hosted

effects = []
stalls = []
stalled = asyncio.Event()


async def script(messages, info):
    steps = json.loads(messages[0].parts[-1].content)
    step = sum(message.kind == "response" for message in messages)
    if step and stalls:
        stalled.set()
        await stalls.pop().wait()
    if step == len(steps):
        return ModelResponse([TextPart("done")])
    return ModelResponse([ToolCallPart(tool, json.dumps(args), "call_0") for tool, args in steps[step]])


async def pay(amount: int):
    effects.append(amount)


async def convert(amount: Annotated[int, AfterValidator(lambda amount, info: amount * info.context)]):
    effects.append(amount)


async def delegate():
    await hosted("submitting").run(json.dumps([[["submit", {"amount": 1}]]]))


async def shout(text: str):
    return text.upper()


async def rename(ctx, tool):
    return replace(tool, name="shop_pay")


class Prefixing(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return toolset.prefixed("shop")


class Cents(AbstractCapability):
    async def before_tool_validate(self, ctx, *, call, tool_def, args):
        return args.replace("dollars", "amount")

    async def after_tool_validate(self, ctx, *, call, tool_def, args):
        return {"amount": args["amount"] * 100}


model = FunctionModel(script)
late = [FunctionToolset([pay]).prefixed("shop")]

plain = Agent(model, tools=[pay, delegate, Tool(pay, name="gated", requires_approval=True)])
prepared = Agent(model, tools=[Tool(pay, prepare=rename)])
prefixed = Agent(model, tools=[pay], capabilities=[Prefixing()])
hooked = Agent(model, tools=[pay], capabilities=[Cents()])
converting = Agent(model, tools=[convert], validation_context=3)
submitting = Agent(model, toolsets=late, output_type=ToolOutput(pay, name="submit"))
shouting = Agent(model, toolsets=late, output_type=TextOutput(shout))
"""

CONFIG = """
[agents]
plain = { class = "gates_app:plain" }
repeatable = { class = "gates_app:plain", confirm = ["pay"], idempotent = ["pay"] }
prepared = { class = "gates_app:prepared", confirm = ["pay"] }
prefixed = { class = "gates_app:prefixed", confirm = ["pay"] }
hooked = { class = "gates_app:hooked", confirm = ["pay"] }
converting = { class = "gates_app:converting", confirm = ["convert"] }
submitting = { class = "gates_app:submitting", confirm = ["submit"] }
shouting = { class = "gates_app:shouting", confirm = ["shop_pay"] }
"""


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path, CONFIG, gates_app=APP) as daemon:
        daemon.app = sys.modules["gates_app"]
        yield daemon


async def start(daemon, agent, *steps):
    """Each step is a list of `(tool, args)`. Every call has the same id."""
    return (await daemon.run(agent, json.dumps(steps), mode="background")).id


async def settled(daemon, run_id):
    async with asyncio.timeout(PATIENCE):
        while (run := (await daemon.client.get(f"/v1/runs/{run_id}")).json())["status"] in (
            "queued",
            "running",
        ):
            await asyncio.sleep(0.01)
    return run


async def approve(daemon, run_id, **fields):
    """The arguments that the run asked about."""
    [approval] = (await settled(daemon, run_id))["approvals"]
    assert approval["kind"] == "confirm"
    response = await daemon.client.post(f"/v1/approvals/{approval['id']}", json={"approved": True, **fields})
    assert response.status_code == 200, response.text
    return approval["args"]


@pytest.mark.parametrize("agent", ["plain", "repeatable"])
async def test_a_call_after_a_restart_inherits_nothing_from_an_earlier_one_with_its_id(daemon, agent):
    daemon.app.stalls.append(asyncio.Event())
    run_id = await start(daemon, agent, [("pay", {"amount": 1})], [("pay", {"amount": 2})])
    if agent == "repeatable":
        await approve(daemon, run_id)
    await asyncio.wait_for(daemon.app.stalled.wait(), PATIENCE)
    await daemon.restart()
    if agent == "repeatable":
        assert await approve(daemon, run_id) == {"amount": 2}
    assert (await settled(daemon, run_id))["status"] == "succeeded"
    assert daemon.app.effects == [1, 2]


async def test_a_free_and_a_gated_call_with_one_id_fail_before_either_runs(daemon):
    run_id = await start(daemon, "plain", [("pay", {"amount": 1}), ("gated", {"amount": 2})])
    assert (await settled(daemon, run_id))["error"]["kind"] == "model-misbehaved"
    assert daemon.app.effects == []


@pytest.mark.parametrize("agent", ["prepared", "prefixed"])
async def test_a_tool_that_is_renamed_during_the_run_stays_gated(daemon, agent):
    run_id = await start(daemon, agent, [("shop_pay", {"amount": 1})])
    assert (await settled(daemon, run_id))["status"] == "paused"
    assert daemon.app.effects == []
    await approve(daemon, run_id)
    await settled(daemon, run_id)
    assert daemon.app.effects == [1]


@pytest.mark.parametrize(
    ("agent", "call"), [("submitting", ("submit", {"amount": 1})), ("plain", ("delegate", {}))]
)
async def test_confirm_that_names_an_output_function_is_an_error_and_no_open_gate(daemon, agent, call):
    run = await settled(daemon, await start(daemon, agent, [call]))
    assert daemon.app.effects == []
    assert "'submit' matches no tool" in run["error"]["message"]


async def test_a_right_name_in_confirm_does_not_stop_an_output_function(daemon):
    assert (await settled(daemon, await start(daemon, "shouting")))["output"] == "DONE"


@pytest.mark.parametrize(
    ("agent", "call", "amount"),
    [("hooked", ("pay", {"dollars": 2}), 200), ("converting", ("convert", {"amount": 2}), 6)],
)
async def test_what_hooks_and_the_validation_context_make_is_shown_and_runs(daemon, agent, call, amount):
    run_id = await start(daemon, agent, [call])
    assert await approve(daemon, run_id) == {"amount": amount}
    assert (await settled(daemon, run_id))["status"] == "succeeded"
    assert daemon.app.effects == [amount]


async def test_an_edit_that_only_the_run_can_validate_is_shown_again_as_it_would_run(daemon):
    run_id = await start(daemon, "converting", [("convert", {"amount": 2})])
    await approve(daemon, run_id, args={"amount": 5})
    assert await approve(daemon, run_id) == {"amount": 15}
    await settled(daemon, run_id)
    assert daemon.app.effects == [15]


async def test_confirm_covers_an_mcp_tool_whose_schema_checks_an_edit(tmp_path):
    config = f"""
    agents.clerk = {{ class = "gates_app:plain", mcp = ["files"], confirm = ["echo"] }}
    mcp.files.command = {json.dumps(COMMAND)}
    """
    async with served(tmp_path, config, gates_app=APP) as daemon:
        run_id = await start(daemon, "clerk", [("echo", {"text": "proposed"})])
        [approval] = (await settled(daemon, run_id))["approvals"]
        wrong = {"approved": True, "args": {"text": 1}}
        assert (await daemon.client.post(f"/v1/approvals/{approval['id']}", json=wrong)).status_code == 422
        assert await approve(daemon, run_id, args={"text": "edited"}) == {"text": "proposed"}
        run = await settled(daemon, run_id)
        messages = (await daemon.client.get(f"/v1/conversations/{run['conversation_id']}")).json()["messages"]
        assert messages[2]["parts"][0]["content"] == "echo edited"
