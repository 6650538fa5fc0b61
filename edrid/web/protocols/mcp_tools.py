"""An agent as an MCP tool: its definition, its arguments, its progress and its result."""

from typing import Any

from edrid.agents import HostedAgent
from edrid.errors import Invalid
from edrid.web.protocols.outputs import is_object
from edrid.web.protocols.visit import Visit

Json = dict[str, Any]

_INPUT = {
    "type": "object",
    "properties": {
        "prompt": {
            "type": "string",
            "minLength": 1,
            "description": "The whole request, in plain words. The agent cannot see your conversation.",
        }
    },
    "required": ["prompt"],
    "additionalProperties": False,
}
_IN_META = ("user_id", "conversation_id", "metadata")
"""A model writes the arguments, and must not choose whose data a run sees. Its host writes `_meta`."""


def describe(agent: HostedAgent) -> Json:
    description = agent.description or f"Ask the agent {agent.name!r} to answer a question or do a task."
    tool: Json = {"name": agent.name, "description": description, "inputSchema": _INPUT}
    if (schema := agent.output_schema) is not None:
        tool["outputSchema"] = schema | {"type": "object"} if is_object(schema) else _wrapped(schema)
    return tool


def run_fields(arguments: Json, meta: Json) -> Json:
    if arguments.keys() != {"prompt"} or not isinstance(arguments["prompt"], str):
        raise Invalid("This tool takes one argument, `prompt`, which is a string.")
    return arguments | {name: meta.get(f"edrid/{name}") for name in _IN_META}


def progress(name: str, data: Any) -> str | None:
    if name == "tool_call":
        return f"Calling {data['name']}."
    if name == "tool_result":
        return f"{data['name']} returned."
    return f"The run {data.id} is {data.status}." if name == "status" and not data.finished else None


def result(agent: HostedAgent, visit: Visit) -> Json:
    run = visit.run
    if error := visit.failure:
        outcome = failure(error.message)
    elif not run.finished:  # a pause is not an answer, and has no output to fit the schema
        outcome = failure(visit.answer)
    else:
        structured = run.output if is_object(agent.output_schema) else {"result": run.output}
        outcome = {"content": _text(visit.answer), "structuredContent": structured, "isError": False}
    return outcome | {"_meta": {"edrid/run_id": run.id, "edrid/status": run.status}}


def failure(message: str) -> Json:
    return {"content": _text(message), "isError": True}


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def _wrapped(schema: Json) -> Json:
    """Before 2026 structured content must be an object. Clients know this wrapper, and take it off."""
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], **definitions}
