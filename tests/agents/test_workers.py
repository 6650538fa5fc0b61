"""`AgentBase`, `AgentDeps` and `BaseAgentWorker` on a bare router, as in a user's unit test."""

import asyncio
import threading

import msgspec
import pytest
from pydantic_ai import Agent, RunContext

from edrid.agents import AgentBase, AgentDeps, BaseAgentWorker, ToolResponse
from edrid.errors import UsageError
from edrid.router import Event, Manager, Response, Router, call


class Found(ToolResponse):
    status: str

    @property
    def tool_result(self):
        return self.status


class Find(Event[Found]):
    order: str = ""


class Answer(Response):
    text: str


class Ask(Event[Answer]):
    pass


def order_status(ctx: RunContext[AgentDeps]) -> str:
    return ctx.deps.dispatch(Find(), timeout=30)


class SupportAgent(AgentBase[AgentDeps, str]):
    def build_agent(self):
        return Agent(self.model_name, deps_type=AgentDeps, tools=[order_status])


class Orders(Manager):
    async def solve_req_find(self, event: Find):
        await asyncio.sleep(60 if event.order == "slow" else 0)
        return Found("shipped")


class Support(BaseAgentWorker[Ask]):
    agents = [SupportAgent]
    agent_configs = {SupportAgent: {"model_name": "test"}}

    def do(self, event):
        return Answer(self.agent[SupportAgent].run_sync("hi").output)


class AsyncSupport(Support):
    async def setup(self):
        super().setup()

    async def do(self, event):
        return Answer((await self.agent[SupportAgent].run("hi")).output)


@pytest.fixture
async def router():
    router = Router()
    async with router.running(Orders()):
        yield router


@pytest.mark.parametrize("worker", [Support, AsyncSupport])
async def test_a_workers_agent_reaches_a_manager_through_its_tools(router, worker):
    async with router.running(worker()):
        assert (await router.request(Ask())).text == '{"order_status":"shipped"}'


async def test_dispatch_returns_a_tool_result_or_else_the_response(router):
    async with router.running(worker := Support()):
        deps = worker.agent_deps(SupportAgent)
        assert deps.resources is worker
        assert await deps.adispatch(Find()) == await call(deps.dispatch, Find()) == "shipped"
        assert isinstance(await deps.adispatch(Ask()), Answer)
        with pytest.raises(TimeoutError):
            await call(lambda: deps.dispatch(Find("slow"), timeout=0.01))


async def test_blocking_calls_on_the_loop_raise_at_once_and_name_the_async_way(router):
    async with router.running(worker := Support()):
        with pytest.raises(UsageError, match="adispatch"):
            worker.agent_deps(SupportAgent).dispatch(Find())
        with pytest.raises(UsageError, match=r"agent\.run\("):
            worker.agent[SupportAgent].run_sync("hi")


async def test_dispatches_from_one_worker_never_block_each_other():
    everyone = asyncio.Barrier(60)

    class Meeting(Manager):
        async def solve_req_find(self, event: Find):
            await everyone.wait()
            return Found("met")

    router = Router()
    async with router.running(Meeting()), router.running(Support()):
        answers = await asyncio.gather(*(router.request(Ask(), 120) for _ in range(60)))
    assert all("met" in answer.text for answer in answers)


async def test_setup_runs_once_and_takes_its_overrides(router):
    built = []

    class Custom(Support):
        agent_configs = {}

        def agent_kwargs(self, agent_cls):
            built.append(threading.get_ident())
            return {"model_name": "test", "name": "renamed"}

        def agent_deps(self, agent_cls):
            return AgentDeps(lambda event, timeout: "faked")

    async with router.running(worker := Custom()):
        assert ["faked" in (await router.request(Ask())).text for _ in range(2)] == [True, True]
        assert await worker.agent_deps(SupportAgent).adispatch(Find()) == "faked"
    assert (len(built), worker.agent[SupportAgent].name) == (1, "renamed")


async def test_setup_refuses_missing_arguments_and_equal_names(router):
    class Unconfigured(Support):
        agent_configs = {}

    class Twins(Support):
        agents = [SupportAgent, type("Support", (SupportAgent,), {})]

    for worker, error in ((Unconfigured(), KeyError), (Twins(), ValueError)):
        worker.router = router
        with pytest.raises(error, match="SupportAgent"):
            worker.setup()
    with pytest.raises(RuntimeError, match="no router"):
        Support().setup()


@pytest.mark.parametrize(
    ("name", "default"),
    [("ClaimDebateJudgeAgent", "claim_debate_judge"), ("HTTPProbe", "http_probe"), ("Agent", "agent")],
)
def test_the_default_name_comes_from_the_class(name, default):
    assert type(name, (SupportAgent,), {}).default_name() == default


async def test_an_agent_runs_alone_once_it_has_deps():
    agent = SupportAgent(model_name="test")
    assert (agent.framework, agent.provider, agent.output_mode, agent.version) == (
        "pydantic_ai",
        "unknown",
        "unknown",
        None,
    )
    with pytest.raises(UsageError, match="bind_deps"):
        await agent.run("hi")
    assert agent.bind_deps(AgentDeps(lambda event, timeout: "faked")) is agent
    assert "faked" in (await agent.run("hi")).output


def test_tool_result_is_required_and_is_not_a_field():
    class Incomplete(ToolResponse):
        pass

    with pytest.raises(TypeError, match="abstract"):
        Incomplete()
    assert msgspec.to_builtins(Found("a")) == {"status": "a"}
