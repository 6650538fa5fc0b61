import inspect
import json

import pytest
from pydantic_ai.capabilities import AbstractCapability, RetryOnModelErrors, ToolSearch

from edrid.agents.fusion import HOOKS, has_hook
from edrid.agents.lifecycle import _Audit
from edrid.runs.journal import Journal
from tests.support.desk import call
from tests.support.inprocess import served

APP = """
from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.capabilities import Hooks, ToolSearch

async def pay(): return "paid"
async def rare(): return "found"

async def again(ctx: RunContext, given: str):
    options = {"search": {"capabilities": [ToolSearch(max_results=1)]}, "id": {"run_id": ctx.run_id}}
    return (await ctx.agent.run("call pay", model=ctx.model, **options.get(given, {}))).output

async def count(ctx: RunContext):
    return len(ctx.root_capability.capabilities)

tools = [pay, again, count, Tool(rare, defer_loading=True)]
plain = Agent(tools=tools)
own_search = Agent(tools=tools, capabilities=[ToolSearch(tool_description="Find one.")])
hooked = Agent(tools=tools, capabilities=[Hooks()])
"""
AGENTS = ("plain", "own_search", "hooked")
CONFIG = "[agents]\n" + "".join(
    f'{name} = {{ class = "fused:{name}", model = "openai-chat:scripted", confirm = ["pay"] }}\n'
    for name in AGENTS
)


@pytest.fixture
async def daemon(tmp_path, llm):
    async with served(tmp_path, CONFIG, llm=llm, fused=APP) as daemon:
        yield daemon


@pytest.mark.parametrize("kind", [_Audit, Journal, RetryOnModelErrors])
def test_fusing_loses_none_of_a_parts_hooks(kind):
    public = [
        name for name, _ in inspect.getmembers(AbstractCapability, inspect.isfunction) if name[0] != "_"
    ]
    # A fused capability is made for one run, and has an ordering of its own.
    assert {name for name in public if has_hook(kind, name)} - {"for_run", "get_ordering"} <= set(HOOKS)


def test_the_tool_search_has_no_hook_that_a_part_could_hide():
    assert not [hook for hook in HOOKS if has_hook(ToolSearch, hook)]


async def test_only_an_agent_with_the_defaults_gets_no_further_capability(daemon):
    outputs = [(await daemon.run(agent, call("count"))).output for agent in AGENTS]
    assert outputs == ["done: 2", "done: 3", "done: 5"]  # beside request hooks, the retries are apart


@pytest.mark.parametrize("agent", AGENTS)
async def test_gates_and_tool_search_both_work(daemon, agent):
    assert (await daemon.run(agent, call("pay"))).status == "paused"
    search = call("search_tools", queries=["rare"])
    assert (await daemon.run(agent, f"{search}\n{call('rare')}")).output.endswith("| found")
    offered = json.dumps((await daemon.run(agent, "show request")).output)
    assert "search_tools" in offered
    assert ("Find one." in offered) == (agent == "own_search")


@pytest.mark.parametrize("given", ["nothing", "search", "id"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_run_of_the_same_agent_that_a_tool_starts_itself_is_not_taken_for_the_hosted_one(
    daemon, agent, given
):
    run = await daemon.run(agent, call("again", given=given))
    assert (run.output, run.usage.requests) == ("done: done: paid", 2)
    assert {action.name for action in daemon.actions if action.namespace == "tool"} == {"again"}
