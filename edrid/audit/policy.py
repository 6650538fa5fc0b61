"""What may be captured: the operator's mode, and the application's policy within it."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, Final

AGENT_AUDIT_ENV_VAR: Final = "EDRI_PYDANTIC_AI_AUDIT"

Redactor = Callable[[Any], Any]


class AgentAuditMode(StrEnum):
    """The ceiling on what any policy captures."""

    OFF = "off"
    METADATA = "metadata"
    CONTENT = "content"

    @property
    def enabled(self) -> bool:
        return self is not AgentAuditMode.OFF


def resolve_audit_mode(environ: Mapping[str, str] | None = None) -> AgentAuditMode:
    """The mode that the environment names. Unset or empty is `OFF`, and an unknown one a `ValueError`."""
    given = (os.environ if environ is None else environ).get(AGENT_AUDIT_ENV_VAR, "")
    try:
        return AgentAuditMode(given.strip().lower() or "off")
    except ValueError:
        raise ValueError(
            f"{AGENT_AUDIT_ENV_VAR} is {given!r}. Set it to one of: {', '.join(AgentAuditMode)}."
        ) from None


@dataclass(frozen=True, slots=True)
class NormalizationLimits:
    """Bounds on one `AgentAction`. All of its payloads share `max_values` and `max_total_bytes`."""

    max_depth: int = 8
    max_values: int = 1024
    max_string_characters: int = 4096
    max_total_bytes: int = 65536

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if type(value) is not int or value < 1:
                raise ValueError(f"{limit.name} must be a whole number of at least 1, not {value!r}.")


@dataclass(frozen=True, slots=True)
class AgentActionPolicy:
    """The content that an application asks for. It gets none unless the mode is `CONTENT`."""

    include_model_requests: bool = False
    include_model_responses: bool = False
    include_tool_arguments: bool = False
    include_tool_results: bool = False
    include_mcp_requests: bool = False
    include_mcp_responses: bool = False
    include_dispatch_requests: bool = False
    include_dispatch_responses: bool = False
    include_error_messages: bool = False
    redactor: Redactor | None = None
    """Gets a bounded copy of each captured payload, and returns what to publish."""
    limits: NormalizationLimits = field(default_factory=NormalizationLimits)

    def __post_init__(self) -> None:
        for switch in _SWITCHES:
            if type(value := getattr(self, switch)) is not bool:
                raise ValueError(f"{switch} must be true or false, not {value!r}.")
        if self.redactor is not None and (
            not callable(self.redactor) or inspect.iscoroutinefunction(self.redactor)
        ):
            raise ValueError("redactor must be a plain `def` that takes a value and returns what to publish.")
        if not isinstance(self.limits, NormalizationLimits):
            raise ValueError(f"limits must be NormalizationLimits, not {type(self.limits).__name__}.")

    @property
    def switches_on(self) -> list[str]:
        return [switch for switch in _SWITCHES if getattr(self, switch)]

    def under(self, mode: AgentAuditMode) -> "AgentActionPolicy":
        """What is left of this policy under `mode`."""
        if mode is AgentAuditMode.CONTENT:
            return self
        closed: dict[str, Any] = dict.fromkeys(_SWITCHES, False)
        return replace(self, **closed)


_SWITCHES = [each.name for each in fields(AgentActionPolicy) if each.name.startswith("include_")]
