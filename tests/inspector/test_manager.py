import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from uuid import uuid4

import pytest
from structlog.testing import capture_logs

from edrid.audit import AgentAction, AgentAuditMode
from edrid.encoding import encode
from edrid.errors import Conflict, Invalid, NotFound
from edrid.inspector import (
    AgentInspectorAction,
    AgentInspectorManager,
    AgentInspectorOverview,
    AgentInspectorRun,
    AgentInspectorRuns,
    AgentInspectorStats,
    AgentInspectorUpdate,
    StoreLimits,
)
from edrid.router import Caller, Router
from edrid.router.router import MAILBOX_CAPACITY
from tests.inspector.streams import T0, Clock, Trace


class Inspector:
    def __init__(self, router, manager):
        self.router, self.manager, self.ask = router, manager, router.request

    async def see(self, events):
        for event in events:
            await self.manager.solve_req_observe(event)


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def start(**options):
            router, manager = Router(), AgentInspectorManager(**options)
            await stack.enter_async_context(router.running(manager))
            return Inspector(router, manager)

        yield start


async def taken(subscription):
    subscription.close()
    return [event async for event in subscription]


def test_importing_the_inspector_does_not_import_pydantic_ai():
    code = "import sys, edrid.inspector; sys.exit('pydantic_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_the_listing_gives_a_page_of_json_summaries_and_counts_every_match(start):
    inspector = await start()
    traces = [Trace(at=T0 + timedelta(seconds=n)) for n in range(60)]
    for trace in traces:
        await inspector.see(trace.whole(usage={"input_tokens": 7}, metadata={"cost": 0.5}, seconds=2))
    listing = await inspector.ask(AgentInspectorRuns())
    assert (len(listing.runs), listing.total, listing.limit, listing.offset) == (50, 60, 50, 0)
    expected = {"root_action_id": str(traces[-1].id), "outcome": "success", "duration": 2, "cost": 0.5}
    assert listing.runs[0].items() >= {**expected, "usage": {"input_tokens": 7}}.items()
    last = await inspector.ask(AgentInspectorRuns(limit=10, offset=59))
    assert [run["root_action_id"] for run in last.runs] == [str(traces[0].id)]


async def test_a_query_sees_what_was_published_just_before_it(start):
    inspector, trace = await start(), Trace()
    for event in trace.whole():
        inspector.router.publish(event)
    assert (await inspector.ask(AgentInspectorRun(trace.id))).run["completed"]


async def test_a_client_and_code_get_the_same_run(start):
    inspector, trace = await start(), Trace()
    await inspector.see(trace.whole())
    client = Caller("ops", frozenset({"inspect"}), outside=True)
    answer = await inspector.ask(AgentInspectorRun(trace.id), caller=client)
    assert json.loads(encode(answer.run)) == (await inspector.ask(AgentInspectorRun(trace.id))).run


async def test_a_time_without_a_zone_is_refused_by_name(start):
    answer = await (await start()).ask(AgentInspectorRuns(until=datetime.fromisoformat("2030-01-01T00:00")))
    assert "until has no time zone" in answer.error and isinstance(answer._refusal(), Invalid)


async def test_content_is_only_in_the_action_query(start):
    inspector, trace, tool = await start(), Trace(), uuid4()
    updates = inspector.router.subscribe(AgentInspectorUpdate)
    await inspector.see([trace.start(), *trace.step(action_id=tool, request="SECRET", response_data="HUSH")])
    await inspector.see(trace.step("mcp.tools.call", parent_action_id=tool, request="SECRET"))

    answer = await inspector.ask(AgentInspectorAction(tool))
    (attempt,) = answer.action["attempts"]
    assert (attempt["request"], attempt["response_data"]) == ("SECRET", "HUSH")
    assert (answer.root_action_id, answer.revision) == (str(trace.id), 5)
    assert [child["namespace"] for child in answer.action["children"]] == ["mcp"]
    others = [await inspector.ask(query) for query in (AgentInspectorRuns(), AgentInspectorRun(trace.id))]
    text = encode([others, [update.response for update in await taken(updates)], answer.action["children"]])
    assert b"SECRET" not in text and b"HUSH" not in text


async def test_a_run_is_a_tree_with_orphans_beside_the_root(start):
    inspector, trace, tool, orphan = await start(), Trace(run_id="r"), uuid4(), uuid4()
    await inspector.see(trace.step(action_id=orphan, parent_action_id=uuid4()))
    await inspector.see([trace.start(), *trace.step(action_id=tool), *trace.step(parent_action_id=tool)])
    answer = await inspector.ask(AgentInspectorRun(run_id="r"))
    root, stray = answer.run["actions"]
    assert (stray["action_id"], stray["parent_missing"], root["parent_missing"]) == (str(orphan), True, False)
    assert root["children"][0]["children"][0]["parent_action_id"] == str(tool)
    assert (answer.found, answer.revision, answer._refusal()) == (True, 7, None)


async def test_parents_that_loop_or_nest_without_end_still_show_each_action_once(start):
    inspector, trace = await start(), Trace()
    ids = [uuid4() for _ in range(1500)]
    await inspector.see(trace.start(ids[n], parent_action_id=ids[n - 1]) for n in range(len(ids)))
    answer = await inspector.ask(AgentInspectorRun(trace.id))
    assert encode(answer).count(b'"action_id"') == len(ids)


async def test_a_lookup_tells_unknown_from_ambiguous_from_unnamed(start):
    inspector, first, second = await start(), Trace(run_id="same"), Trace(run_id="same")
    await inspector.see([first.start(), second.start()])
    for query, refusal, words in [
        (AgentInspectorRun(uuid4()), NotFound, "forgotten"),
        (AgentInspectorRun(run_id="other"), NotFound, "forgotten"),
        (AgentInspectorAction(uuid4()), NotFound, "forgotten"),
        (AgentInspectorRun(), Invalid, "root_action_id or run_id"),
        (AgentInspectorAction(), Invalid, "action_id"),
        (AgentInspectorRun(run_id="same"), Conflict, "ambiguous"),
    ]:
        answer = await inspector.ask(query)
        assert not answer.found and type(answer._refusal()) is refusal and words in answer._refusal().message
    assert answer.candidates == [str(second.id), str(first.id)]


async def test_a_run_links_to_its_cause_its_effects_and_its_resumes(start):
    inspector, event_id, tool = await start(), uuid4(), uuid4()
    parent, resumed, child = Trace(edri_event_id=event_id), Trace(edri_event_id=event_id), Trace()
    await inspector.see([parent.start(), *parent.step(action_id=tool), resumed.start()])
    await inspector.see([child.start(metadata={"caused_by": str(tool)}), child.end()])
    await inspector.see([Trace().start(metadata={"caused_by": "no id"})])

    async def links(trace):
        run = (await inspector.ask(AgentInspectorRun(trace.id))).run
        return {link["relation"]: link["root_action_id"] for link in run["related"]}

    assert await links(parent) == {"child": str(child.id), "sibling": str(resumed.id)}
    assert await links(child) == {"parent": str(parent.id)}


async def test_published_actions_become_updates_that_filter_on_flat_fields(start):
    inspector, event_id = await start(), uuid4()
    mine = Trace(edri_event_id=event_id, run_id="r")
    updates = inspector.router.subscribe(AgentInspectorUpdate, edri_event_id=event_id, namespace="tool")
    actions = inspector.router.subscribe(AgentAction)
    events = [*Trace().whole(), *mine.whole()]
    for event in events:
        inspector.router.publish(event)
    started, ended = await anext(updates), await anext(updates)

    assert (started.phase, ended.phase, started.revision, ended.revision) == ("start", "end", 2, 3)
    assert (ended.root_action_id, ended.run_id, ended.agent, ended.kind) == (
        mine.id,
        "r",
        "support",
        "updated",
    )
    assert ended.response.action["outcome"] == "success" and ended.response.run["revision"] == 3
    assert await taken(actions) == events, "the inspector must not feed the stream that it reads"


async def test_a_snapshot_and_the_updates_after_it_add_up_to_the_final_run(start):
    inspector, trace = await start(), Trace()
    events = trace.whole(steps=4)
    updates = inspector.router.subscribe(AgentInspectorUpdate, root_action_id=trace.id)
    await inspector.see(events[:4])
    snapshot = await inspector.ask(AgentInspectorRun(trace.id))
    await inspector.see([*events[2:], *events])

    nodes = {node["action_id"]: node for node in snapshot.run["actions"][0]["children"]}
    later = [update for update in await taken(updates) if update.revision > snapshot.revision]
    assert [update.revision for update in later] == list(range(5, 11))
    nodes |= {str(each.action_id): each.response.action for each in later if each.namespace == "tool"}
    final = await inspector.ask(AgentInspectorRun(trace.id))
    assert list(nodes.values()) == final.run["actions"][0]["children"]


@pytest.mark.parametrize(
    "query",
    [
        AgentInspectorRuns(),
        AgentInspectorRuns(since=datetime.fromisoformat("2030-01-01T00:00")),
        AgentInspectorRun(),
        AgentInspectorAction(),
        AgentInspectorStats(),
        AgentInspectorOverview(),
    ],
)
async def test_any_query_even_a_refused_one_announces_an_expiry(start, query):
    clock, trace = Clock(), Trace(run_id="r")
    inspector = await start(clock=clock, limits=StoreLimits(ttl=timedelta(seconds=1)))
    await inspector.see(trace.whole())
    updates = inspector.router.subscribe(AgentInspectorUpdate)
    clock.advance(2)
    await inspector.ask(query)
    (gone,) = await taken(updates)
    assert (gone.kind, gone.root_action_id, gone.revision) == ("invalidated", trace.id, 4)
    assert (gone.agent, gone.run_id, gone.action_id, gone.response.run) == (None, None, None, None)
    assert gone.response.kind == "invalidated"


async def test_updates_can_be_turned_off(start):
    inspector = await start(publish_updates=False)
    updates = inspector.router.subscribe(AgentInspectorUpdate)
    await inspector.see(Trace().whole())
    assert await taken(updates) == [] and (await inspector.ask(AgentInspectorRuns())).total == 1


async def test_actions_lost_to_a_full_mailbox_show_in_the_stats(start):
    inspector, event = await start(), Trace().start()
    for _ in range(MAILBOX_CAPACITY + 17):
        inspector.router.publish(event)
    while not (stats := await inspector.ask(AgentInspectorStats())).runs:
        await asyncio.sleep(0)
    assert stats.lost_actions == 17


async def test_the_stats_say_what_is_captured_now(start):
    policies = {}
    limits = StoreLimits(ttl=timedelta(minutes=1))
    inspector = await start(audit_mode=AgentAuditMode.CONTENT, policies=policies, limits=limits)
    policies["support"] = ("include_tool_results",)
    await inspector.see(Trace().whole())
    stats = await inspector.ask(AgentInspectorStats())
    assert (stats.audit_mode, stats.policies) == ("content", {"support": ["include_tool_results"]})
    assert (stats.runs, stats.actions, stats.attempts, stats.dedupe_entries) == (1, 2, 2, 4)
    assert (stats.agents, stats.limits["ttl"], stats.limits["max_runs"]) == (["support"], 60, 256)


@pytest.mark.parametrize(("log_actions", "lines"), [(False, 0), (True, 2)])
async def test_actions_are_logged_only_on_request_and_without_content(start, log_actions, lines):
    inspector = await start(log_actions=log_actions)
    with capture_logs() as logged:
        await inspector.see(Trace().step(request="SECRET", outcome="error", error={"message": "SECRET"}))
    assert len(logged) == lines and "SECRET" not in str(logged)


async def test_the_overview_adds_up_runs_tools_and_models(start):
    clock = Clock()
    inspector = await start(clock=clock)
    for n in range(1, 21):
        trace = Trace("support", T0 + timedelta(seconds=n * 10))
        spent = {"usage": {"input_tokens": 10, "output_tokens": 1}, "metadata": {"cost": 0.25}}
        await inspector.see([trace.start(), *trace.step("model.request", model="m", **spent)])
        await inspector.see(trace.step("tool.validate", name="lookup"))
        await inspector.see(trace.step(name="lookup", outcome="deferred"))
        await inspector.see(trace.step(name="lookup", metadata={"replayed": True}))
        await inspector.see(trace.step(name="lookup", seconds=n, outcome="error" if n <= 5 else "success"))
        await inspector.see([trace.end(seconds=n, outcome="timeout" if n <= 2 else "success", **spent)])
    await inspector.see([Trace("notes").start()])
    clock.advance(300)

    answer = await inspector.ask(AgentInspectorOverview("support"))
    totals = {"count": 20, "errors": 2, "p50": 10, "p95": 19, "max": 20, "input_tokens": 200, "cost": 5}
    assert answer.totals.items() >= totals.items()
    assert [(tool["name"], tool["count"], tool["errors"]) for tool in answer.tools] == [("lookup", 20, 5)]
    assert [(model["name"], model["output_tokens"]) for model in answer.models] == [("m", 20)]
    assert answer.bucket_seconds == 10
    assert [bucket["count"] for bucket in answer.buckets] == [0] + [1] * 20 + [0] * 10
    unknown = {"name": "notes", "count": 1, "p50": None, "cost": None, "input_tokens": None}
    assert answer.agents[1].items() >= unknown.items()
