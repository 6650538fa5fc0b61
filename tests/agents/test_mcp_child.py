"""A server that is a child process: how it starts, dies, misbehaves and is stopped."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from edrid.agents.mcp import CallInDoubt, child, connection, session
from edrid.errors import ConfigError, Unavailable
from tests.support.mcp_server import COMMAND, connect, eventually, is_running, use

# No real server can be made to do these things. `{on_call}` answers a tool call, `{at_end}` follows EOF.
UNRULY = """
import json, os, signal, subprocess, sys, time
def answer(**fields):
    print(json.dumps(dict(jsonrpc="2.0", id=request["id"], **fields)), flush=True)
def say(text):
    answer(result=dict(content=[dict(type="text", text=text)]))
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        about = dict(name="unruly", version="1")
        answer(result=dict(protocolVersion="2025-06-18", capabilities=dict(tools=dict()), serverInfo=about))
    elif request["method"] == "tools/list":
        {on_list}
    elif request["method"] == "tools/call":
        say(str(os.getpid())) if request["params"]["name"] == "pid" else exec({on_call!r})
    elif "id" in request:
        {on_unknown}
{at_end}
"""


def unruly(
    on_call="", *, on_list="pass", on_unknown="answer(error=dict(code=-32601, message='No'))", at_end=""
):
    script = UNRULY.format(on_call=on_call, on_list=on_list, on_unknown=on_unknown, at_end=at_end)
    return ["python", "-S", "-c", script]


async def ask(files, tool, **arguments):
    return json.loads((await files.call_tool(tool, arguments)).content[0].text)


async def test_a_child_runs_in_the_configs_folder_on_our_python_without_our_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    async with connect(COMMAND, tmp_path, env={"GIVEN": "yes"}) as files:
        process = await ask(files, "process")
    assert (process["cwd"], process["prefix"]) == (str(tmp_path), sys.prefix)
    assert process["env"]["GIVEN"] == "yes"
    assert "ours" not in process["env"].values()


async def test_a_relative_program_is_found_from_the_configs_folder(tmp_path):
    (tmp_path / "server").write_text(f"#!{sys.executable}\n{unruly()[-1]}")
    with pytest.raises(ConfigError, match=r"mcp\.files\.command: cannot find an executable '\./server'"):
        connect(["./server"], tmp_path)
    (tmp_path / "server").chmod(0o700)
    async with connect(["./server"], tmp_path) as files:
        assert is_running(await ask(files, "pid"))


async def test_a_program_that_cannot_run_says_why(tmp_path):
    (tmp_path / "server").write_text("#!/no/such/interpreter\n")
    (tmp_path / "server").chmod(0o700)
    async with connect(["./server"], tmp_path) as files:
        with pytest.raises(Unavailable, match=r"cannot be started \(No such file"):
            await files.list_tools()


@pytest.mark.parametrize("command", [["no-such-program"], ["python server.py"], [""], ["a\0b"]])
def test_a_command_that_cannot_be_found_is_a_config_mistake(command):
    with pytest.raises(ConfigError, match=r"mcp\.files\.command: cannot find"):
        connect(command)


async def test_a_call_that_kills_the_server_is_in_doubt_and_the_next_run_gets_a_new_server(tmp_path):
    note = tmp_path / "note"
    async with connect(COMMAND) as files:
        await files.call_tool("learn", {"name": "novel"})
        grandchild = await ask(files, "spawn")
        with pytest.raises(CallInDoubt, match="'files' may or may not") as raised:
            await use(files.toolset, "die", note=str(note))
        assert raised.value.kind == "call-in-doubt"
        assert await use(files.toolset, "echo", text="again") == "success: echo again"
        assert "novel" not in [tool.name for tool in await files.list_tools()]
        await eventually(lambda: not is_running(grandchild))
    assert note.read_text() == "called\n"


async def test_a_server_that_dies_is_started_again_with_no_run_asking():
    with capture_logs() as log:
        async with connect(unruly()) as files:
            first = await ask(files, "pid")
            os.kill(first, signal.SIGKILL)
            await eventually(lambda: [entry["event"] for entry in log].count("MCP server connected") == 2)
            assert await ask(files, "pid") != first
    assert {"event": "MCP server exited", "server": "files", "status": -9, "log_level": "warning"} in log


async def test_runs_that_find_the_server_dead_share_one_new_server():
    async with connect(unruly("os._exit(1)")) as files:
        with pytest.raises(CallInDoubt):
            await files.call_tool("crash", {})
        assert len(set(await asyncio.gather(*(ask(files, "pid") for _ in range(20))))) == 1


async def test_a_death_is_noticed_though_a_grandchild_holds_stdout():
    async with connect(unruly("subprocess.Popen(['sleep', '600']); os._exit(1)")) as files:
        with pytest.raises(CallInDoubt):
            await files.call_tool("crash", {})


async def test_an_answer_written_just_before_exit_is_not_in_doubt():
    async with connect(unruly("say('1'); os._exit(0)")) as files:
        assert await ask(files, "last") == 1


@pytest.mark.parametrize("at_end", ["", "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"])
async def test_leaving_ends_the_child_and_what_it_started(at_end, monkeypatch):
    monkeypatch.setattr(child, "SECONDS_TO_EXIT", 0.3)
    spawn = """say(str(subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"]).pid))"""
    tasks = asyncio.all_tasks()
    async with connect(unruly(spawn, at_end=at_end)) as files:
        processes = [await ask(files, "pid"), await ask(files, "spawn")]
        assert all(map(is_running, processes))
    assert asyncio.all_tasks() == tasks
    await eventually(lambda: not any(map(is_running, processes)))
    with pytest.raises(Unavailable):
        await files.call_tool("pid", {})


async def test_a_child_gets_to_finish_after_its_stdin_closes(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "SECONDS_TO_EXIT", 60)
    async with connect(unruly(at_end="time.sleep(0.2); open('saved', 'w')"), tmp_path) as files:
        await ask(files, "pid")
    assert (tmp_path / "saved").exists()


async def test_a_failed_start_shows_its_stderr_to_the_operator_only_and_is_tried_again(tmp_path):
    script = 'test -e fixed && exec "$@"; echo "no database for $TOKEN" >&2; exit 3'
    with capture_logs() as log:
        async with connect(
            ["sh", "-c", script, "sh", *unruly()], tmp_path, env={"TOKEN": "s3cr3t-t0k3n"}
        ) as files:
            with pytest.raises(Unavailable, match="'files' is unavailable") as raised:
                await use(files.toolset, "pid")
            assert raised.value.kind == "mcp-unavailable"
            assert "database" not in raised.value.message
            (tmp_path / "fixed").touch()
            await eventually(lambda: ask(files, "pid"), Unavailable)
    assert [entry["stderr"] for entry in log if "stderr" in entry] == ["no database for ***"]


@pytest.mark.parametrize("log_stderr", [False, True])
async def test_the_stderr_of_a_started_child_is_logged_only_on_request(log_stderr):
    with capture_logs() as log:
        async with connect(unruly("sys.exit('x' * 500_000 + 'MARKER')"), log_stderr=log_stderr) as files:
            with pytest.raises(CallInDoubt):
                await files.call_tool("crash", {})
            await ask(files, "pid")
    assert ("MARKER" in "".join(entry.get("stderr", "") for entry in log)) is log_stderr


async def test_a_server_that_never_answers_is_given_up_and_later_runs_do_not_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "SECONDS_TO_CONNECT", 1)
    async with connect(["sh", "-c", "echo $$ >> pids; exec sleep 600"], tmp_path) as files:
        for _ in range(3):
            with pytest.raises(Unavailable, match="did not answer within 1 s"):
                await files.list_tools()
        await eventually((tmp_path / "pids").exists)
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


async def test_a_slow_start_outlasts_the_patience_of_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "SECONDS_TO_WAIT", 0.1)
    script = 'until test -e ready; do sleep 0.05; done; exec "$@"'
    async with connect(["sh", "-c", script, "sh", *unruly()], tmp_path) as files:
        with pytest.raises(Unavailable, match="still connecting"):
            await ask(files, "pid")
        (tmp_path / "ready").touch()
        assert is_running(await eventually(lambda: ask(files, "pid"), Unavailable))


async def test_leaving_at_any_point_of_the_start_leaves_no_child(tmp_path):
    for turns in range(0, 60, 3):
        async with connect([*unruly(), str(tmp_path)]):
            for _ in range(turns):
                await asyncio.sleep(0.001 * (turns > 30))

    def commands():
        return b"".join(path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline"))

    await eventually(lambda: bytes(tmp_path) not in commands(), OSError)


async def test_an_old_server_that_crashes_on_the_new_handshake_gets_the_old_one():
    async with connect(unruly(on_unknown="sys.exit(1)")) as files:
        assert is_running(await ask(files, "pid"))


async def test_stray_output_is_ignored():
    noise = (
        r"""print('debug\n\n{"a": 1}\n[1]\n' + '[' * 100_000, flush=True); os.write(1, b'\xff\n'); say('1')"""
    )
    async with connect(unruly(noise)) as files:
        assert await ask(files, "noisy") == 1


@pytest.mark.parametrize("answer", [r"say('\ud83d')", "answer(result=dict(content=7))"])
async def test_an_unreadable_answer_is_in_doubt_and_spares_the_server(answer):
    async with connect(unruly(answer)) as files:
        pid = await ask(files, "pid")
        with pytest.raises(CallInDoubt, match="unreadable"):
            await files.call_tool("garbled", {})
        assert await ask(files, "pid") == pid


async def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(child, "MAX_MESSAGE_BYTES", 2**20)
    async with connect(unruly("os.write(1, b'x' * 2**21)")) as files:
        with pytest.raises(CallInDoubt, match="more than 1 MiB"):
            await files.call_tool("flood", {})


async def test_every_page_of_tools_is_listed():
    page = (
        "n = int(request.get('params', {}).get('cursor', 0)); "
        "answer(result=dict(tools=[dict(name=f't{n}', inputSchema=dict(type='object'))], "
        "**(dict(nextCursor=str(n + 1)) if n < 2 else {})))"
    )
    async with connect(unruly(on_list=page)) as files:
        assert [tool.name for tool in await files.list_tools()] == ["t0", "t1", "t2"]
        assert await files.list_resources() == await files.list_prompts() == []


@pytest.mark.parametrize(
    "on_list",
    [
        "answer(error=dict(code=1, message='MARKER'))",
        "answer(result=dict(tools='MARKER'))",
        "answer(result=dict(tools=[], nextCursor='MARKER'))",
    ],
)
async def test_a_server_that_cannot_list_its_tools_is_unavailable(on_list):
    async with connect(unruly(on_list=on_list)) as files:
        with pytest.raises(Unavailable, match="'files'") as raised:
            await use(files.toolset, "any")
    assert "MARKER" not in raised.value.message
