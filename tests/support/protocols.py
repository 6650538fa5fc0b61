"""Agents for the tests of the OpenAI, MCP and AG-UI routes. The prompt scripts their model.

`lookup`, `refund` or `hold` as the prompt's first word calls that tool. `flaky` streams half an answer and
breaks, once. `fail` makes the model raise. Anything else is echoed.
"""

import asyncio
import json
import re
from contextlib import asynccontextmanager

from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, ModelRetry, RunContext, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from structlog.testing import capture_logs

from edrid.testing import serve
from tests.support.daemon import PATIENCE, write_project

KEY, NARROW_KEY, WATCHER_KEY = "main-key", "narrow-key", "watcher-key"
SECRET = "text-of-an-exception"
PIXEL = "iVBORw0KGgo="

CONFIG = f"""
[auth.keys]
main = {{ key = "{KEY}", scopes = ["run", "approve"] }}
narrow = {{ key = "{NARROW_KEY}", agents = ["clerk"] }}
watcher = {{ key = "{WATCHER_KEY}", scopes = ["inspect"] }}

[agents.clerk]
class = "{__name__}:clerk"
description = "Answers questions about orders."
confirm = ["refund"]

[agents.grader]
class = "{__name__}:grader"

[agents.fussy]
class = "{__name__}:fussy"

[agents.hidden]
class = "{__name__}:clerk"
expose = false
"""
OUTLINER = f'[agents.outliner]\nclass = "{__name__}:outliner"'


class Seen:
    """What the model and the tools saw in the current test."""

    def __init__(self):
        self.requests = []
        self.streamed = 0
        self.effects = []
        self.logs = []
        self.holding = asyncio.Event()
        self.release = asyncio.Event()

    @property
    def transcript(self):
        """The last request's parts, as (kind, content)."""
        parts = (part for message in self.requests[-1] for part in message.parts)
        return [(part.part_kind, getattr(part, "content", None) or part.args) for part in parts]


seen = Seen()


async def respond(messages, info):
    seen.requests.append(messages)
    last = messages[-1].parts[-1]
    if info.output_tools:
        return ModelResponse([TextPart("Hm."), ToolCallPart(info.output_tools[0].name, {"mark": 7})])
    if isinstance(last, ToolReturnPart):
        return ModelResponse([TextPart(f"done: {last.content}")])
    if "Say that it is fine." in last.content:
        return ModelResponse([TextPart("echo: fine")])
    prompt = last.content if isinstance(last.content, str) else last.content[0]
    word = prompt.split()[0]
    if word == "fail":
        raise RuntimeError(SECRET)
    if word in ("lookup", "refund", "hold"):
        return ModelResponse([TextPart("One moment."), ToolCallPart(word, {"order": "A1"})])
    return ModelResponse([TextPart(f"echo: {prompt}")])


async def stream(messages, info):
    seen.streamed += 1
    response = await respond(messages, info)
    for position, word in enumerate(re.findall(r"\S+\s*", response.text)):
        yield word
        await asyncio.sleep(0)
        if "flaky" in response.text and position == 1 and seen.streamed == 1:
            await seen.release.wait()
            raise ModelConnectionError("scripted", "broke")
    for index, call in enumerate(response.tool_calls):
        yield {index: DeltaToolCall(call.tool_name, json.dumps(call.args))}


model = FunctionModel(respond, stream_function=stream)
clerk = Agent(model, system_prompt="Own prompt.", instructions="Own instructions.")


@clerk.tool
async def lookup(ctx: RunContext, order: str) -> str:
    seen.effects.append("lookup")
    return f"{order} shipped"


@clerk.tool_plain
async def refund(order: str) -> str:
    seen.effects.append("refund")
    return "refunded"


@clerk.tool_plain
async def hold(order: str) -> str:
    seen.effects.append("hold")
    seen.holding.set()
    await seen.release.wait()
    return "released"


class Grade(BaseModel):
    mark: int


class Outline(Grade):
    parts: list["Outline"] = []


grader = Agent(model, output_type=Grade)
outliner = Agent(model, output_type=Outline)
fussy = Agent(model)


@fussy.output_validator
def only_fine(text: str) -> str:
    if "fine" not in text:
        raise ModelRetry("Say that it is fine.")
    return text


@asynccontextmanager
async def served(folder, config=CONFIG):
    seen.__init__()
    with capture_logs() as seen.logs:
        async with serve(write_project(folder, config)) as daemon:
            yield daemon


async def runs(daemon):
    return (await daemon.client.get("/v1/runs")).json()["runs"]


async def until(daemon, status):
    """The newest run, once it has this status."""
    async with asyncio.timeout(PATIENCE):
        while not (found := await runs(daemon)) or found[0]["status"] != status:
            await asyncio.sleep(0.01)
    return found[0]
