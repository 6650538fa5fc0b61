"""Enough runs at once for them to take their work in stages."""

import asyncio
import itertools
import sys

import pytest

from edrid.agents import stages
from tests.support.desk import call
from tests.support.inprocess import served

CONFIG = """
[agents.shop]
model = "openai-chat:scripted"
tools = ["staged:pay"]
"""
APP = """
paid = []

async def pay(order: int):
    paid.append(order)
    return f"paid {order}"
"""


@pytest.mark.parametrize(("runs", "order"), [(3, "aabbcc"), (4, "abcdabcd")])
async def test_only_a_crowd_takes_turns(runs, order):
    steps = []

    async def run(name):
        with stages.in_flight():
            await asyncio.sleep(0)
            steps.append(name)
            await stages.next_stage()
            steps.append(name)
            await asyncio.sleep(0)

    await asyncio.gather(*map(run, "abcd"[:runs]))
    assert "".join(steps) == order


@pytest.mark.parametrize("mode", ["wait", "stream"])
async def test_a_cancel_at_any_stage_loses_no_result_and_spoils_no_conversation(
    tmp_path, llm, monkeypatch, mode
):
    """The application's own code cancels the run's task, which counts as any other cancel."""
    stages_left = 0

    class CancellingCount(int):
        def __le__(self, _):
            nonlocal stages_left
            stages_left -= 1
            if stages_left == 0:
                [run] = [task for task in asyncio.all_tasks() if task.get_coro().__qualname__ == "Turn.play"]
                run.cancel()
            return True

    monkeypatch.setattr(stages, "_WORTH_STAGING", CancellingCount())
    async with served(tmp_path, CONFIG, llm=llm, staged=APP) as daemon:
        for stage in itertools.count(1):
            stages_left, name = stage, str(stage)
            body = {"prompt": call("pay", order=stage), "conversation_id": name, "mode": mode}
            answer = await daemon.client.post("/v1/agents/shop/runs", json=body)
            run = (await daemon.client.get(answer.headers["location"])).json()
            if stages_left > 0:
                break
            assert run["status"] == "cancelled"
            later = await daemon.run("shop", "show", conversation_id=name)
            assert (f"paid {stage}" in later.output) == (stage in sys.modules["staged"].paid)
        assert (run["output"], stage > 20) == (f"done: paid {stage}", True)
