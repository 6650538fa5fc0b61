"""The support agent, and a worker that serves it under the shop's own API."""

import os

from pydantic_ai import Agent

from edrid.agents import AgentBase, AgentDeps, BaseAgentWorker
from edrid.router import Event, Response, api
from edrid.tools.pydantic_ai import pydantic_ai_tool
from shop.tools import order_status, refund


class SupportAgent(AgentBase[AgentDeps, str]):
    prompt_version = "1"

    def build_agent(self) -> Agent[AgentDeps, str]:
        return Agent(
            self.model,
            deps_type=AgentDeps,
            instructions="You work at a coffee shop's help desk. Look orders up; never guess. Be brief.",
            tools=[order_status, pydantic_ai_tool(refund)],
        )

    async def answer(self, question: str) -> str:
        return (await self.run(question)).output


class Answer(Response):
    text: str


@api("/ask")
class Ask(Event[Answer]):
    """Ask the help desk one question."""

    question: str


class HelpDesk(BaseAgentWorker[Ask]):
    agents = [SupportAgent]
    agent_configs = {SupportAgent: {"model_name": os.environ.get("MODEL") or "stand-in"}}

    async def do(self, event: Ask) -> Answer:
        return Answer(await self.agent[SupportAgent].answer(event.question))
