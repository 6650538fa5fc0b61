"""The application that bench.py serves."""

import asyncio

from pydantic_ai import Agent, FunctionToolset, RunContext, Tool

from edrid.agents import AgentBase, AgentDeps, BaseAgentWorker, ToolResponse
from edrid.router import Event, Manager, Response, api


async def lookup(key: str) -> str:
    """Return the value stored under a key."""
    return f"value-of-{key}"


existing = Agent("openai-chat:scripted", tools=[lookup])
fifty, five_hundred = (
    FunctionToolset([lookup, *(Tool(lookup, name=f"tool_{n}") for n in range(1, count))])
    for count in (50, 500)
)


class Value(ToolResponse):
    value: str

    @property
    def tool_result(self):
        return self.value


class Find(Event[Value]):
    key: str


@api("/tasks", method="GET")
class CountTasks(Event[Value]):
    pass


class Store(Manager):
    async def solve_req_find(self, event: Find):
        return Value(await lookup(event.key))

    async def solve_req_count(self, event: CountTasks):
        return Value(str(len(asyncio.all_tasks())))


def on_thread(key: str) -> str:
    return f"value-of-{key}"


def dispatching(ctx: RunContext[AgentDeps], key: str) -> str:
    return ctx.deps.dispatch(Find(key))


async def large(size: int) -> str:
    return "x" * size


async def gated() -> str:
    return "approved"


async def fail() -> str:
    raise ValueError


class Plain(AgentBase):
    def build_agent(self):
        return Agent(self.model, deps_type=AgentDeps, tools=[lookup])


class Answer(Response):
    output: str


@api("/ask")
class Ask(Event[Answer]):
    prompt: str


class Asker(BaseAgentWorker[Ask]):
    agents = [Plain]
    agent_configs = {Plain: {"model_name": "openai-chat:scripted"}}

    async def do(self, event):
        return Answer((await self.agent[Plain].run(event.prompt)).output)
