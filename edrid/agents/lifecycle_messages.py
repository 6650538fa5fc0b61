"""What the audit shows of Pydantic AI's messages: a fixed list of attributes, each under its own switch."""

from typing import Any

from pydantic_ai import DeferredToolRequests, messages
from pydantic_core import from_json

from edrid.audit import TRUNCATED, WITHHELD, AgentActionPolicy, is_subclass, project_fields

_PROSE = (
    messages.UserPromptPart,
    messages.TextPart,
    messages.SystemPromptPart,
    messages.ThinkingPart,
    messages.CompactionPart,
    messages.FilePart,
    messages.InstructionDeltaPart,
)
_ATTRIBUTES = (
    (messages.BinaryContent, ("kind", "media_type", "data")),
    (messages.FileUrl, ("kind", "url")),
    (messages.UploadedFile, ("kind", "file_id")),
    (messages.TextContent, ("kind", "content")),
    (messages.SpeechPart, ("part_kind", "transcript")),
    (messages.ToolAvailabilityDeltaPart, ("part_kind", "tools_added", "tools_removed")),
    (messages.CapabilityLoadDeltaPart, ("part_kind", "loaded", "unloaded")),
    (messages.ModelSettingsDeltaPart, ("part_kind",)),  # settings may hold headers
    (messages.InstructionBaselinePart, ("part_kind",)),
    (messages.ToolReturn, ("return_value", "content")),
    (DeferredToolRequests, ("calls", "approvals")),
)


class MessageProjection:
    """One run's projection. It takes any object, and shows a message or a part one level deep."""

    def __init__(self, policy: AgentActionPolicy) -> None:
        self._policy = policy
        self.output_tools: list[str] = []
        """The tools whose arguments are the model's answer."""
        self.newest: Any = None
        """The only message that shows its instructions, which every request repeats."""

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls is messages.ModelRequest:
            if value is self.newest and value.instructions is not None:
                return {"kind": "request", "parts": value.parts, "instructions": value.instructions}
            return {"kind": "request", "parts": value.parts}
        if cls is messages.ModelResponse:
            return {"kind": "response", "parts": value.parts}
        for prose in _PROSE:
            if is_subclass(prose, cls):
                return {"part_kind": value.part_kind, "content": value.content}
        if (part := self._guarded_part(value)) is not None:
            return part
        for known, names in _ATTRIBUTES:
            if is_subclass(known, cls):
                return {name: getattr(value, name) for name in names}
        return project_fields(value)

    def arguments(self, args: Any) -> Any:
        """A call's arguments as data, even if they came as JSON text, so that a redactor sees their names."""
        if type(args) is not str:
            return args
        if len(args) > self._policy.limits.max_total_bytes:
            return TRUNCATED
        try:
            return from_json(args or "{}")
        except (ValueError, TypeError):  # the model wrote something that is not JSON
            return args

    def _guarded_part(self, part: Any) -> dict[str, Any] | None:
        """A part that needs a tool switch besides its message's own."""
        cls = type(part)
        arguments, results = self._policy.include_tool_arguments, self._policy.include_tool_results
        if is_subclass(messages.BaseToolCallPart, cls):
            shown = arguments or part.tool_name in self.output_tools
            return {**_call(part), "args": self.arguments(part.args) if shown else WITHHELD}
        if is_subclass(messages.BaseToolReturnPart, cls):
            # A retry prompt quotes the arguments that it refuses.
            shown = results and (arguments or part.outcome != "retried")
            return {**_call(part), "outcome": part.outcome, "content": part.content if shown else WITHHELD}
        if is_subclass(messages.RetryFeedbackPart, cls) or is_subclass(messages.RetryPromptPart, cls):
            return {
                "part_kind": part.part_kind,
                "content": part.content if arguments and results else WITHHELD,
            }
        if is_subclass(messages.CapabilityPart, cls):
            shown = results or type(part.source) is not messages.ToolResultSource
            return {
                "part_kind": part.part_kind,
                "content": getattr(part, "content", None) if shown else WITHHELD,
            }
        return None


def _call(part: Any) -> dict[str, Any]:
    return {"part_kind": part.part_kind, "tool_name": part.tool_name, "tool_call_id": part.tool_call_id}
