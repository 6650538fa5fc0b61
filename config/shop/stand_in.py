"""A stand-in for a language model: a few regular expressions that choose a tool and repeat its result."""

import json
import re
from collections.abc import AsyncIterator

from pydantic_ai import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

LABEL = "[stand-in model]"


def choose(prompt: str, tools: set[str]) -> list[ToolCallPart]:
    if "sales_summary" in tools:
        return [ToolCallPart("sales_summary", {})]
    orders = [order.upper() for order in re.findall(r"\b[A-Za-z]\d+\b", prompt)]
    amount = re.search(r"(?<!\w)\d+(\.\d+)?", prompt)
    if "refund" in prompt.lower() and orders and amount:
        return [ToolCallPart("refund", {"order": orders[0], "amount": float(amount[0])})]
    return [ToolCallPart("order_status", {"order": order}) for order in orders[:10]]


async def respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if isinstance(last, UserPromptPart):
        calls = choose(str(last.content), {tool.name for tool in info.function_tools})
        return ModelResponse(calls or [TextPart(f'{LABEL} Try "Where is A1?" or "Refund $150 on B2".')])
    results = [part.content for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
    texts = [result["error"]["message"] if isinstance(result, dict) else str(result) for result in results]
    return ModelResponse([TextPart(" ".join([LABEL, *texts]))])


async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    response = await respond(messages, info)
    for index, call in enumerate(response.tool_calls):
        yield {index: DeltaToolCall(call.tool_name, json.dumps(call.args))}
    for word in re.findall(r"\S+\s*", response.text or ""):
        yield word


model = FunctionModel(respond, stream_function=stream, model_name="stand-in")
