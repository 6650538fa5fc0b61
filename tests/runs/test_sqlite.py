import resource
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from edrid.runs.store.schema import MIGRATIONS
from tests.support.daemon import edrid, wait_for
from tests.support.desk import Desk, call, text_of

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="module")
def desk(tmp_path_factory, llm):
    with Desk(tmp_path_factory.mktemp("desk"), llm) as daemon:
        yield daemon


def stored_bytes(desk):
    return b"".join(path.read_bytes() for path in (desk.folder / "state").iterdir())


def query(desk, statement):
    with closing(sqlite3.connect(desk.folder / "state/edrid.db")) as database, database:
        return database.execute(statement).fetchall()


def test_only_the_daemons_user_can_read_the_state(desk):
    desk.run("desk", "hi")
    state = desk.folder / "state"
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in state.iterdir()} == {0o600}


def test_deleting_removes_the_content_from_the_files(desk):
    fields = {"conversation_id": "MARKER-id", "user_id": "MARKER-user", "metadata": {"a": "MARKER-metadata"}}
    desk.run("desk", "MARKER-long " * 9000, headers={"Idempotency-Key": "MARKER-key"}, **fields)
    desk.run("desk", call("safe_child", prompt="MARKER-child"), **fields)
    for _ in range(30):
        desk.run("desk", "a neighbour")
    desk.run("desk", call("native", name="MARKER-approval"), **fields)
    assert b"MARKER" in stored_bytes(desk)
    assert desk.client.delete("/v1/conversations", params={"user_id": "MARKER-user"}).status_code == 200
    assert b"MARKER" not in stored_bytes(desk)


def test_storage_grows_by_each_turns_new_messages_only(desk):
    size = "SELECT (SELECT total(length(body)) FROM messages) + (SELECT total(length(body)) FROM entries)"
    sizes, rows = [], []
    for _ in range(12):
        desk.run("desk", call("do", name="turn"), conversation_id="long")
        sizes.append(query(desk, size)[0][0])
        rows.append(query(desk, "SELECT rowid, body FROM messages"))
    assert sizes[-1] - sizes[-2] == pytest.approx(sizes[1] - sizes[0], rel=0.05)
    assert rows[-1][: len(rows[0])] == rows[0]


def test_a_second_daemon_on_the_same_state_is_refused(desk):
    result = edrid("serve", desk.config, "--port", "0", env=desk.env)
    assert result.returncode == 2
    assert "another edrid is using it" in result.stderr
    assert desk.run("desk", "hi").status_code == 200


def test_state_from_a_newer_version_is_refused_and_left_alone(tmp_path, llm):
    with Desk(tmp_path, llm) as desk:
        desk.stop()
    query(desk, f"INSERT INTO migrations VALUES ({len(MIGRATIONS) + 1})")
    before = stored_bytes(desk)
    result = edrid("serve", desk.config, "--port", "0", env=desk.env)
    assert (result.returncode, "from a newer edrid" in result.stderr) == (2, True)
    assert stored_bytes(desk) == before


def test_a_full_disk_refuses_new_runs_and_loses_none(desk):
    acknowledged = desk.begin("desk", call("hold", name="full") + "\n" + call("do", name="after"))
    desk.reached("full")
    # No file may grow, which to the daemon is what a full disk is.
    _, most = resource.prlimit(desk.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(desk.process.pid, resource.RLIMIT_FSIZE, (0, most))
    try:
        desk.release("full")
        refused = desk.run("desk", "hi")
        assert (refused.status_code, refused.json()["error"]["kind"]) == (503, "storage")
        assert desk.client.get("/readyz").status_code == 503
        assert desk.get(f"/v1/runs/{acknowledged}")["status"] == "running"
        assert desk.effects("after") == []
    finally:
        resource.prlimit(desk.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert desk.until(acknowledged, "succeeded")["output"] == "done: did full | did after"
    wait_for(lambda: desk.client.get("/readyz").status_code == 200)
    assert desk.run("desk", "hi").status_code == 200


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_what_each_version_stored_opens_whole(tmp_path, llm, version):
    """`python -m tests.support.sample` writes the current version's sample."""
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state/edrid.db")) as database:
        database.executescript((SAMPLES / f"version-{version}.sql").read_text())
    with Desk(tmp_path, llm, RETENTION="1000000000") as desk:
        runs = {run["conversation_id"]: run for run in desk.get("/v1/runs")["runs"]}
        finished = runs["finished"]
        assert text_of(desk.stream(finished["id"])) == finished["output"] == "done: did finished"
        again = desk.run(
            "desk", call("do", name="finished"), conversation_id="finished", headers={"Idempotency-Key": "k"}
        )
        assert again.json()["id"] == finished["id"]
        assert desk.run("desk", "next", conversation_id="finished").json()["output"] == "echo 2: next"
        assert (
            desk.get(f"/v1/runs/{runs['failed']['id']}")["error"]["detail"] == "ValueError: SECRET-EXCEPTION"
        )
        desk.decide(desk.pending("paused"))
        assert desk.until(runs["paused"]["id"], "succeeded")["output"] == "done: did free | did paused"
        desk.decide(desk.pending("in-doubt"), False)
        assert "outcome is unknown" in desk.until(runs["in-doubt"]["id"], "succeeded")["output"]
        assert [len(desk.effects(name)) for name in ("free", "paused", "in-doubt")] == [0, 1, 0]
