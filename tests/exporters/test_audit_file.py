import asyncio
import json
import os
import stat
import subprocess
import sys
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest
from structlog.testing import capture_logs

from edrid.audit import AgentAction, AgentActionPhase
from edrid.errors import ConfigError
from edrid.exporters import AuditFile, audit_file
from edrid.router import Router


@asynccontextmanager
async def writing(path, **limits):
    router, manager = Router(), AuditFile(path)
    vars(manager).update(limits)
    async with router.running(manager):
        yield lambda name, **fields: router.publish(
            AgentAction(uuid4(), "tool", "execute", AgentActionPhase.START, name=name, **fields)
        )


def lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def names(path):
    return [line.get("name") or line["lost"] for line in lines(path)]


def accounted_for(found):
    return sum(line.get("lost", 1) for line in found)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


async def test_every_action_is_one_line_by_shutdown(path):
    async with writing(path) as publish:
        for number in range(1000):
            publish(f"n{number}", request={"text": "two\nlines é"})
    assert names(path) == [f"n{number}" for number in range(1000)]
    line = lines(path)[0]
    assert line["request"] == {"text": "two\nlines é"} and line["phase"] == "start"
    assert set(line) == {name for name in AgentAction.__struct_fields__ if not name.startswith("_")}


async def test_an_existing_file_is_continued_on_a_new_line_and_made_private(path):
    path.write_text('{"torn": ')
    path.chmod(0o644)
    async with writing(path) as publish:
        publish("a")
    torn, line = path.read_text().splitlines()
    assert (torn, json.loads(line)["name"]) == ('{"torn": ', "a")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_a_renamed_or_truncated_file_is_followed(path):
    rotated = path.with_suffix(".1")
    async with writing(path) as publish:
        publish("a")
        await until(lambda: lines(path))
        path.rename(rotated)
        publish("b")
        await until(lambda: lines(path))
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        os.truncate(path, 0)
        publish("c")
    assert (names(rotated), names(path)) == (["a"], ["c"])


async def test_a_path_that_cannot_be_opened_stops_the_start(tmp_path):
    os.mkfifo(unread := tmp_path / "pipe")
    for path in (tmp_path / "missing" / "audit.jsonl", tmp_path, unread):
        with pytest.raises(ConfigError, match=r"audit\.file.*Cannot open"):
            async with writing(path):
                pass


async def test_the_count_is_written_once_the_file_is_writable_again_even_if_nothing_happens(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    path = folder / "audit.jsonl"
    with capture_logs() as logs:
        async with writing(path) as publish:
            folder.rename(tmp_path / "gone")
            publish("a")
            publish("b")
            await until(lambda: logs)
            folder.mkdir()
            await until(lambda: lines(path))
            publish("c")
    assert names(path) == [2, "c"]
    assert [entry["event"] for entry in logs] == ["audit file cannot be written"]


FULL_DISK = """
import asyncio, resource, sys
from pathlib import Path
from structlog.testing import capture_logs
from tests.exporters.test_audit_file import until, writing

async def main():
    with capture_logs() as logs:
        async with writing(Path(sys.argv[1])) as publish:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
            for number in range(20):
                publish("early")
            await until(lambda: logs)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            publish("late")

asyncio.run(main())
"""


def test_a_full_disk_leaves_whole_lines_and_the_count_of_the_rest(path, pytestconfig):
    subprocess.run([sys.executable, "-c", FULL_DISK, path], check=True, cwd=pytestconfig.rootpath)
    *kept, lost, late = names(path)
    assert kept and kept == ["early"] * (20 - lost) and late == "late"


async def test_a_burst_past_the_mailbox_is_counted(path):
    async with writing(path) as publish:
        for _ in range(9000):
            publish("a")
    assert accounted_for(found := lines(path)) == 9000 > len(found)


async def test_an_action_that_cannot_be_encoded_is_counted(path):
    async with writing(path) as publish:
        publish("a", request="\ud800")
    assert names(path) == [1]


@pytest.fixture
def pipe(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        os.set_blocking(reader.fileno(), True)
        yield reader


async def test_a_writer_that_falls_behind_holds_up_nothing_and_says_what_it_dropped(path, pipe):
    async with writing(path, max_waiting_bytes=200_000) as publish:
        for _ in range(10):
            for _ in range(10):
                publish("a", request="x" * 50_000)
            await asyncio.sleep(0.02)
        reading = asyncio.get_running_loop().run_in_executor(None, pipe.read)
    found = [json.loads(line) for line in (await reading).splitlines()]
    assert accounted_for(found) == 100 > len(found)


async def test_a_stuck_file_does_not_hold_up_shutdown(path, pipe, monkeypatch):
    monkeypatch.setattr(audit_file, "_FLUSH_SECONDS", 0.2)
    with capture_logs() as logs:
        async with writing(path) as publish:
            publish("a", request="x" * 2_000_000)
    assert [(entry["event"], entry["lost"]) for entry in logs] == [("audit file is incomplete", 1)]
