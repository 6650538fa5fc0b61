"""An application for the dashboard's tests. A prompt of `TOOL {json}` makes the model call that tool."""

import asyncio
import json

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from edrid.agents import hosted

CONFIG = """
[agents.support]
class = "tests.inspector.shop:support"
policy = "everything"
confirm = ["refund"]

[agents.notes]
class = "tests.inspector.shop:notes"
policy = "messages"

[policies.everything]
include_model_requests = true
include_model_responses = true
include_tool_arguments = true
include_tool_results = true
include_error_messages = true

[policies.messages]
include_model_requests = true
"""

refunds = []
lingering, gate = asyncio.Event(), asyncio.Event()


async def respond(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind != "user-prompt":
        return ModelResponse([TextPart(f"done: {last.content}")])
    tool, _, arguments = last.content.partition(" ")
    if arguments.startswith("{"):
        return ModelResponse([ToolCallPart(tool, json.loads(arguments))])
    return ModelResponse([TextPart(f"turn {len(messages) // 2 + 1}: {last.content}")])


async def lookup(order: str) -> str:
    return f"{order} has shipped"


async def explode(reason: str) -> str:
    raise ConnectionError(reason)


async def linger() -> str:
    lingering.set()
    await gate.wait()
    return "released"


async def delegate() -> str:
    return (await hosted("notes").run("hello")).output


async def refund(order: str, cents: int) -> str:
    refunds.append((order, cents))
    return f"refunded {cents}"


support = Agent(
    FunctionModel(respond), instructions="Be brief.", tools=[lookup, explode, linger, delegate, refund]
)
notes = Agent(FunctionModel(respond), tools=[lookup, explode])
