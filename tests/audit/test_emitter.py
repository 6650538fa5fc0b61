import asyncio
import uuid
from contextlib import nullcontext

import msgspec
import pytest
from structlog.testing import capture_logs

from edrid.audit import (
    TRUNCATED,
    ActionEmitter,
    AgentActionPolicy,
    AgentAuditMode,
    AgentIdentity,
    Deferred,
    NormalizationLimits,
    annotate,
    current_action,
    new_id,
    next_attempt,
    record,
)


def run_with(publish, **policy):
    emitter = ActionEmitter(publish, AgentAuditMode.CONTENT, AgentActionPolicy(**policy), AgentIdentity("a"))
    return emitter.root("agent", "run")


@pytest.mark.parametrize(
    ("error", "phase", "outcome"),
    [
        (ValueError(), "error", "error"),
        (SystemExit(), "error", "error"),
        (TimeoutError(), "end", "timeout"),
        (asyncio.CancelledError(), "end", "cancelled"),
        (Deferred(), "end", "deferred"),
    ],
)
def test_an_exception_decides_the_outcome_and_passes_on(error, phase, outcome):
    seen = []
    with pytest.raises(type(error)) as raised, run_with(seen.append):
        raise error
    start, end = seen
    assert raised.value is error and current_action.get() is None
    assert (start.outcome, start.duration, end.phase, end.outcome) == (None, None, phase, outcome)
    assert (end.error is not None) == (outcome in ("error", "timeout"))


def test_retries_are_attempts_of_one_action_and_each_has_one_terminal():
    seen = []
    with run_with(seen.append) as action:
        next_attempt(ValueError())
        action.finish()
        next_attempt(ValueError())
    assert [(a.attempt, a.phase) for a in seen] == [(1, "start"), (1, "error"), (2, "start"), (2, "end")]
    assert len({a.action_id for a in seen}) == 1 and len({a._id for a in seen}) == 4


def test_notes_go_under_the_current_action_and_nowhere_without_one():
    seen = []
    run = run_with(seen.append)
    for context in (nullcontext(), run):
        with context:
            record("tool", "approval", name="refund", metadata={"status": "approved"})
            annotate(replayed=True)
    start, _, decided, end = seen
    assert (decided.parent_action_id, decided.outcome) == (run.action_id, "success")
    assert (start.metadata, decided.metadata, end.metadata) == (
        {},
        {"status": "approved"},
        {"replayed": True},
    )


def test_a_published_action_is_detached_from_live_values():
    seen, live = [], {"items": [1]}
    with run_with(seen.append, include_tool_arguments=True).child("tool", "execute", request=live):
        live["items"].append(2)
    assert seen[0].request == {"items": [1]}


def test_no_switch_opens_a_namespace_that_has_none():
    seen = []
    with run_with(seen.append, include_tool_arguments=True).child("memory", "read", request="a") as action:
        action.response = "b"
    assert [(a.request, a.response_data) for a in seen] == [(None, None)] * 2


def test_an_actions_fields_share_one_budget_and_content_is_charged_last():
    seen = []
    run = run_with(seen.append, include_tool_results=True, limits=NormalizationLimits(max_total_bytes=20))
    with run.child("tool", "execute", metadata={"key": "value"}) as action:
        action.response = "x" * 20
    assert (seen[1].metadata, seen[1].response_data) == ({"key": "value"}, "x" * 10 + TRUNCATED)


def test_a_name_is_bounded_and_encodes():
    seen = []
    with run_with(seen.append).child("tool", "execute", name="\ud800" * 10**6):
        pass
    assert len(msgspec.json.encode(seen[0])) < 2000


def test_a_failure_to_publish_is_logged_and_goes_no_further():
    with capture_logs() as logs, run_with(lambda action: 1 / 0):
        pass
    assert [entry["event"] for entry in logs] == ["audit action lost"] * 2


def test_ids_are_distinct_uuids_of_version_4():
    ids = {new_id() for _ in range(1000)}
    assert len(ids) == 1000 and {(each.version, each.variant) for each in ids} == {(4, uuid.RFC_4122)}
