"""How one event changes a run. The result does not depend on the order in which events arrive."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from edrid.audit import AgentAction, AgentActionPhase
from edrid.encoding import encode
from edrid.inspector.state import ActionState, AttemptState, RunState


class Payload(Struct, gc=False):
    """The store's own copy of an event's data, shared with no other subscriber."""

    at: datetime
    usage: dict[str, Any] | None
    metadata: dict[str, Any]
    error: dict[str, Any] | None
    request: Raw | None
    response_data: Raw | None
    content_bytes: int


def copy_payload(event: AgentAction) -> Payload:
    """Raises if JSON cannot hold the event, which could otherwise break every query that met it."""
    names = event.namespace, event.operation, event.name, event.model, event.provider
    encode((names, event.agent, event.run_id, event.conversation_id))
    usage, metadata, error = decode(encode((event.usage, event.metadata, event.error)))
    request = None if event.request is None else Raw(encode(event.request))
    response = None if event.response_data is None else Raw(encode(event.response_data))
    size = len(request or b"") + len(response or b"")
    return Payload(event.timestamp.astimezone(UTC), usage, metadata, error, request, response, size)


def is_known(run: RunState, action: ActionState | None, event: AgentAction, at: datetime) -> bool:
    """Whether the run holds this event, or the same half of its attempt, or held it before a trim."""
    if event._id in run.event_ids:
        return True
    if run.forgotten_until and at <= run.forgotten_until and event.action_id != run.root_action_id:
        return True
    attempt = None if action is None else action.attempts.get(event.attempt)
    if attempt is None:
        return False
    return (attempt.started_at if event.phase is AgentActionPhase.START else attempt.ended_at) is not None


def add_action(run: RunState, event: AgentAction) -> ActionState:
    parent = event.parent_action_id
    action = run.actions[event.action_id] = ActionState(
        event.action_id, run.root_action_id, parent, event.namespace, event.operation
    )
    if event.action_id == run.root_action_id:
        run.root = action
    if run.missing_parents:
        run.missing_parents.discard(event.action_id)
    if parent is not None and not run.truncated and parent not in run.actions:
        run.missing_parents.add(parent)
    return action


def identify(run: RunState, event: AgentAction, at: datetime) -> None:
    """Take the run's names from its root action, and from any other until the root has spoken."""
    if at < run.first_action_at:
        run.first_action_at = at
    if run.revision and event.action_id != run.root_action_id:
        return
    before = run.measure_identity() if run.revision else 0
    run.run_id = event.run_id or run.run_id
    run.conversation_id = event.conversation_id or run.conversation_id
    run.edri_event_id = event.edri_event_id or run.edri_event_id
    run.agent = event.agent or run.agent
    run.bytes += run.measure_identity() - before


def record(run: RunState, action: ActionState, event: AgentAction, payload: Payload) -> None:
    """Fill in one half of an attempt. Where both halves have a value, the end's wins."""
    attempt = action.attempts.get(event.attempt)
    if attempt is None:
        attempt = action.attempts[event.attempt] = AttemptState(event.attempt, phase=event.phase)
        run.half_seen_attempts += 1
    else:
        run.half_seen_attempts -= 1
    if event.phase is AgentActionPhase.START:
        attempt.started_at = payload.at
        attempt.metadata = payload.metadata | attempt.metadata
        attempt.model = attempt.model or event.model
        if attempt.request is None:
            attempt.request = payload.request
    else:
        attempt.ended_at = payload.at
        attempt.metadata |= payload.metadata
        attempt.model = event.model or attempt.model
        attempt.phase, attempt.outcome, attempt.duration = event.phase, event.outcome, event.duration
        attempt.usage, attempt.error = payload.usage, payload.error
        attempt.response_data = payload.response_data
        if payload.request is not None:
            attempt.request = payload.request
        run.failures += attempt.failed
    attempt.event_ids += (event._id,)
    attempt.bytes = attempt.measure()
    run.event_ids.add(event._id)

    action.agent = action.agent or event.agent
    if attempt is action.latest:  # a fallback goes to another model, and the action is named for the last
        action.metadata, action.model = attempt.metadata, attempt.model
        if event.phase is attempt.phase:
            action.name, action.provider = event.name or action.name, event.provider or action.provider
    action.name, action.provider = action.name or event.name, action.provider or event.provider
