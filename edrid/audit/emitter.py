"""Turning open actions into sanitized `AgentAction` events. The policy is applied here and nowhere else."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec
from uuid import UUID

import structlog
from msgspec.structs import replace

from edrid.audit.action import (
    FAILURES,
    AgentAction,
    AgentActionNamespace,
    AgentActionOutcome,
    AgentActionPhase,
)
from edrid.audit.normalization import NormalizationBudget, Projection, capture_content, normalize
from edrid.audit.open_action import Action, new_id, outcome_of
from edrid.audit.policy import AgentActionPolicy, AgentAuditMode
from edrid.audit.projection import project_fields
from edrid.audit.summaries import REQUEST_USAGE_FIELDS, USAGE_FIELDS, describe_error, usage_snapshot

P = ParamSpec("P")

_MAX_LABEL = 256

log = structlog.get_logger()


def contained(observe: Callable[P, None]) -> Callable[P, None]:
    """Log a failure to observe, rather than raise it into the work that is observed."""

    @wraps(observe)
    def safely(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            observe(*args, **kwargs)
        except Exception:
            log.exception("audit action lost")

    return safely


def _label(text: str | None) -> str | None:
    if text is None:
        return None
    label = str(text)[:_MAX_LABEL]
    return label if label.isascii() else label.encode("utf-8", "replace").decode()


@dataclass(frozen=True, slots=True)
class AgentIdentity:
    """What every action says about the agent that took it."""

    agent: str
    provider: str | None = None
    framework: str = "pydantic_ai"
    model: str | None = None
    model_version: str | None = None
    prompt_version: str | None = None
    output_mode: str | None = None


class ActionEmitter:
    """One hosted agent's way into the audit stream. `publish` is called from any thread."""

    def __init__(
        self,
        publish: Callable[[AgentAction], None],
        mode: AgentAuditMode,
        policy: AgentActionPolicy,
        identity: AgentIdentity,
    ) -> None:
        self.publish = publish
        self.identity = identity
        self._shared = AgentAction(new_id(), "", "", AgentActionPhase.START, **asdict(identity))
        self.policy = policy = policy.under(mode)
        model = (policy.include_model_requests, policy.include_model_responses)
        self.switches = {
            AgentActionNamespace.AGENT: model,
            AgentActionNamespace.MODEL: model,
            AgentActionNamespace.TOOL: (policy.include_tool_arguments, policy.include_tool_results),
            AgentActionNamespace.MCP: (policy.include_mcp_requests, policy.include_mcp_responses),
            AgentActionNamespace.EDRI: (policy.include_dispatch_requests, policy.include_dispatch_responses),
        }
        """For each namespace, whether its requests and its responses are captured."""

    def root(
        self,
        namespace: str,
        operation: str,
        *,
        run_id: str | None = None,
        conversation_id: str | None = None,
        edri_event_id: UUID | None = None,
        classify: Callable[[BaseException], AgentActionOutcome] = outcome_of,
        project: Projection = project_fields,
        request: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Action:
        """An action with no parent, not yet started. All under it share its ids, `classify` and `project`."""
        shared = replace(
            self._shared,
            run_id=_label(run_id),
            conversation_id=_label(conversation_id),
            edri_event_id=edri_event_id,
        )
        run = RunEmitter(self, shared, classify, project)
        return Action(run, None, namespace, operation, self.identity.agent, request, metadata)


@dataclass(slots=True)
class RunEmitter:
    """What the actions of one run share."""

    emitter: ActionEmitter
    shared: AgentAction
    """Each of its events begins as a copy of this."""
    classify: Callable[[BaseException], AgentActionOutcome]
    project: Projection

    @contained
    def publish(
        self,
        action: Action,
        at: datetime | None,
        duration: float | None = None,
        outcome: AgentActionOutcome | None = None,
        error: BaseException | None = None,
    ) -> None:
        """Publish a terminal if there is an outcome, and otherwise a start."""
        policy = action.policy
        with_request, with_response = self.emitter.switches.get(action.namespace, (False, False))
        budget = NormalizationBudget(policy.limits)  # content is charged last, so cannot crowd out the rest
        metadata = normalize(action.metadata, budget) if action.metadata else None
        event = replace(
            self.shared,
            _id=new_id(),
            action_id=action.action_id,
            namespace=action.namespace,
            operation=action.operation,
            timestamp=at or datetime.now(UTC),
            attempt=action.attempt,
            parent_action_id=action.parent.action_id if action.parent else None,
            root_action_id=action.root_action_id,
            provider=action.provider,
            model=action.model,
            name=_label(action.name),
            metadata=metadata if type(metadata) is dict else {},
        )
        if outcome is None:
            if with_request and action.request is not None:
                # Of a long conversation, the newest messages are those that no earlier action showed.
                keep_last = action.namespace == AgentActionNamespace.MODEL
                event.request = self._capture(action.request, budget, keep_last)
        else:
            event.duration, event.outcome = duration, outcome
            event.phase = (
                AgentActionPhase.ERROR if outcome is AgentActionOutcome.ERROR else AgentActionPhase.END
            )
            if action.usage is not None:
                counters = REQUEST_USAGE_FIELDS if action.parent else USAGE_FIELDS
                event.usage = usage_snapshot(action.usage, budget, counters)
            if error is not None and outcome in FAILURES:
                event.error = describe_error(
                    error,
                    include_message=policy.include_error_messages,
                    budget=budget,
                    redactor=policy.redactor,
                )
            if with_response and action.response is not None:
                event.response_data = self._capture(action.response, budget, False)
        self.emitter.publish(event)

    def _capture(self, value: Any, budget: NormalizationBudget, keep_last: bool) -> Any:
        redactor = self.emitter.policy.redactor
        return capture_content(
            value, budget=budget, redactor=redactor, project=self.project, keep_last=keep_last
        )
