import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from edrid.cli.client import Client
from edrid.cli.exits import Failure
from tests.cli.desk import KEY, invoke, spawn
from tests.support.daemon import EDRID, edrid, wait_for

COMMANDS = ["run a b", "chat a", "runs", "cancel a", "approvals", "approve a", "deny a", "tail"]


@contextmanager
def server(answer):
    """Yields its URL and the headers of the requests so far. `answer(path)` is status, headers and body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            requests.append(self.headers)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body), "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", requests
        running.shutdown()


def page(path):
    return 200, {}, b"<html>"


@pytest.fixture
def unused():
    """A bound socket that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def url_of(held):
    return f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_says_plainly_that_no_daemon_answers(desk, unused, command):
    result = invoke(desk, *command.split(), "--url", url_of(unused), "--json")
    assert (result.exit_code, json.loads(result.stdout)["error"]["kind"]) == (7, "no-daemon")
    assert result.stderr.startswith(f"edrid: No daemon answers at {url_of(unused)}")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_notices_another_kind_of_server(desk, command):
    with server(page) as (url, _):
        result = invoke(desk, *command.split(), "--url", url)
    assert result.exit_code == 7 and "not as edrid does" in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_no_redirect_is_followed(desk, command):
    with (
        server(page) as (elsewhere, requests),
        server(lambda _: (307, {"Location": elsewhere}, b"")) as (url, _),
    ):
        result = invoke(desk, *command.split(), "--url", url)
    assert result.exit_code == 7 and "redirect" in result.stderr and not requests


def test_the_key_does_not_follow_a_redirect_of_the_socket_alone(desk):
    def answer(path):
        if path == "/ws":
            return 307, {"Location": elsewhere.replace("http", "ws")}, b""
        return 200, {}, b'{"audit_mode": "off"}'

    with server(page) as (elsewhere, requests), server(answer) as (url, _):
        assert invoke(desk, "tail", "--url", url).exit_code == 7
    assert not any(KEY in str(headers) for headers in requests)


def test_ctrl_c_before_the_run_is_acknowledged_still_cancels_it(desk):
    started, paths = Event(), []

    def answer(path):
        paths.append(path)
        if path.endswith("/cancel"):
            return 200, {}, b'{"id": "r1", "status": "cancelled", "finished_at": "now"}'
        started.wait()
        command.process.send_signal(signal.SIGINT)
        return 200, {"Location": "/v1/runs/r1"}, b""

    with server(answer) as (url, _), spawn(desk, "run", "a", "hi", "--url", url) as command:
        started.set()
        assert command.wait() == 130
    assert paths == ["/v1/agents/a/runs", "/v1/runs/r1/cancel"]


def test_no_proxy_is_used(desk):
    with server(page) as (proxy, requests):
        env = {f"{scheme}_proxy": proxy for scheme in ("http", "https", "ws", "all")}
        with spawn(desk, "tail", env={**env, "no_proxy": "", "NO_PROXY": ""}) as command:
            command.expect("Watching")
    assert not requests


@pytest.mark.parametrize(
    ("key", "status", "message"), [("", 6, "is not set"), ("wrong", 6, "not one of"), ("a\nb: c", 2, "ASCII")]
)
def test_a_bad_key_is_explained(desk, key, status, message):
    result = invoke(desk, "runs", key=key)
    assert result.exit_code == status and message in result.stderr


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8420",
        "ftp://localhost",
        "http://",
        "http://[",
        "http://localhost:x",
        "http://a:b@localhost",
        "http://a..b",
    ],
)
def test_a_bad_url_is_explained(url):
    with pytest.raises(Failure, match="must be an address"):
        Client(url, "")


def test_a_path_in_the_url_is_kept(desk):
    with server(lambda path: (200, {}, json.dumps({"path": path}).encode())) as (url, _):
        result = invoke(desk, "runs", "r1", "--json", "--url", f"{url}/edrid/")
    assert json.loads(result.stdout) == {"path": "/edrid/v1/runs/r1"}


def test_client_commands_import_nothing_heavy(desk):
    script = """if True:
        import sys
        from contextlib import suppress
        from edrid.cli import main
        for command in sys.argv[1:]:
            with suppress(SystemExit):
                main(command.split())
        print(*sys.modules)
    """
    commands = [
        "run desk hi",
        "chat desk",
        "runs",
        "cancel a",
        "approvals",
        "approve a",
        "deny a",
        "tail --run a",
    ]
    env = {**os.environ, "EDRID_URL": desk.url, "EDRID_API_KEY": KEY}
    output = subprocess.check_output(
        [sys.executable, "-c", script, *commands], env=env, input="hi", text=True
    )
    modules = output.splitlines()[-1].split()
    assert output.count("echo 1: hi") == 2 and "websockets" in modules
    assert {name.split(".")[1] for name in modules if name.startswith("edrid.")} == {"cli", "errors", "urls"}
    assert not {"pydantic", "pydantic_ai", "msgspec", "starlette", "structlog", "httpx2"} & set(modules)


def complete(url, words):
    """What bash would offer, through the script that `edrid completion` prints."""
    script = f"""
        eval "$({EDRID} completion bash)"
        COMP_WORDS=({words}) COMP_CWORD={len(words.split()) - 1}
        _edrid_completion {EDRID}
        echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "EDRID_URL": url, "EDRID_API_KEY": KEY}
    result = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, timeout=120)
    assert result.stderr == ""
    return result.stdout.split()


def test_completion_offers_the_daemons_agents(desk, unused):
    # On a loaded machine, the daemon may miss the deadline of one try.
    assert wait_for(lambda: complete(desk.url, "edrid run f")) == ["forms"]
    assert wait_for(lambda: complete(url_of(unused), f"edrid chat --url {desk.url} m")) == ["mirror"]


def test_completion_is_silent_when_the_daemon_is_absent_or_hangs(unused):
    assert complete(url_of(unused), "edrid run f") == []
    unused.listen()
    assert complete(url_of(unused), "edrid run f") == []


def test_a_terminal_that_is_not_utf_8_gets_escapes(desk):
    env = {"EDRID_URL": desk.url, "EDRID_API_KEY": KEY, "PYTHONIOENCODING": "latin-1"}
    assert edrid("run", "mirror", "→", "-q", env=env).stdout == "\\u2192\n"
