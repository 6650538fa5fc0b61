"""The database on its own, and what the daemon says when it cannot use it."""

import asyncio
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from edrid.errors import ConfigError, EdridError
from edrid.runs.cluster import copying
from edrid.runs.store.postgres import Postgres
from edrid.runs.store.schema import MIGRATIONS
from edrid.runs.store.url import require_postgres
from tests.support.daemon import ROOT, Daemon, edrid, free_port, write_project
from tests.support.desk import Desk, call, text_of
from tests.support.postgres import PASSWORD, Line, query

SAMPLE = Path(__file__).with_name("samples") / f"version-{len(MIGRATIONS)}.sql"


async def refusal(url):
    with pytest.raises(ConfigError, match=r"^server\.database: ") as caught:
        require_postgres(url)
        await Postgres(url, 5).__aenter__()
    assert "hunter" not in caught.value.message
    assert caught.value.__cause__ is None
    return caught.value.message


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:hunter2@127.0.0.1/x",
        "host=127.0.0.1 password=hunter2",
        *(f"postgresql://u:hunter{mark}hunter@127.0.0.1/x" for mark in "@/?# "),
    ],
)
async def test_a_malformed_url_is_refused_without_being_quoted(url):
    assert "write postgresql://" in await refusal(url)


async def test_each_reason_not_to_connect_is_named(postgres):
    url = postgres.url()
    assert "password authentication failed" in await refusal(url.replace(PASSWORD, "hunter2"))
    assert '"absent" does not exist' in await refusal(postgres.url("absent"))
    assert "a port or a parameter" in await refusal("postgresql://u:hunter2@127.0.0.1:hunter/x")
    assert "a port or a parameter" in await refusal(f"{url}?sslmode=hunter")


async def test_a_database_from_a_newer_version_is_refused(postgres):
    url = postgres.new_database()
    async with Postgres(url, 5) as database:
        await database.all("INSERT INTO migrations VALUES ($1)", len(MIGRATIONS) + 1)
    assert "from a newer edrid" in await refusal(url)


@pytest.mark.parametrize(("seconds", "returns_alone"), [(60, False), (0.01, True)])
async def test_a_write_waits_only_briefly_for_another_under_way(
    postgres, monkeypatch, seconds, returns_alone
):
    monkeypatch.setattr("edrid.runs.store.postgres._LULL_SECONDS", seconds)
    committed, released = asyncio.Event(), asyncio.Event()

    async def job(tx):
        tx.after_commit.append(committed.set)

    async with Postgres(postgres.new_database(), 60) as database:
        slow = asyncio.create_task(database.write(lambda _: released.wait()))
        quick = asyncio.create_task(database.write(job))
        await committed.wait()
        await asyncio.wait([quick], timeout=30 if returns_alone else 0.1)
        assert quick.done() == returns_alone
        released.set()
        await asyncio.wait_for(asyncio.gather(slow, quick), 30)


async def test_a_line_that_carries_no_notifications_is_refused(postgres, monkeypatch):
    """As a pooler in transaction mode is."""
    monkeypatch.setattr("edrid.runs.store.channel.CONNECT_SECONDS", 2)
    with Line(postgres.new_database()) as line:
        line.deaf = True
        assert "session mode" in await refusal(line.url)


def test_an_unreachable_database_is_exit_2(tmp_path):
    url = f"postgresql://u:hunter2@127.0.0.1:{free_port()}/x"
    config = write_project(tmp_path, f'[server]\ndatabase = "{url}"\n[agents.a]\nmodel = "test"')
    result = edrid("serve", config, "--port", "0")
    assert (result.returncode, "connection refused" in result.stderr) == (2, True)
    assert "hunter2" not in result.stderr


def test_sqlite_needs_no_extra_and_postgresql_names_it(tmp_path):
    config = write_project(tmp_path, '[server]\ndatabase = "${URL:-}"\n[agents.a]\nmodel = "test"')
    script = f"""if True:
        import os, sys
        sys.modules["asyncpg"] = sys.modules["pgqueuer"] = None
        from edrid.cli import main
        main(["check", {str(config)!r}], standalone_mode=False)
        os.environ["URL"] = "postgresql://127.0.0.1/x"
        main(["check", {str(config)!r}])
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ready to serve" in result.stdout
    assert (result.returncode, "Install edrid[postgres]" in result.stderr) == (2, True)


async def test_many_that_open_an_empty_database_at_once_all_succeed(postgres):
    url = postgres.new_database()
    databases = await asyncio.gather(*(Postgres(url, 5).__aenter__() for _ in range(6)))
    for database in databases:
        await database.__aexit__()
    assert len(query(url, "SELECT * FROM migrations")) == len(MIGRATIONS)


async def test_a_deadlock_is_tried_again_and_each_write_counts_once(postgres):
    both_locked, tries, committed = asyncio.Barrier(2), [], []

    async def bump(names, tx):
        tries.append(names)
        tx.after_commit.append(partial(committed.append, names))
        for name in names:
            await tx.all("UPDATE schedules SET last_tick = last_tick + 1 WHERE name = $1", name)
            if tries.count(names) == 1 and name == names[0]:
                await both_locked.wait()

    async with Postgres(postgres.new_database(), 30) as database:
        await database.all("INSERT INTO schedules VALUES ('a', 0), ('b', 0)")
        await asyncio.gather(*(database.write(partial(bump, names)) for names in ("ab", "ba")))
        assert [row["last_tick"] for row in await database.all("SELECT * FROM schedules")] == [2, 2]
    assert (len(tries) > 2, sorted(committed)) == (True, ["ab", "ba"])


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state/edrid.db")) as database:
        database.executescript(SAMPLE.read_text())
    return tmp_path / "state"


def test_copied_state_goes_on_where_it_was(tmp_path, llm, postgres, state):
    with Desk(tmp_path, llm, RETENTION="1000000000", MAX_RUNNING="1") as desk:
        doubt = desk.pending("in-doubt")
        running, queued = (desk.begin("desk", call("safe_hold", name="busy")) for _ in range(2))
        desk.reached("busy")
        before = desk.get("/v1/runs")["runs"]
        desk.env |= {"DATABASE": postgres.new_database(), "TAKEOVER": "2"}
        in_use = edrid("copy-state", desk.config, env=desk.env)
        assert (in_use.returncode, "another edrid is using it" in in_use.stderr) == (2, True)
        desk.kill()
        copied = edrid("copy-state", desk.config, env=desk.env)
        assert (copied.returncode, copied.stdout.split("\n")[2].split()) == (0, ["runs", "6"]), copied.stderr
        desk.start()
        assert desk.get("/v1/runs")["runs"][2:] == before[2:]
        finished = before[-1]
        assert text_of(desk.stream(finished["id"])) == "done: did finished"
        desk.release("busy")
        desk.decide(doubt, False)
        desk.decide(paused := desk.pending("paused"))
        assert all(
            desk.until(each, "succeeded") for each in (running, queued, doubt["run_id"], paused["run_id"])
        )
        assert desk.run("desk", "next", conversation_id="finished").json()["output"] == "echo 2: next"
        assert [len(desk.effects(name)) for name in ("free", "paused", "in-doubt")] == [0, 1, 0]


async def test_every_table_is_copied_page_by_page_and_only_into_an_empty_database(
    postgres, state, monkeypatch
):
    monkeypatch.setattr(copying, "_PAGE", 3)
    url = postgres.new_database()
    counts = await copying.copy_state(state, url)
    with closing(sqlite3.connect(state / "edrid.db")) as source:
        tables = {name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        assert counts == {
            name: source.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
            for name in tables - {"migrations"}
        }
    with pytest.raises(ConfigError, match="already holds"):
        await copying.copy_state(state, url)


async def test_a_copy_that_reads_back_differently_is_not_kept(postgres, state):
    url = postgres.new_database()
    async with Postgres(url, 5) as database:
        await database.all("ALTER TABLE runs ALTER created_at TYPE real")
    with pytest.raises(EdridError, match="copy of runs differs"):
        await copying.copy_state(state, url)
    assert query(url, "SELECT * FROM conversations") == []


def test_the_compose_files_config_serves_the_example_with_a_password_from_the_environment(tmp_path, postgres):
    config = re.search(r"content: \|\n((?: {6}.*\n|\n)+)", (ROOT / "compose.yaml").read_text())[1]
    url = postgres.new_database().replace(f":{PASSWORD}", "")
    shutil.copytree(ROOT / "config/shop", tmp_path / "shop")
    path = write_project(tmp_path, config.replace("postgresql://edrid@database/edrid", url))
    with Daemon(path, env={"PGPASSWORD": PASSWORD}) as daemon:
        run = daemon.run("support", "Where is order A1?").json()
    assert query(url.replace("edrid@", f"edrid:{PASSWORD}@"), "SELECT id, status FROM runs")[0][:] == (
        run["id"],
        "succeeded",
    )
