"""Real processes for tests: the daemon, and the scripted model that it talks to."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

EDRID = str(Path(sys.executable).with_name("edrid"))
ROOT = Path(__file__).parents[2]
PATIENCE = int(os.environ.get("TEST_PATIENCE", 60))


def wait_for(condition, what="a condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def write_project(folder, config, **modules):
    """Write config.toml and `NAME.py` for each keyword, dedented. Returns the config's path."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    (folder / "config.toml").write_text(textwrap.dedent(config))
    return folder / "config.toml"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def scripted_model(latency=0):
    """Yields the base URL of tests/support/scripted_llm.py, whose docstring says how prompts script it."""
    command = [
        sys.executable,
        str(Path(__file__).with_name("scripted_llm.py")),
        "--port=0",
        f"--latency={latency}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def edrid(*arguments, env=None, **options):
    """Run the command to its end."""
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        [EDRID, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=120, **options
    )


class Daemon:
    """`edrid serve` as a process: `with Daemon(config, llm=llm) as daemon`. It keeps its port over restarts.

    With `llm`, the model string "openai-chat:scripted" reaches the scripted model.
    """

    def __init__(self, config, *, llm=None, env=None, key=None, arguments=()):
        self.config = Path(config)
        self.env = {"OPENAI_BASE_URL": llm, "OPENAI_API_KEY": "unused"} if llm else {}
        self.env |= env or {}
        self.arguments = arguments
        self.port = 0
        self.process = None
        self.log_path = self.config.with_name(f"daemon-{id(self)}.log")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx2.Limits(max_connections=None)
        self.client = httpx2.Client(headers=headers, timeout=PATIENCE, trust_env=False, limits=limits)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def events(self, name):
        """The log's lines for one event, parsed."""
        lines = (json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line["event"] == name]

    def spawn(self):
        """Start the process without waiting for it."""
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [EDRID, "serve", str(self.config), "--port", str(self.port), *self.arguments],
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start(self):
        self.log_path.touch()
        earlier = len(self.events("edrid is serving"))
        self.spawn()
        wait_for(
            lambda: self.events("edrid is serving")[earlier:] or self.process.poll() is not None, "the daemon"
        )
        started = self.events("edrid is serving")[earlier:]
        assert started, self.log
        self.port = int(started[0]["address"].rpartition(":")[2])
        self.client.base_url = self.url

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def run(self, agent, prompt, *, headers=None, **fields):
        """The HTTP response to starting a run."""
        return self.client.post(
            f"/v1/agents/{agent}/runs", json={"prompt": prompt, **fields}, headers=headers
        )

    def until(self, run_id, *statuses):
        """The run, once it has one of these statuses."""

        def look():
            run = self.client.get(f"/v1/runs/{run_id}").json()
            assert run["status"] in statuses or not run["finished_at"], run
            return run["status"] in statuses and run

        return wait_for(look, f"the run to be {' or '.join(statuses)}")

    def cli(self, *arguments, **options):
        """Run a client command against this daemon."""
        key = self.client.headers.get("Authorization", "").removeprefix("Bearer ")
        return edrid(
            *arguments, env={"EDRID_URL": self.url, **({"EDRID_API_KEY": key} if key else {})}, **options
        )


def server_sent_events(lines):
    """`(id, name, data)` for each event in an iterable of lines."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            if "data" in fields:
                yield fields.get("id"), fields.get("event"), json.loads(fields["data"])
            fields = {}
