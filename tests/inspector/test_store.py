from dataclasses import FrozenInstanceError
from datetime import datetime, timedelta
from uuid import uuid4

import pytest
from msgspec.structs import replace

from edrid.errors import Invalid
from edrid.inspector import ChangeKind, InspectorStore, StoreLimits
from tests.inspector.streams import T0, Clock, Trace, feed


def limited(clock=None, **limits):
    return InspectorStore(limits=StoreLimits(**limits), clock=clock)


def invalidated(changes):
    return [change.root_action_id for change in changes if change.kind is ChangeKind.INVALIDATED]


def test_a_run_is_rebuilt_with_one_revision_for_each_event():
    store, trace, tool = InspectorStore(), Trace(run_id="r", conversation_id="c"), uuid4()
    step = trace.step(
        action_id=tool, name="lookup", request={"a": 1}, response_data=[2], usage={"requests": 1}
    )
    changes = feed(store, [trace.start(), *step, trace.end()])

    assert [(change.kind, change.revision) for change in changes] == [("updated", n) for n in (1, 2, 3, 4)]
    assert (changes[1].action_id, changes[1].run_id, changes[1].agent) == (tool, "r", "support")
    run, action = store.action(tool)
    assert (run.run_id, run.conversation_id, run.agent, run.outcome) == ("r", "c", "support", "success")
    assert (run.completed, run.failed, run.partial, run.truncated) == (True, False, False, False)
    attempt = action.attempts[1]
    assert (attempt.request, attempt.response_data, attempt.usage) == ({"a": 1}, [2], {"requests": 1})


def test_an_attempt_without_a_terminal_stays_unfinished():
    store, trace, tool = InspectorStore(), Trace(), uuid4()
    feed(store, [trace.start(), trace.start(tool, "tool.execute"), trace.end(outcome="cancelled")])
    run, action = store.action(tool)
    assert (action.terminal_missing, action.start_missing, action.attempts[1].outcome) == (True, False, None)
    assert run.completed and run.partial


def test_a_terminal_without_a_start_is_given_no_start_time():
    store, trace = InspectorStore(), Trace()
    store.ingest(trace.end(seconds=5))
    run = store.run(trace.id)
    assert run.root.start_missing and run.root.attempts[1].started_at is None and run.partial


def test_a_run_is_partial_until_a_missing_parent_arrives():
    store, trace, parent = InspectorStore(), Trace(), uuid4()
    feed(store, [trace.start(), *trace.step(parent_action_id=parent), trace.end()])
    assert store.run(trace.id).partial
    feed(store, trace.step(action_id=parent))
    assert not store.run(trace.id).partial


def test_a_run_without_its_root_has_no_outcome():
    store, trace = InspectorStore(), Trace()
    feed(store, trace.step())
    run = store.run(trace.id)
    assert (run.root, run.outcome, run.completed, run.partial) == (None, None, False, True)


def test_an_action_that_names_no_run_or_another_runs_action_is_counted_and_not_filed():
    store, first = InspectorStore(), Trace(run_id="r")
    store.ingest(first.start())
    assert store.ingest(first.start(uuid4(), root_action_id=None)) == ()
    assert store.ingest(Trace().start(first.id)) == ()
    stats = store.stats()
    assert (stats.runs, stats.actions, stats.unfiled_actions) == (1, 1, 2)


def test_two_runs_with_one_run_id_stay_apart():
    store = InspectorStore()
    feed(store, [*Trace(run_id="same").whole(), *Trace(run_id="same").whole()])
    assert store.runs(run_id="same")[1] == 2


@pytest.mark.parametrize(
    ("outcome", "failed"),
    [("error", True), ("timeout", True), ("cancelled", False), ("deferred", False), ("success", False)],
)
def test_an_error_or_a_timeout_marks_a_run_failed_even_if_a_retry_succeeds(outcome, failed):
    store, trace, tool = InspectorStore(), Trace(), uuid4()
    tries = [*trace.step(action_id=tool, outcome=outcome), *trace.step(action_id=tool, attempt=2)]
    feed(store, [trace.start(), *tries, trace.end()])
    run = store.run(trace.id)
    assert (run.outcome, run.failed, len(run.actions[tool].attempts)) == ("success", failed, 2)


def test_a_replay_changes_nothing_and_does_not_keep_a_run_alive():
    clock, trace = Clock(), Trace()
    store, events = limited(clock), trace.whole()
    feed(store, events)
    before = store.run(trace.id), store.stats()
    clock.advance(1)
    assert feed(store, events) == []
    assert (store.run(trace.id), store.stats()) == before


def test_a_second_terminal_for_one_attempt_does_not_rewrite_the_first():
    store, trace = InspectorStore(), Trace()
    feed(store, trace.whole())
    assert store.ingest(trace.end(outcome="error")) == ()
    assert store.run(trace.id).outcome == "success"


def test_only_the_newest_attempts_are_kept_and_the_action_says_so():
    store, trace, tool = limited(max_attempts_per_action=2), Trace(), uuid4()
    events = [event for n in range(1, 6) for event in trace.step(action_id=tool, attempt=n, outcome="error")]
    feed(store, events)
    run, action = store.action(tool)
    assert list(action.attempts) == [4, 5] and action.truncated and run.truncated
    assert (store.stats().trimmed_runs, store.stats().dedupe_entries) == (1, 4)
    assert feed(store, events) == []


def test_a_run_too_long_for_the_store_keeps_its_root_its_newest_actions_and_its_failure():
    store, trace = limited(max_actions=3), Trace()
    events = [trace.start(), *trace.step(outcome="error"), *trace.whole(steps=5)[1:]]
    feed(store, events)
    run = store.run(trace.id)
    assert list(run.actions) == [trace.id, events[-4].action_id, events[-2].action_id]
    assert run.truncated and run.partial and run.failed and run.completed
    assert store.action(events[1].action_id) is None
    assert feed(store, events) == []


def test_an_evicted_run_is_invalidated_and_returns_as_a_new_generation():
    store, old, new = limited(max_runs=1), Trace(), Trace()
    first = feed(store, [old.start(), *old.step()])[-1]
    gone, _ = store.ingest(new.start())
    assert (gone.kind, gone.root_action_id, gone.generation_id) == (
        "invalidated",
        old.id,
        first.generation_id,
    )
    assert store.run(old.id) is None and store.stats().evicted_runs == 1
    assert store.stats().evicted_until == T0 + timedelta(milliseconds=1)
    again = store.ingest(old.end())[-1]
    assert again.revision == 1 and again.generation_id != first.generation_id
    assert store.run(old.id).partial


def test_a_slow_run_outlasts_quick_ones():
    store, slow = limited(max_runs=4), Trace()
    store.ingest(slow.start())
    feed(store, [event for _ in range(20) for event in Trace().whole()])
    store.ingest(slow.end())
    assert not store.run(slow.id).partial


def test_runs_that_never_end_do_not_crowd_out_finished_ones():
    store = limited(max_runs=10)
    feed(store, [Trace().start() for _ in range(10)])
    feed(store, [event for _ in range(20) for event in Trace().whole()])
    assert 0 < store.stats().incomplete_runs <= 5


def test_content_larger_than_the_store_is_dropped_without_evicting_anything():
    store, small, large = limited(max_bytes=5000), Trace(), Trace()
    feed(store, [*small.whole(), large.start(request="x" * 6000)])
    root = store.run(large.id).root
    assert root.truncated and root.attempts[1].request is None
    assert store.run(small.id) is not None


def test_a_root_gives_up_its_content_before_the_run_is_given_up():
    store, trace = limited(max_bytes=1000), Trace()
    feed(store, [trace.start(request="x" * 600), trace.end(response_data="y" * 600)])
    run = store.run(trace.id)
    assert run.completed and run.root.truncated and store.stats().bytes <= 1000


def test_a_read_finds_that_a_run_has_expired():
    clock, old, young = Clock(), Trace(), Trace()
    store = limited(clock, ttl=timedelta(seconds=10))
    feed(store, [young.start(), *old.whole()])
    clock.advance(9)
    store.ingest(young.end())
    assert store.stats().runs == 2
    clock.advance(2)
    assert [run.root_action_id for run in store.runs()[0]] == [young.id]
    assert invalidated(store.drain_changes()) == [old.id]
    assert store.drain_changes() == ()


def test_clearing_invalidates_every_run():
    store, traces = InspectorStore(), [Trace(), Trace()]
    feed(store, [event for trace in traces for event in trace.whole()])
    assert invalidated(store.clear()) == [trace.id for trace in traces]
    assert store.stats() == InspectorStore().stats()


def test_neither_a_snapshot_nor_the_event_shares_data_with_the_store():
    store, trace = InspectorStore(), Trace()
    event = trace.start(request={"a": [1]}, metadata={"b": [2]})
    store.ingest(event)
    event.request["a"].clear()
    event.metadata["b"].clear()
    for run in (store.run(trace.id), store.runs()[0][0], store.action(trace.id)[0]):
        run.root.attempts[1].request["a"].clear()
        run.root.metadata["b"].clear()
        run.actions.clear()
    root = store.run(trace.id).root
    assert (root.attempts[1].request, root.metadata) == ({"a": [1]}, {"b": [2]})


@pytest.mark.parametrize("field", ["name", "agent", "request"])
def test_an_event_that_json_cannot_hold_leaves_the_store_as_it_was(field):
    store = InspectorStore()
    with pytest.raises(UnicodeEncodeError):
        store.ingest(replace(Trace().start(), **{field: "\ud800"}))
    assert store.stats() == InspectorStore().stats()


def test_the_listing_filters_and_pages_newest_first():
    store, event_id = InspectorStore(), uuid4()
    a = Trace("a", T0, run_id="ra")
    b = Trace("b", T0 + timedelta(minutes=1), conversation_id="cb")
    c = Trace("a", T0 + timedelta(minutes=2), edri_event_id=event_id)
    feed(store, [*c.whole(outcome="error"), *a.whole(), *b.whole()])

    def listed(**filters):
        runs, total = store.runs(**filters)
        return [run.root_action_id for run in runs], total

    began = store.run(b.id).first_action_at
    assert listed() == ([c.id, b.id, a.id], 3)
    assert listed(limit=1, offset=1) == ([b.id], 3)
    assert listed(offset=3) == ([], 3)
    assert listed(agent="a") == ([c.id, a.id], 2)
    assert listed(agent="a", errors_only=True) == listed(edri_event_id=event_id) == ([c.id], 1)
    assert listed(run_id="ra") == ([a.id], 1)
    assert listed(conversation_id="cb") == listed(since=began, until=began) == ([b.id], 1)


@pytest.mark.parametrize(
    "bad", [{"since": datetime.fromisoformat("2030-01-01T00:00")}, {"limit": 0}, {"offset": -1}]
)
def test_a_bad_filter_is_named(bad):
    with pytest.raises(Invalid, match=next(iter(bad))):
        InspectorStore().runs(**bad)


@pytest.mark.parametrize(
    "bad",
    [
        {"max_runs": 0},
        {"max_actions": -1},
        {"max_attempts_per_action": True},
        {"max_bytes": 1.5},
        {"ttl": timedelta(0)},
        {"ttl": 5},
    ],
)
def test_a_bad_limit_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        StoreLimits(**bad)


def test_the_default_limits_are_fixed():
    assert StoreLimits() == StoreLimits(256, 8192, 32, 16_777_216, None)
    with pytest.raises(FrozenInstanceError):
        StoreLimits().max_runs = 1
