"""Agents for tests of what leaves the daemon. A prompt is the name of a tool to call, or else any text."""

import asyncio
from decimal import Decimal

from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, RequestUsage, RunContext, TextPart, ToolCallPart
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel
from structlog.testing import capture_logs

from edrid.agents import AgentDeps, RunInfo, hosted
from edrid.router import Event, Manager
from edrid.runs import StartRun
from tests.support.daemon import ROOT, write_project

CONFIG = """
[server]
database = "${DATABASE:-}"
max_running = "${MAX_RUNNING:-1000}"
max_queued = "${MAX_QUEUED:-10000}"

[agents.clerk]
class = "tests.support.clerk:clerk"
policy = "chosen"

[agents.hidden]
class = "tests.support.clerk:clerk"
expose = false
"""
ENV = {"PYTHONPATH": str(ROOT)}
"""For a daemon in a process of its own."""


def project(folder, extra, policy=""):
    return write_project(folder, f"{CONFIG}\n[policies.chosen]\n{policy}\n{extra}")


async def run_that_fails(daemon):
    with capture_logs():  # structlog's default renderer takes many seconds over a traceback's locals
        return await daemon.run("clerk", "fail")


async def scrape(daemon):
    """Each sample's value, by its name and then the values of its labels in the order of their names."""
    response = await daemon.client.get("/metrics")
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.raise_for_status().text)
        for sample in family.samples
    }


async def respond(messages, info):
    usage = RequestUsage(input_tokens=10, output_tokens=3, cost=Decimal("0.25"))
    last = messages[-1].parts[-1]
    word = last.content.split()[0] if last.part_kind == "user-prompt" else None
    if word == "fail":
        raise ModelHTTPError(418, "teapot", "private-error")
    if word in {tool.name for tool in info.function_tools}:
        return ModelResponse([ToolCallPart(word, {"note": "private-argument"}, "call-1")], usage=usage)
    return ModelResponse([TextPart("private-output")], usage=usage)


clerk = Agent(FunctionModel(respond, model_name="teapot"), deps_type=AgentDeps, instructions="private-rule")


@clerk.tool_plain
async def look(note: str):
    return "private-result"


@clerk.tool_plain(requires_approval=True)
async def refund(note: str):
    return "refunded"


@clerk.tool_plain
async def hang(note: str):
    await asyncio.Event().wait()


@clerk.tool_plain
async def linger(note: str):
    await asyncio.sleep(3)


@clerk.tool
async def delegate(ctx: RunContext[AgentDeps], note: str):
    return await ctx.deps.adispatch(StartRun(agent="hidden", prompt="hello"))


@clerk.tool
async def consult(ctx: RunContext[AgentDeps], note: str):
    await hosted("hidden").run("hello")
    await hosted("hidden").run("hello", usage=ctx.usage)


@clerk.tool
async def hand_over(ctx: RunContext[AgentDeps], note: str):
    await ctx.deps.adispatch(StartRun(agent="hidden", prompt="refund", mode="background"))
    return "handed over"


class Ticket(BaseModel):
    number: int


def deps_with_ticket(run: RunInfo, ticket: Ticket):
    return run


class Ping(Event[None]):
    pass


class SlowToStart(Manager):
    """Its setup lasts until a test sets `go`."""

    waiting = go = None

    async def setup(self):
        if SlowToStart.go:
            SlowToStart.waiting = True
            await SlowToStart.go.wait()
