"""`init`, `check` and `serve`."""

import os
import pty
import signal
import socket
import subprocess
from importlib.metadata import version

import pytest

from tests.support.daemon import EDRID, Daemon, edrid, write_project

AGENT = '[agents.a]\nmodel = "test"\n'


def test_version():
    assert edrid("--version").stdout == f"edrid {version('edrid')}\n"


def test_inits_project_answers_with_no_key_and_is_never_overwritten(tmp_path):
    assert edrid("init", tmp_path / "new").returncode == 0
    config = tmp_path / "new/config.toml"
    checked = edrid("check", config)
    assert (checked.returncode, "agents    assistant" in checked.stdout) == (0, True)
    assert not (tmp_path / "new/.edrid").exists()
    with Daemon(config) as daemon:
        assert "current_time" in daemon.cli("run", "assistant", "What time is it?").stdout
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait(60) == 0
    config.write_text("mine")
    assert (edrid("init", tmp_path / "new").returncode, config.read_text()) == (2, "mine")


@pytest.mark.parametrize("command", ["serve", "check"])
@pytest.mark.parametrize(
    ("config", "env", "message"),
    [
        (AGENT + "tool = []", {}, "agents.a.tool: unknown key. Did you mean 'tools'?"),
        (AGENT + '[server]\nhost = "0.0.0.0"', {}, "server.host: with no key"),
        (AGENT, {"EDRI_PYDANTIC_AI_AUDIT": "metdata"}, "metadata"),
    ],
)
def test_a_mistake_exits_2_with_the_file_and_no_traceback(tmp_path, command, config, env, message):
    result = edrid(command, write_project(tmp_path, config), env=env)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith(f"edrid: {tmp_path / 'config.toml'}: ")
    assert message in result.stderr


def test_a_module_that_does_not_import_shows_the_users_own_traceback(tmp_path):
    result = edrid(
        "check", write_project(tmp_path, '[agents.a]\nclass = "mine:agent"', mine="x = 1\nimport absent")
    )
    assert result.returncode == 2
    assert [line for line in result.stderr.splitlines() if "File" in line] == [
        f'  File "{tmp_path / "mine.py"}", line 2, in <module>'
    ]
    assert "agents.a.class: ModuleNotFoundError: No module named 'absent'" in result.stderr


def test_a_port_in_use_exits_2(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = edrid("serve", write_project(tmp_path, AGENT), "--port", taken.getsockname()[1])
    assert (result.returncode, "is in use" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_require_key_takes_its_key_from_an_env_file_saved_on_windows(tmp_path):
    config = write_project(tmp_path, AGENT)
    assert edrid("serve", config, "--require-key").returncode == 2
    (tmp_path / "env").write_bytes("EDRID_API_KEY=s3cret$HOME\r\n".encode("utf-8-sig"))
    with Daemon(
        config, key="s3cret$HOME", arguments=["--require-key", "--env-file", tmp_path / "env"]
    ) as daemon:
        assert daemon.run("a", "hi").status_code == 200
        assert daemon.run("a", "hi", headers={"Authorization": "Bearer other"}).status_code == 401


def test_the_log_is_readable_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen(
            [EDRID, "serve", write_project(tmp_path, AGENT), "--port", "0"], stderr=theirs
        ) as process,
        os.fdopen(ours, "rb") as terminal,
    ):
        os.close(theirs)
        line = terminal.readline()
        process.terminate()
        assert process.wait(60) == 0
    assert b"edrid is serving" in line
    assert not line.startswith(b"{")
