from datetime import timedelta
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

from edrid.encoding import to_builtins
from edrid.inspector import ChangeKind, InspectorStore, StoreLimits, views
from tests.inspector.streams import Clock, Trace, feed

OUTCOMES = ["success", "error", "timeout", "cancelled", "deferred"]
seeds = st.randoms(use_true_random=True)
limits = st.builds(
    StoreLimits,
    max_runs=st.integers(1, 5),
    max_actions=st.integers(1, 25),
    max_attempts_per_action=st.integers(1, 4),
    max_bytes=st.sampled_from([1, 400, 1500, 6000, 10**6]),
    ttl=st.sampled_from([None, timedelta(seconds=20)]),
)


def a_run(random):
    trace = Trace(run_id=random.choice("ab"))
    events, parents = [trace.start(request="p" * random.randrange(500))], [trace.id]
    for _ in range(random.randrange(8)):
        action_id, parent = uuid4(), random.choice(parents)
        parents.append(action_id)
        for attempt in range(1, random.randint(2, 5)):
            events += trace.step(
                action_id=action_id,
                parent_action_id=parent,
                attempt=attempt,
                model=f"m{attempt}",
                outcome=random.choice(OUTCOMES),
                metadata={f"k{attempt}": attempt},
                request="é" * random.randrange(300),
                response_data={"n": attempt},
            )
    return [*events, trace.end()]


def garbled(random, events):
    events = [event for event in events for _ in range(random.choice([0, 1, 1, 1, 2]))]
    random.shuffle(events)
    return events


def flattened(nodes):
    return [each for node in nodes for each in (node, *flattened(node["children"]))]


@settings(max_examples=60)
@given(seeds, limits)
def test_every_limit_holds_and_the_stats_and_changes_tell_the_truth(random, limits):
    clock = Clock()
    store, mirror = InspectorStore(limits=limits, clock=clock), {}
    for event in garbled(random, [event for _ in range(4) for event in a_run(random)]):
        clock.advance(1)
        for change in store.ingest(event):
            generation, revision = mirror.pop(change.root_action_id, (change.generation_id, 0))
            assert generation == change.generation_id
            if change.kind is ChangeKind.UPDATED:
                assert change.revision == revision + 1
                mirror[change.root_action_id] = (generation, change.revision)
        if event.root_action_id in mirror:
            assert store.ingest(event) == ()

        stats, runs = store.stats(), list(store.held().values())
        actions = [action for run in runs for action in run.actions.values()]
        attempts = [attempt for action in actions for attempt in action.attempts.values()]
        assert mirror == {run.root_action_id: (run.generation_id, run.revision) for run in runs}
        assert stats.runs == len(runs) == len(store._finished) + len(store._unfinished) <= limits.max_runs
        assert stats.actions == len(actions) <= limits.max_actions
        assert stats.attempts == len(attempts)
        assert stats.bytes == sum(run.bytes for run in runs) <= limits.max_bytes
        assert stats.incomplete_runs == sum(not run.completed for run in runs)
        assert stats.dedupe_entries == sum(len(run.event_ids) for run in runs) <= 2 * len(attempts)
        assert all(len(action.attempts) <= limits.max_attempts_per_action for action in actions)
        assert all(each.bytes == each.measure() for each in (*runs, *actions, *attempts))
        assert all(len(run.missing_parents) <= len(run.actions) for run in runs)
        assert store.drain_changes() == ()


@settings(max_examples=60)
@given(seeds)
def test_order_and_repeats_do_not_change_the_history(random):
    events = garbled(random, a_run(random))
    in_order, as_given = InspectorStore(clock=Clock()), InspectorStore(clock=Clock())
    feed(in_order, sorted({event._id: event for event in events}.values(), key=lambda event: event.timestamp))
    feed(as_given, events)

    def history(store):
        return [
            to_builtins((views.summary(run) | {"generation_id": None}, views.tree(run)))
            for run in store.held().values()
        ]

    assert history(in_order) == history(as_given)


@settings(max_examples=60)
@given(seeds)
def test_exactly_what_arrived_is_reported_and_the_rest_is_flagged(random):
    events = garbled(random, a_run(random))
    store = InspectorStore()
    feed(store, events)
    seen = {(str(event.action_id), event.attempt, event.phase == "start") for event in events}
    ids = {str(event.action_id) for event in events}
    for run in store.held().values():
        nodes = flattened(to_builtins(views.tree(run)))
        assert sorted(node["action_id"] for node in nodes) == sorted(ids)
        for node in nodes:
            assert node["parent_missing"] == (node["parent_action_id"] not in {None, *ids})
            for attempt in node["attempts"]:
                assert attempt["start_missing"] == ((node["action_id"], attempt["attempt"], True) not in seen)
                assert attempt["terminal_missing"] == (
                    (node["action_id"], attempt["attempt"], False) not in seen
                )
        flags = ("parent_missing", "start_missing", "terminal_missing")
        assert run.partial == (run.root is None or any(node[flag] for node in nodes for flag in flags))
        assert run.failed == any(event.outcome in ("error", "timeout") for event in events)
