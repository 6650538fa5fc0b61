import json
import os
import signal

from edrid.cli import reloading
from edrid.cli.client import Client
from tests.cli.desk import spawn
from tests.support.daemon import write_project

CONFIG = """
    [agents.a]
    class = "code_of_a:agent"
"""
AGENT = """
import os
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

agent = Agent(TestModel(custom_output_text=f"one {os.environ['WORD']}"))
"""


def replace(path, text):
    """In one step, and keeping the file's time."""
    draft, written = path.with_suffix(".new"), path.stat().st_mtime_ns
    draft.write_text(text)
    os.utime(draft, ns=(written, written))
    draft.replace(path)


def answer(command, start):
    command.expect('"edrid is serving"', start)
    first = next(row for row in (command.out + command.err).splitlines() if "edrid is serving" in row)
    return Client(json.loads(first)["address"], "").post("/v1/agents/a/runs", {"prompt": "hi"})["output"]


def test_it_restarts_on_edits_survives_a_broken_one_and_stops_with_its_daemon(tmp_path):
    config, env_file = write_project(tmp_path / "app", CONFIG, code_of_a=AGENT), tmp_path / "env"
    code = config.with_name("code_of_a.py")
    env_file.write_text("WORD=old")
    arguments = ["serve", config, "--reload", "--port", 0, "--env-file", env_file]
    with spawn(None, *arguments, env={"PYTHONDONTWRITEBYTECODE": ""}) as command:
        assert answer(command, 1) == "one old"
        replace(config, "[broken")
        command.expect("exited with 2")
        assert "not valid TOML" in command.err

        # By its size and its second, Python would take this file for the one that it compiled.
        replace(code, AGENT.replace("one", "two"))
        command.expect("exited with 2", 2)
        replace(env_file, "WORD=new")
        command.expect("env changed")
        command.expect("exited with 2", 3)
        replace(config, CONFIG)
        assert answer(command, 2) == "two new"

        command.process.send_signal(signal.SIGINT)
        assert command.wait() == 0
    assert (command.out + command.err).count("edrid stopped") == 2


def test_the_daemon_stops_even_if_its_parent_is_killed(tmp_path):
    config = write_project(tmp_path, '[agents.a]\nmodel = "test"')
    with spawn(None, "serve", config, "--reload", "--port", 0) as command:
        command.expect("edrid is serving")
        command.process.kill()
        command.expect("edrid stopped")


def test_only_the_applications_own_code_is_watched(tmp_path):
    watched = ["a.py", "package/deep/b.py"]
    markers = ["env/pyvenv.cfg", "conda/conda-meta/history", "state/edrid.db", "edrid.db"]
    ignored = [
        "env/lib/c.py",
        "conda/c.py",
        "state/c.py",
        ".git/c.py",
        "node_modules/c.py",
        ".#a.py",
        "log.txt",
    ]
    for name in watched + markers + ignored:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert set(reloading._snapshot(tmp_path, [])) == {str(tmp_path / name) for name in watched}
