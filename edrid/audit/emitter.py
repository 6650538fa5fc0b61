"""Open actions, and the emitter that sanitizes and publishes them.

Callers hand over live values. The policy is applied here and nowhere else, and nothing here raises into
the work that it observes.
"""

from asyncio import CancelledError
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random
from time import perf_counter
from typing import Any, Self
from uuid import UUID

import structlog

from edrid.audit.action import AgentAction, AgentActionNamespace, AgentActionOutcome, AgentActionPhase
from edrid.audit.normalization import NormalizationBudget, Projection, capture_content, normalize
from edrid.audit.policy import AgentActionPolicy, AgentAuditMode
from edrid.audit.projection import is_subclass, project_fields
from edrid.audit.summaries import REQUEST_USAGE_FIELDS, USAGE_FIELDS, describe_error, usage_snapshot
from edrid.router import Deadline

log = structlog.get_logger()

_MAX_LABEL = 256
_random_bits = Random().getrandbits  # ids need not be secret, and `uuid4` makes a system call for each


def _new_id() -> UUID:
    return UUID(int=_random_bits(128), version=4)


def _label(text: str | None) -> str | None:
    return None if text is None else str(text)[:_MAX_LABEL].encode(errors="replace").decode()


class Deferred(Exception):
    """Raised through a run to pause it. Every action that it passes through ends as `deferred`."""


def outcome_of(error: BaseException) -> AgentActionOutcome:
    """What it means for an action that `error` was raised through it."""
    cls = type(error)
    if is_subclass(Deferred, cls):
        return AgentActionOutcome.DEFERRED
    if is_subclass(CancelledError, cls) or cls is GeneratorExit:
        return AgentActionOutcome.TIMEOUT if Deadline.passed() else AgentActionOutcome.CANCELLED
    return AgentActionOutcome.TIMEOUT if is_subclass(TimeoutError, cls) else AgentActionOutcome.ERROR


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
        self.policy = policy = policy.under(mode)
        model = (policy.include_model_requests, policy.include_model_responses)
        self.switches = {
            AgentActionNamespace.AGENT: model,
            AgentActionNamespace.MODEL: model,
            AgentActionNamespace.TOOL: (policy.include_tool_arguments, policy.include_tool_results),
            AgentActionNamespace.MCP: (policy.include_mcp_requests, policy.include_mcp_responses),
            AgentActionNamespace.EDRI: (policy.include_dispatch_requests, policy.include_dispatch_responses),
        }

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
    ) -> "Action":
        """An action with no parent, not yet started. All under it share its ids, `classify` and `project`."""
        run = _Run(self, _label(run_id), _label(conversation_id), edri_event_id, classify, project)
        return Action(run, None, namespace, operation, self.identity.agent, request, metadata)


@dataclass(slots=True)
class _Run:
    emitter: ActionEmitter
    run_id: str | None
    conversation_id: str | None
    edri_event_id: UUID | None
    classify: Callable[[BaseException], AgentActionOutcome]
    project: Projection


class Action:
    """Something that an agent is doing. A `with` block publishes its start and exactly one terminal:

        with parent.child("mcp", "tools.call", name=tool, request=arguments) as action:
            action.response = result = await call()

    Inside the block it is `current_action`. An exception decides the outcome and passes on unchanged.
    Where a block does not fit, or to choose the outcome, call `start` and `finish`.

    `request` and `response` take live values, and are captured only if the policy has the switch for this
    namespace on. `name` and `metadata` are published in every mode, so they must never hold content.
    """

    response: Any = None
    usage: Any = None
    _started: float | None = None

    def __init__(
        self,
        run: _Run,
        parent: "Action | None",
        namespace: str,
        operation: str,
        name: str | None,
        request: Any,
        metadata: Mapping[str, Any] | None,
    ) -> None:
        self._run = run
        self.parent = parent
        self.action_id = _new_id()
        self.root_action_id: UUID = parent.root_action_id if parent else self.action_id
        self.model: str | None = parent.model if parent else run.emitter.identity.model
        self.provider: str | None = parent.provider if parent else run.emitter.identity.provider
        self.namespace = namespace
        self.operation = operation
        self.name = name
        self.request = request
        self.metadata = dict(metadata) if metadata else {}
        self.attempt = 0
        self.policy = run.emitter.policy
        """The policy in force, with the mode applied."""
        self._with_request, self._with_response = run.emitter.switches.get(namespace, (False, False))

    @property
    def is_open(self) -> bool:
        return self._started is not None

    def child(
        self,
        namespace: str,
        operation: str,
        *,
        name: str | None = None,
        request: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Action":
        """An action under this one, not yet started."""
        return Action(self._run, self, namespace, operation, name, request, metadata)

    def start(self, *, ago: float = 0) -> None:
        """Begin the next attempt. `ago` is for one that came to light only afterwards, in seconds."""
        self.attempt += 1
        self._publish(ago)
        self._started = perf_counter() - ago

    def finish(
        self, error: BaseException | None = None, outcome: AgentActionOutcome | None = None, *, ago: float = 0
    ) -> None:
        """End the open attempt, if there is one. `outcome` defaults to what `error` means."""
        started, self._started = self._started, None
        if started is not None:
            self._publish(ago, max(perf_counter() - ago - started, 0.0), error, outcome)

    def __enter__(self) -> Self:
        self.start()
        self._token = current_action.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)
        # A task that was started in the block keeps this action alive, but need not keep its content.
        self.request = self.response = None
        with suppress(ValueError):  # the garbage collector closes an abandoned coroutine in another context
            current_action.reset(self._token)

    def _publish(
        self,
        ago: float,
        duration: float | None = None,
        error: BaseException | None = None,
        outcome: AgentActionOutcome | None = None,
    ) -> None:
        try:
            # Content is charged last, so that it cannot crowd out the rest.
            budget = NormalizationBudget(self.policy.limits)
            event = self._start_event(budget)
            if ago:
                event.timestamp -= timedelta(seconds=ago)
            if duration is not None:
                event.duration = duration
                self._conclude(event, budget, error, outcome)
            elif self._with_request and self.request is not None:
                # Of a long conversation, the newest messages are the ones that no earlier action showed.
                keep_last = self.namespace == AgentActionNamespace.MODEL
                event.request = self._capture(self.request, budget, keep_last)
            self._run.emitter.publish(event)
        except Exception:
            log.exception("audit action lost", namespace=self.namespace, operation=self.operation)

    def _start_event(self, budget: NormalizationBudget) -> AgentAction:
        run = self._run
        identity = run.emitter.identity
        metadata = normalize(self.metadata, budget) if self.metadata else None
        return AgentAction(
            _id=_new_id(),
            action_id=self.action_id,
            namespace=self.namespace,
            operation=self.operation,
            phase=AgentActionPhase.START,
            timestamp=datetime.now(UTC),
            attempt=self.attempt,
            parent_action_id=self.parent.action_id if self.parent else None,
            root_action_id=self.root_action_id,
            run_id=run.run_id,
            conversation_id=run.conversation_id,
            edri_event_id=run.edri_event_id,
            agent=identity.agent,
            provider=self.provider,
            framework=identity.framework,
            model=self.model,
            model_version=identity.model_version,
            prompt_version=identity.prompt_version,
            output_mode=identity.output_mode,
            name=_label(self.name),
            metadata=metadata if type(metadata) is dict else {},
        )

    def _conclude(
        self,
        event: AgentAction,
        budget: NormalizationBudget,
        error: BaseException | None,
        outcome: AgentActionOutcome | None,
    ) -> None:
        if outcome is None:
            outcome = AgentActionOutcome.SUCCESS if error is None else self._run.classify(error)
        event.outcome = outcome
        event.phase = AgentActionPhase.ERROR if outcome is AgentActionOutcome.ERROR else AgentActionPhase.END
        if self.usage is not None:
            counters = REQUEST_USAGE_FIELDS if self.parent else USAGE_FIELDS
            event.usage = usage_snapshot(self.usage, budget, counters)
        if error is not None and outcome in (AgentActionOutcome.ERROR, AgentActionOutcome.TIMEOUT):
            policy = self.policy
            event.error = describe_error(
                error, include_message=policy.include_error_messages, budget=budget, redactor=policy.redactor
            )
        if self._with_response and self.response is not None:
            event.response_data = self._capture(self.response, budget, False)

    def _capture(self, value: Any, budget: NormalizationBudget, keep_last: bool) -> Any:
        return capture_content(
            value,
            budget=budget,
            redactor=self.policy.redactor,
            project=self._run.project,
            keep_last=keep_last,
        )


current_action: ContextVar[Action | None] = ContextVar("edrid.action", default=None)
"""The innermost open action. It follows the work into tasks and threads."""


def record(
    namespace: str, operation: str, *, name: str | None = None, metadata: Mapping[str, Any] | None = None
) -> None:
    """Publish something that has just happened, as a successful child of the current action, if any."""
    if (parent := current_action.get()) is not None:
        action = parent.child(namespace, operation, name=name, metadata=metadata)
        action.start()
        action.finish()


def annotate(**metadata: Any) -> None:
    """Add ids, names or flags to the terminal of the current action, if any."""
    if (action := current_action.get()) is not None:
        action.metadata.update(metadata)


def next_attempt(error: BaseException) -> None:
    """End the current action's attempt with `error`, and start its next one."""
    if (action := current_action.get()) is not None and action.is_open:
        action.finish(error)
        action.start()
