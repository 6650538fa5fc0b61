"""One node of two dies, freezes or loses the database."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tests.support.daemon import wait_for
from tests.support.desk import Desk, call, started_together, unique
from tests.support.postgres import Line, Postgres, query

TAKEOVER = 3
TOOK_OVER = "took over the runs of a daemon that stopped answering"
LOST = "a run was taken from this daemon"


@pytest.fixture(scope="module")
def server():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, llm, server):
    folder, database = tmp_path_factory.mktemp("takeover"), server.new_database()
    env = {"TAKEOVER": str(TAKEOVER), "GRACE": "0"}
    with (
        Line(database) as line,
        started_together(
            Desk(folder, llm, line.url, NODE="a", **env), Desk(folder, llm, database, NODE="b", **env)
        ) as (a, b),
    ):
        a.line = line
        yield a, b


@pytest.fixture
def nodes(cluster):
    """`a` is the one that things happen to. It reaches the database over `a.line`."""
    a, _ = cluster
    a.line.deaf, a.line.on_commit = False, lambda sent: None
    a.line.open.set()
    if a.process.poll() is not None:
        a.start()
    ready(*cluster)
    return cluster


def ready(*nodes):
    wait_for(lambda: all(node.client.get("/readyz").status_code == 200 for node in nodes))


@contextmanager
def frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def holding(node):
    """A run that is in an idempotent call on this node, with a call after it."""
    name = unique()
    run_id = node.begin("desk", call("safe_node", name=name) + "\n" + call("do", name=f"after {name}"))
    assert node.reached(name)[0]["node"] == node.env["NODE"]
    return run_id, name


def noticed_its_loss(node, run_id):
    return wait_for(lambda: [line for line in node.events(LOST) if line["run_id"] == run_id])


def test_a_long_tool_is_not_taken_for_dead_even_after_the_database_was_away(nodes, server):
    runs, takeovers = [holding(node) for node in nodes], [node.events(TOOK_OVER) for node in nodes]
    with closing(nodes[1].stream(runs[0][0])) as events:
        next(events)
        server.crash()
        for node in nodes:
            refused = node.run("desk", "hi")
            assert (refused.status_code, refused.json()["error"]["kind"]) == (503, "storage")
            assert [node.client.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
        time.sleep(TAKEOVER)
        server.start()
        ready(*nodes)
        time.sleep(1.2 * TAKEOVER)
        for run_id, name in runs:
            nodes[0].release(name)
            nodes[0].until(run_id, "succeeded")
            assert len(nodes[0].effects(name)) == 1
        assert list(events)[-1][2]["status"] == "succeeded"
    assert [node.events(TOOK_OVER) for node in nodes] == takeovers


def test_after_an_outage_a_node_gets_time_to_beat_before_it_is_judged(nodes, server):
    a, b = nodes
    run_id, name = holding(a)
    with frozen(a):
        server.crash()
        time.sleep(TAKEOVER)
        back = time.monotonic()
        server.start()
        b.reached(name, 2)
        assert time.monotonic() - back > TAKEOVER / 2  # a slow machine only makes it longer
    b.release(name)
    b.until(run_id, "succeeded")


def test_a_dead_nodes_runs_go_on_under_the_rules_of_recovery_and_nobody_elses_are_touched(nodes):
    a, b = nodes
    (safe, name), (cancelled, _), (bystander, spared) = holding(a), holding(a), holding(b)
    doubt, held, kept = unique(), unique(), unique()
    unsafe = a.begin("desk", call("hold", name=doubt))
    a.reached(doubt)
    with ThreadPoolExecutor() as pool:
        asking = [
            pool.submit(node.client.post, "/ask", json={"prompt": call("configured", name=each)})
            for node, each in ((a, held), (b, kept))
        ]
        approvals = b.pending(held), b.pending(kept)
        a.kill()
        assert b.cancel(cancelled).json()["status"] == "cancelled"
        a.start()
        wait_for(lambda: b.get(f"/v1/approvals/{approvals[0]['id']}")["status"] == "withdrawn")
        assert b.decide(approvals[1]).status_code == asking[1].result().status_code == 200
    (question,) = b.until(unsafe, "paused")["approvals"]
    b.decide(question, False)
    b.release(name)
    b.release(spared)
    assert all(b.until(each, "succeeded") for each in (safe, unsafe, bystander))
    assert (question["kind"], [len(b.effects(each)) for each in (name, doubt, spared)]) == (
        "recovery",
        [2, 1, 1],
    )


def test_a_thawed_node_writes_no_step_starts_no_tool_and_spoils_no_lease(nodes):
    a, b = nodes
    run_id, name = holding(a)
    with frozen(a):
        assert b.reached(name, 2)[0]["node"] == "b"
    noticed_its_loss(a, run_id)
    assert [effect["node"] for effect in a.effects(f"stopped {name}")] == ["a"]
    # Had the thawed node deleted the new owner's job or kept it beating, the run would now be stuck.
    with frozen(b):
        assert a.reached(name, 3)[0]["node"] == "a"
        a.release(name)
        a.until(run_id, "succeeded")
        events = list(a.stream(run_id))
    noticed_its_loss(b, run_id)
    assert (list(b.stream(run_id)), len(a.effects(f"after {name}"))) == (events, 1)


def test_a_node_that_froze_just_after_the_commit_that_starts_a_tool_does_not_start_it(nodes):
    a, b = nodes
    name = unique()
    a.line.on_commit = lambda sent: b'"is":"started"' in sent and "hold-answer"
    run_id = a.begin("desk", call("do", name=name))
    wait_for(a.line.holding.is_set)
    with frozen(a):
        a.line.let_go.set()
        b.decide(b.pending(name), False)
        assert "outcome is unknown" in b.until(run_id, "succeeded")["output"]
    noticed_its_loss(a, run_id)
    assert a.effects(name) == []


def test_a_node_cut_off_in_a_transaction_blocks_no_takeover_says_503_and_comes_back(nodes):
    a, b = nodes
    run_id, name = holding(a)

    def go_silent(sent):
        a.line.open.clear()
        a.line.open.wait()

    a.line.on_commit = go_silent
    a.release(name)
    assert b.until(run_id, "succeeded")["output"] == f"done: b | did after {name}"
    assert (a.client.get("/readyz").status_code, a.run("desk", "hi").status_code) == (503, 503)
    a.line.on_commit = lambda sent: None
    a.line.open.set()
    noticed_its_loss(a, run_id)
    ready(a)
    assert a.run("desk", "hi").status_code == 200
    assert len(a.effects(f"after {name}")) == 1


@pytest.mark.parametrize("fault", ["lose-answer", "lose-commit"])
def test_a_commit_in_doubt_counts_exactly_once(nodes, fault):
    a, _ = nodes
    name, faults = unique(), iter([fault, None] * 100 if fault == "lose-commit" else [fault] * 100)
    a.line.on_commit = lambda sent: next(faults)
    run = a.run("desk", call("do", name=name), user_id=name, conversation_id=name).json()
    assert [each["id"] for each in a.get("/v1/runs", user_id=name)["runs"]] == [run["id"]]
    assert [each for _, each, _ in a.stream(run["id"])] == [
        "status",
        "tool_call",
        "tool_result",
        "text",
        "status",
    ]
    assert len(a.get(f"/v1/conversations/{name}", user_id=name)["messages"]) == 4
    assert len(a.effects(name)) == len(a.reached(f"finished {run['id']}")) == 1


def test_a_node_that_hears_no_signal_still_cancels_and_still_answers_its_waiters(nodes):
    a, b = nodes
    a.line.deaf = True
    (own, _), (other, name) = holding(a), holding(b)
    assert b.cancel(own).json()["status"] == "cancelled"
    with closing(a.stream(other)) as events:
        assert next(event for event in events if event[1] == "tool_call")
        b.release(name)
        assert list(events)[-1][2]["status"] == "succeeded"


def test_a_node_listens_again_after_its_connections_were_cut(nodes):
    a, b = nodes
    listeners = (
        "SELECT pid FROM pg_stat_activity WHERE query LIKE '%pg_notify%unnest%' AND pid <> pg_backend_pid()"
    )
    before = {pid for (pid,) in query(b.env["DATABASE"], listeners)}
    a.line.cut()
    ready(a)
    wait_for(lambda: len({pid for (pid,) in query(b.env["DATABASE"], listeners)} - before) == 2)
    body = {"prompt": "words 5000\ndrip 0.02", "mode": "stream"}
    with b.client.stream("POST", "/v1/agents/desk/runs", json=body) as response:
        run_id = response.headers["location"].rpartition("/")[2]
    with closing(a.stream(run_id)) as events:  # only a signal carries a draft
        assert "-" in next(event_id for event_id, name, _ in events if name == "text")
    a.cancel(run_id)


def test_when_its_grace_ends_a_node_hands_its_runs_on_without_a_takeover(nodes):
    a, b = nodes
    run_id, name = holding(a)
    takeovers = b.events(TOOK_OVER)
    assert a.stop() == 0
    assert b.reached(name, 2)[0]["node"] == "b"
    b.release(name)
    b.until(run_id, "succeeded")
    assert b.events(TOOK_OVER) == takeovers
