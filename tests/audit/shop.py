"""The application that the daemon in test_daemon.py serves. Each marker is in a position of its own."""

import asyncio

from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.capabilities import RetryOnModelErrors

from edrid.agents import AgentBase, AgentDeps, BaseAgentWorker, hosted
from edrid.audit import AgentAction, AgentActionPolicy
from edrid.router import Event, Manager, Response, api
from edrid.runs import StartRun
from edrid.tools import tool

MODEL = "openai-chat:scripted"


class Text(Response):
    text: str


class Find(Event[Text]):
    text: str


class Orders(Manager):
    async def solve_req_find(self, event: Find) -> Text:
        return Text("MARK_ANSWERED")


class Stuck(Manager):
    async def solve_req_never(self, event: AgentAction) -> None:
        await asyncio.Event().wait()


def lookup(ctx: RunContext[AgentDeps], key: str) -> str:
    ctx.deps.dispatch(Find("MARK_DISPATCHED"))
    return "MARK_RESULT"


async def explode() -> str:
    raise ValueError("MARK_EXCEPTION")


async def refuse() -> str:
    raise ModelRetry("MARK_RETRY")


async def hang() -> str:
    await asyncio.Event().wait()


async def refund(amount: int) -> str:
    return "refunded"


async def delegate(prompt: str) -> str:
    return (await hosted("notes").run(prompt)).output


def hand_over(ctx: RunContext[AgentDeps], prompt: str) -> str:
    return ctx.deps.dispatch(StartRun(agent="notes", prompt=prompt))


failures = [ConnectionError("MARK_EXCEPTION")]


@tool(idempotent=True, retries=1)
async def flaky() -> str:
    """Works the second time."""
    if failures:
        raise failures.pop()
    return "worked"


quick_retries = RetryOnModelErrors(initial_delay=0)


def build():
    return Agent(MODEL, deps_type=AgentDeps, tools=[lookup], instructions="MARK_INSTRUCTIONS")


plain = build()


class ClerkAgent(AgentBase[AgentDeps, str]):
    provider = "acme"
    model_version = "m1"
    prompt_version = "p1"
    output_mode = "text"

    def build_agent(self):
        return Agent(self.model, deps_type=AgentDeps, tools=[lookup])


class CandidAgent(ClerkAgent):
    pass


@api("/ask")
class Ask(Event[Text]):
    prompt: str


class Desk(BaseAgentWorker[Ask]):
    agents = [CandidAgent]
    agent_configs = {CandidAgent: {"model_name": MODEL}}

    def agent_action_policy(self, agent_cls):
        return AgentActionPolicy(include_tool_results=True)

    def do(self, event: Ask) -> Text:
        return Text(self.agent[CandidAgent].run_sync(event.prompt).output)


def scrub(value):
    return {**value, "note": "scrubbed"}
