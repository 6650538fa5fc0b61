"""MCP servers under the real daemon, with a model that speaks OpenAI's protocol."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import Daemon, scripted_model, wait_for, write_project
from tests.support.mcp_server import COMMAND, is_running

CONFIG = f"""
[agents.clerk]
model = "openai-chat:scripted"
mcp = ["files"]
tools = ["host:readme"]

[agents.stranded]
model = "openai-chat:scripted"
mcp = ["broken"]

[mcp.files]
command = {json.dumps(COMMAND)}

[mcp.broken]
command = ["sh", "-c", "echo cannot open the database >&2; exit 1"]

[audit]
file = "audit.jsonl"
"""

HOST = """
from edrid.agents import mcp_server

async def readme() -> str:
    return (await mcp_server("files").read_resource("notes://readme")).contents[0].text
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    config = write_project(tmp_path_factory.mktemp("mcp"), CONFIG, host=HOST)
    with (
        scripted_model() as llm,
        Daemon(config, llm=llm, env={"EDRI_PYDANTIC_AI_AUDIT": "metadata"}) as daemon,
    ):
        yield daemon


@pytest.fixture
def daemon(started):
    if started.process.poll() is not None:
        started.start()
    return started


def call(tool, **arguments):
    return f"call {tool} {json.dumps(arguments)}"


def result(daemon, tool, **arguments):
    run = daemon.run("clerk", call(tool, **arguments)).json()
    assert run["status"] == "succeeded", run
    return run["output"].removeprefix("done: ")


def server_pid(daemon):
    return json.loads(result(daemon, "process"))["pid"]


def test_a_server_that_is_down_costs_only_its_agents(daemon):
    error = daemon.run("stranded", "hi").json()["error"]
    assert error["kind"] == "mcp-unavailable" and "'broken'" in error["message"]
    assert result(daemon, "echo", text="hi") == "echo hi"
    assert daemon.client.get("/readyz").status_code == 200
    assert [line["stderr"] for line in daemon.events("MCP server is down")] == ["cannot open the database"]


def test_concurrent_runs_share_one_server(daemon):
    with ThreadPoolExecutor(30) as threads:
        answers = list(threads.map(lambda me: result(daemon, "meet", party=30, me=me), range(30)))
    assert answers == [str(me) for me in range(30)]


def test_traffic_and_stderr_reach_neither_the_log_nor_the_audit_file(daemon):
    assert result(daemon, "echo", text="MARKER") == "echo MARKER"
    assert "failed MARKER" in result(daemon, "fail", text="MARKER")
    assert result(daemon, "readme") == "text of the readme"
    audit = daemon.config.with_name("audit.jsonl")
    wait_for(lambda: audit.read_text().count("resources.read") == 2)
    assert "tools.call" in audit.read_text()
    for text in (audit.read_text(), daemon.log):
        assert "MARKER" not in text and "text of the readme" not in text


def test_a_call_that_kills_the_server_waits_for_a_person_while_other_runs_go_on(daemon, tmp_path):
    first = server_pid(daemon)
    run = daemon.run("clerk", call("die", note=str(tmp_path / "note"))).json()
    assert (run["status"], [each["kind"] for each in run["approvals"]]) == ("paused", ["recovery"])
    assert server_pid(daemon) != first

    daemon.client.post(f"/v1/approvals/{run['approvals'][0]['id']}", json={"approved": False})
    assert "unknown" in daemon.until(run["id"], "succeeded")["output"]
    assert (tmp_path / "note").read_text() == "called\n"


def test_a_server_outlasts_the_drain_but_not_the_daemon(daemon, tmp_path):
    server, grandchild = server_pid(daemon), int(result(daemon, "spawn"))
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(result, daemon, "hold", note=str(tmp_path / "note"))
        wait_for((tmp_path / "note").exists)
        daemon.process.send_signal(signal.SIGTERM)
        wait_for(lambda: daemon.events("edrid is stopping"))
        (tmp_path / "note").unlink()
        assert answer.result() == "released"
    assert daemon.process.wait(60) == 0
    wait_for(lambda: not is_running(server) and not is_running(grandchild))


def test_a_server_leaves_when_the_daemon_is_killed(daemon):
    server = server_pid(daemon)
    daemon.kill()
    wait_for(lambda: not is_running(server))
