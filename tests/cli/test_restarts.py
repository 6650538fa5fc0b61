"""Commands outlive their daemon, and so does a backup of its state."""

import json
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from edrid.cli import following
from edrid.cli.client import Client
from edrid.cli.exits import Failure
from tests.cli.desk import KEY, invoke, pause, serve, spawn
from tests.support.daemon import free_port, wait_for, write_project


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, llm):
    with serve(tmp_path_factory.mktemp("restarts"), llm, audit="off") as daemon:
        yield daemon


def test_run_chat_and_tail_rejoin_after_a_crash(daemon, tmp_path):
    until = json.dumps({"until": str(tmp_path / "go")})
    with (
        spawn(daemon, "run", "desk", f'call shout {{"text": "a"}}\ncall hold {until}') as run,
        spawn(daemon, "chat", "desk", terminal=True) as chat,
        spawn(daemon, "tail") as tail,
    ):
        chat.expect("> ")
        chat.type(f"call risk {until}\n")
        wait_for((tmp_path / "go.started").exists)
        run.expect("→ hold")
        tail.expect("The audit is off")
        daemon.kill()
        for command in (run, chat, tail):
            command.expect("The connection is lost")
        daemon.env["EDRI_PYDANTIC_AI_AUDIT"] = "metadata"
        daemon.start()
        tail.expect("with the audit at metadata")
        (tmp_path / "go").touch()
        assert run.wait() == 0
        chat.expect("Run it again?")
        chat.type("y\n")
        chat.expect("done: released")
        tail.expect("✓ agent.run", 2)
    assert run.out == "done: A | released\n"
    assert run.err.count("→ shout") == run.err.count("← shout") == run.err.count("is lost") == 1
    assert "may have run already" in chat.out


def test_rejoining_gives_up_and_says_how_to_get_the_answer(monkeypatch):
    monkeypatch.setattr(following, "REJOIN_SECONDS", 0)
    with pytest.raises(Failure, match="edrid runs r1 --wait"):
        following.Following(Client(f"http://127.0.0.1:{free_port()}", KEY), "r1").advance(lambda event: None)


def test_a_cancel_that_did_not_arrive_says_so():
    with pytest.raises(Failure, match="To stop it: edrid cancel r1"):
        following.Following(Client(f"http://127.0.0.1:{free_port()}", KEY), "r1").cancel()


def test_a_backup_of_a_busy_daemon_restores_into_a_new_one(daemon, tmp_path, llm):
    approval, done, copy = pause(daemon), Event(), tmp_path / "a ?#copy.db"
    daemon.run("desk", "first", conversation_id="kept")

    def keep_busy():
        while not done.is_set():
            assert daemon.run("desk", "hi").status_code == 200

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            result = daemon.cli("backup", daemon.config, copy)
        finally:
            done.set()
        busy.result()
    assert result.returncode == 0, result.stderr
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600 and list(tmp_path.iterdir()) == [copy]
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    (tmp_path / "new/.edrid").mkdir(parents=True)
    shutil.copy(copy, tmp_path / "new/.edrid/edrid.db")
    with serve(tmp_path / "new", llm) as restored:
        assert invoke(restored, "run", "desk", "next", "-c", "kept").stdout == "echo 2: next\n"
        assert invoke(restored, "approve", approval["id"]).exit_code == 0
        assert restored.until(approval["run_id"], "succeeded")["output"] == "done: refunded 5"


def test_a_backup_overwrites_nothing(daemon, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    for name in ("file", "link"):
        result = invoke(daemon, "backup", daemon.config, tmp_path / name)
        assert result.exit_code == 2 and "exists already" in result.stderr
    assert (tmp_path / "file").read_text() == "mine" and not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("server", "status", "message"),
    [
        ('database = "postgresql:///edrid"', 2, "pg_dump"),
        ("", 2, "There is no state"),
        ('state_dir = "."', 1, "not a database"),
    ],
)
def test_a_backup_that_cannot_be_made_leaves_no_file(daemon, tmp_path, server, status, message):
    config = write_project(tmp_path, f'[server]\n{server}\n[agents.a]\nmodel = "test"')
    (tmp_path / "edrid.db").write_text("not SQLite " * 100)
    result = invoke(daemon, "backup", config, tmp_path / "copy.db")
    assert result.exit_code == status and message in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"config.toml", "edrid.db"}
