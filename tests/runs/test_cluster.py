"""Two healthy nodes act as one."""

import base64
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice

import asyncpg
import pytest
from websockets.sync.client import connect

from edrid.audit import AGENT_AUDIT_ENV_VAR
from edrid.runs.store.schema import MIGRATIONS
from tests.support.daemon import PATIENCE, server_sent_events, wait_for
from tests.support.desk import CONFIG, Desk, call, key, started_together, text_of, unique
from tests.support.postgres import PASSWORD, query
from tests.support.receiver import Receiver

SLOTS = 3
SHARED = """
[audit]
file = "audit-${NODE}.jsonl"

[policies.open]
include_model_requests = true
limits = { max_string_characters = 30000 }

[agents.open]
model = "openai-chat:scripted"
policy = "open"

[webhooks.ops]
url = "${HOOK}"
secret = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"

[schedules.often]
cron = "*/2 * * * * *"
agent = "hidden"
prompt = "tick"
"""
ONLY_B = '[agents.special]\nclass = "desk_app:desk"\nmodel = "openai-chat:scripted"\n'


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, llm, postgres, receiver):
    """`a` audits content and `b` only metadata. They start at the same moment, on an empty database."""
    folder, database = tmp_path_factory.mktemp("cluster"), postgres.new_database()

    def node(name, audit, extra=""):
        env = {"NODE": name, "HOOK": receiver.url, "MAX_RUNNING": str(SLOTS), AGENT_AUDIT_ENV_VAR: audit}
        return Desk(folder, llm, database, CONFIG + SHARED + extra, **env)

    with started_together(node("a", "content"), node("b", "metadata", ONLY_B)) as both:
        yield both


def test_nodes_that_start_together_migrate_once(nodes):
    versions = query(nodes[0].env["DATABASE"], "SELECT version FROM migrations")
    assert len(versions) == len(MIGRATIONS)
    assert all(node.client.get("/readyz").status_code == 200 and PASSWORD not in node.log for node in nodes)


def test_any_node_gets_lists_waits_for_and_cancels_a_run(nodes):
    a, b = nodes
    name = unique()
    body = {"headers": {"Idempotency-Key": name}, "user_id": name}
    with ThreadPoolExecutor() as pool:
        posts = [pool.submit(a.run, "desk", call("safe_node", name=name), **body)]
        (effect,) = a.reached(name)
        posts.append(pool.submit(b.run, "desk", call("safe_node", name=name), **body))
        (run,) = b.get("/v1/runs", user_id=name)["runs"]
        assert run == a.get(f"/v1/runs/{run['id']}")
        other = b if effect["node"] == "a" else a
        assert other.cancel(run["id"]).json()["status"] == "cancelled"
        assert [(post.result().status_code, post.result().json()["id"]) for post in posts] == [
            (409, run["id"])
        ] * 2
    assert len(a.effects(f"stopped {name}")) == 1


def test_one_idempotency_key_used_on_every_node_at_once_starts_one_run(nodes):
    for _ in range(5):
        name = unique()
        prompt, headers = call("do", name=name), {"Idempotency-Key": name}
        with ThreadPoolExecutor(8) as pool:
            posts = [pool.submit(node.run, "desk", prompt, headers=headers) for node in nodes * 4]
        assert len({(post.result().status_code, post.result().json()["id"]) for post in posts}) == 1
        assert len(nodes[0].effects(name)) == 1


def test_of_simultaneous_decisions_on_every_node_one_wins(nodes):
    name = unique()
    run = nodes[0].run("desk", call("native", name=name)).json()
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda node: node.decide(run["approvals"][0]).status_code, nodes * 5))
    assert sorted(answers) == [200] + [409] * 9
    nodes[1].until(run["id"], "succeeded")
    assert len(nodes[0].effects(name)) == 1


def test_another_node_decides_for_a_worker_that_waits_in_memory(nodes):
    a, b = nodes
    name = unique()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(a.client.post, "/ask", json={"prompt": call("configured", name=name)})
        b.decide(b.pending(name))
        assert asking.result().json() == {"text": f"done: did {name}"}


def test_a_conversations_runs_go_one_at_a_time_and_in_order_across_nodes(nodes):
    conversation = unique()
    ids = [node.begin("desk", "sleep 0.02", conversation_id=conversation) for node in nodes * 3]
    with ThreadPoolExecutor(6) as pool:
        ids += pool.map(lambda node: node.begin("desk", "hi", conversation_id=conversation), nodes * 3)
    turns = [int(nodes[0].until(each, "succeeded")["output"][5:].partition(":")[0]) for each in ids]
    assert turns[:6] + sorted(turns[6:]) == list(range(1, 13))


def test_what_one_node_has_no_room_for_runs_on_another_up_to_its_own_limit(nodes):
    a, _ = nodes
    name = unique()
    ids = [a.begin("desk", call("safe_node", name=name)) for _ in range(2 * SLOTS + 2)]
    a.reached(name, 2 * SLOTS)
    assert Counter(effect["node"] for effect in a.effects(name)) == {"a": SLOTS, "b": SLOTS}
    assert [a.get(f"/v1/runs/{each}")["status"] for each in ids].count("queued") == 2
    a.release(name)
    assert all(a.until(each, "succeeded") for each in ids)


def test_a_run_goes_only_to_a_node_that_hosts_its_agent(nodes):
    a, b = nodes
    name = unique()
    ids = [b.begin("special", call("safe_node", name=name)) for _ in range(SLOTS + 3)]
    b.reached(name, SLOTS)
    assert a.run("desk", "hi").status_code == 200
    b.release(name)
    assert {a.until(each, "succeeded")["output"] for each in ids} == {"done: b"}


def test_text_streams_from_any_node_while_the_model_is_still_writing(nodes):
    body = {"prompt": "words 5000\ndrip 0.02", "mode": "stream"}
    with nodes[0].client.stream("POST", "/v1/agents/desk/runs", json=body) as response:
        seen = list(islice(server_sent_events(response.iter_lines()), 4))
    run_id = seen[0][2]["id"]
    for node in (nodes[1], nodes[0], nodes[1]):
        with closing(node.stream(run_id, seen[-1][0])) as events:
            seen += islice(events, 3)
    assert nodes[1].cancel(run_id).json()["status"] == "cancelled"
    assert {name for _, name, _ in seen if name != "status"} == {"text"}
    assert " ".join(f"w{n}" for n in range(5000)).startswith(text_of(seen))


def heard(socket, **wanted):
    """Every event up to the first with these fields."""
    events = []
    while not (events and wanted.items() <= events[-1].items()):
        events.append(json.loads(socket.recv(PATIENCE))["event"])
    return events


@contextmanager
def subscribed(node, resource, who="root"):
    with connect(f"ws://127.0.0.1:{node.port}/ws", additional_headers=key(who), proxy=None) as socket:
        socket.send(json.dumps({"id": 1, "subscribe": resource}))
        assert json.loads(socket.recv(PATIENCE))["subscribed"]
        yield socket


def test_clients_hear_of_a_run_on_every_node_but_managers_and_webhooks_only_once(nodes, receiver):
    a, b = nodes
    with subscribed(b, "run-finished", "alice") as finished, subscribed(b, "approval-requested") as requested:
        a.run("desk", "not for alice", headers=key("bob"))
        run = a.run("desk", call("native", name=unique()), headers=key("alice")).json()
        (approval,) = run["approvals"]
        heard(requested, approval_id=approval["id"])
        a.cancel(run["id"])
        last = a.run("desk", "hi", headers=key("alice")).json()["id"]
        assert {json.loads(finished.recv(PATIENCE))["event"]["run_id"] for _ in range(2)} == {run["id"], last}

    def posted(run_id):
        return sorted(
            json.loads(post.body)["type"] for post in receiver.posts if run_id.encode() in post.body
        )

    wait_for(lambda: posted(last) and len(posted(run["id"])) > 1)
    assert posted(run["id"]) == ["approval.requested", "run.finished"]
    assert [len(a.effects(name)) for name in (f"finished {run['id']}", f"requested {approval['id']}")] == [
        1,
        1,
    ]


def inspected(node, run_id):
    def look():
        runs = node.get("/edri/agents", edri_event_id=run_id)["runs"]
        return runs and runs[0]["completed"] and runs[0]

    root = wait_for(look, "the inspector")["root_action_id"]
    return node.get("/edri/agents/run", root_action_id=root)["run"]


def test_every_inspector_shows_a_run_but_only_one_audit_file_has_it(nodes):
    run_id = nodes[0].run("desk", call("do", name="x")).json()["id"]
    first, second = (inspected(node, run_id) for node in nodes)
    assert (first["actions"], first["usage"]) == (second["actions"], second["usage"])
    assert (second["outcome"], second["partial"]) == ("success", False)

    def files():
        return [path for path in nodes[0].folder.glob("audit-*.jsonl") if run_id in path.read_text()]

    assert len(wait_for(files)) == 1


def test_an_action_of_any_size_is_relayed_with_no_more_content_than_the_receivers_mode_allows(nodes):
    a, b = nodes
    prompt = base64.b64encode(os.urandom(20_000)).decode()  # it does not compress to one notification
    wait_for(lambda: not a.get("/v1/runs", status="queued")["runs"])
    run_id = a.run("open", prompt).json()["id"]
    here, there = (
        node.client.get(
            "/edri/agents/action", params={"action_id": inspected(node, run_id)["root_action_id"]}
        )
        for node in (a, b)
    )
    assert (prompt in here.text, there.json()["found"], prompt[:40] in there.text) == (True, True, False)


def test_a_schedules_tick_starts_one_run_in_the_cluster(nodes):
    statement = "SELECT idempotency_key FROM runs WHERE agent = 'hidden' AND status = 'succeeded'"
    wait_for(lambda: len(query(nodes[0].env["DATABASE"], statement)) >= 3)
    ticks = [line["tick"] for node in nodes for line in node.events("a schedule started a run")]
    assert len(ticks) == len(set(ticks)) >= 3


def test_finished_jobs_and_their_log_are_deleted_and_no_job_keeps_an_exceptions_text(nodes):
    a, _ = nodes
    database, conversation = a.env["DATABASE"], unique()
    ids = [a.begin("desk", call("odd", kind="raise"), conversation_id=conversation) for _ in range(3)]
    assert all(a.until(each, "failed") for each in ids)
    assert query(database, "SELECT * FROM edrid_pgqueuer_log WHERE traceback IS NOT NULL") == []
    left = "SELECT 1 FROM edrid_pgqueuer WHERE id <= $1"
    left += " UNION SELECT 1 FROM edrid_pgqueuer_log WHERE job_id <= $1"
    ((newest,),) = query(database, "SELECT last_value FROM edrid_pgqueuer_id_seq")
    wait_for(lambda: not query(database, left, newest))


async def test_an_openai_retry_joins_a_first_attempt_that_is_still_being_accepted(nodes):
    database, name = nodes[0].env["DATABASE"], unique()
    body = {"model": "desk", "messages": [{"role": "user", "content": call("do", name=name)}]}
    blocked = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    # The trigger holds a run with a key just before its commit.
    session = await asyncpg.connect(database)
    await session.execute(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';"
        "CREATE TRIGGER hold AFTER INSERT ON runs FOR EACH ROW WHEN (NEW.idempotency_key IS NOT NULL)"
        " EXECUTE FUNCTION hold(); SELECT pg_advisory_lock(1)"
    )
    with ThreadPoolExecutor(2) as threads:
        try:
            attempts = []
            for number, node in enumerate(nodes):
                options = {"json": body, "headers": {"x-stainless-retry-count": str(number)}}
                attempts.append(threads.submit(node.client.post, "/v1/chat/completions", **options))
                wait_for(lambda: len(query(database, blocked)) == len(attempts), "the attempt to wait")
        finally:
            await session.close()
        first, retry = (attempt.result() for attempt in attempts)
    assert first.status_code == retry.status_code == 200
    assert first.json()["id"] == retry.json()["id"]
    assert len(nodes[0].effects(name)) == 1
