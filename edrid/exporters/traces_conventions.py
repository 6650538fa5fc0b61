"""An action in the words of OpenTelemetry's semantic conventions for generative AI.

Content is whatever the action holds. Limits and redactors may have given it any shape, so none is assumed.
"""

from itertools import groupby
from typing import Any

from opentelemetry.trace import SpanKind

from edrid.audit import AgentAction, AgentActionOutcome
from edrid.encoding import encode

Json = dict[str, Any]

_OPERATIONS = {
    ("agent", "run"): "invoke_agent",
    ("model", "request"): "chat",
    ("tool", "execute"): "execute_tool",
}
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}
_NOT_EDRIDS = ("traceparent", "tool_call_id", "finish_reason")


def at_start(action: AgentAction) -> tuple[str, SpanKind, Json]:
    """The span's name, kind and first attributes."""
    operation = _OPERATIONS.get((action.namespace, action.operation))
    verb = operation or f"{action.namespace}.{action.operation}"
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": action.agent,
        "gen_ai.conversation.id": action.conversation_id,
        "edrid.run_id": action.edri_event_id and str(action.edri_event_id),
        "edrid.action_id": str(action.action_id),
        "edrid.attempt": action.attempt,
    }
    if operation in ("invoke_agent", "chat"):
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(action.provider or "", action.provider)
        attributes["gen_ai.request.model"] = action.model
    elif action.namespace in ("tool", "mcp"):
        attributes["gen_ai.tool.name"] = action.name
        attributes["gen_ai.tool.call.id"] = action.metadata.get("tool_call_id")
    if action.namespace == "mcp":
        verb = attributes["mcp.method.name"] = action.operation.replace(".", "/")
    if action.request is not None:
        attributes |= _request(operation, action.request)
    kind = SpanKind.CLIENT if action.namespace in ("model", "mcp") else SpanKind.INTERNAL
    return f"{verb} {action.name}" if action.name else verb, kind, _present(attributes)


def at_end(action: AgentAction) -> Json:
    attributes: Json = {
        f"edrid.{name}": value if isinstance(value, str | int | float | None) else _json(value)
        for name, value in action.metadata.items()
        if name not in _NOT_EDRIDS
    }
    attributes["edrid.outcome"] = action.outcome and action.outcome.value
    if action.usage:
        attributes |= {name: action.usage.get(counter) for counter, name in _USAGE.items()}
    if reason := action.metadata.get("finish_reason"):
        attributes["gen_ai.response.finish_reasons"] = [reason]
    if action.outcome is AgentActionOutcome.TIMEOUT:
        attributes["error.type"] = "timeout"
    elif action.outcome is AgentActionOutcome.ERROR:
        attributes["error.type"] = (action.error or {}).get("type", "_OTHER")
        attributes["http.response.status_code"] = (action.error or {}).get("status_code")
    if action.response_data is not None:
        operation = _OPERATIONS.get((action.namespace, action.operation))
        attributes |= _response(operation, action.response_data, reason or "stop")
    return _present(attributes)


def _request(operation: str | None, content: Any) -> Json:
    match operation, content:
        case "invoke_agent", _:
            return {"gen_ai.input.messages": _json([{"role": "user", "parts": _prompt(content)}])}
        case "chat", [*_, last]:
            messages = [each for message in content for each in _messages(message)]
            instructions = last.get("instructions") if isinstance(last, dict) else None
            return {
                "gen_ai.input.messages": _json(messages),
                "gen_ai.system_instructions": _json([_text(instructions)]) if instructions else None,
            }
        case "execute_tool", _:
            return {"gen_ai.tool.call.arguments": _json(content)}
    return {"edrid.request": _json(content)}


def _response(operation: str | None, content: Any, reason: str) -> Json:
    match operation, content:
        case "chat", {"parts": [*parts]}:
            parts = [each for part in parts for each in _parts(part)]
        case "chat" | "invoke_agent", _:
            parts = [_text(content)]
        case "execute_tool", _:
            return {"gen_ai.tool.call.result": _json(content)}
        case _:
            return {"edrid.response": _json(content)}
    return {"gen_ai.output.messages": _json([{"role": "assistant", "parts": parts, "finish_reason": reason}])}


def _messages(message: Any) -> list[Json]:
    """Pydantic AI puts the parts of several roles in one request."""
    match message:
        case {"kind": kind, "parts": [*parts]}:
            return [
                {"role": role, "parts": [each for part in group for each in _parts(part)]}
                for role, group in groupby(parts, lambda part: _role(kind, part))
            ]
    return [{"role": "user", "parts": [_text(message)]}]


def _role(message_kind: Any, part: Any) -> str:
    match message_kind, part:
        case "response", _:
            return "assistant"
        case _, {"part_kind": "system-prompt"}:
            return "system"
        case _, {"part_kind": "tool-return"}:
            return "tool"
    return "user"


def _parts(part: Any) -> list[Json]:
    match part:
        case {"tool_call_id": call_id, "tool_name": name, "args": arguments}:
            return [{"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}]
        case {"tool_call_id": call_id, "content": content}:
            return [{"type": "tool_call_response", "id": call_id, "response": content}]
        case {"part_kind": "thinking", "content": content}:
            return [{**_text(content), "type": "reasoning"}]
        case {"content": content}:
            return _prompt(content)
    return [_text(part)]


def _prompt(content: Any) -> list[Json]:
    return [_text(each) for each in (content if isinstance(content, list) else [content])]


def _text(content: Any) -> Json:
    return {"type": "text", "content": content if isinstance(content, str) else _json(content)}


def _json(value: Any) -> str:
    return encode(value).decode()


def _present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}
