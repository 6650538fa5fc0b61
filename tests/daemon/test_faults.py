"""The real process, while tools, handlers and providers misbehave."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import Daemon, wait_for, write_project

CONFIG = """
[server]
shutdown_grace = "${GRACE:-2}"
request_timeout = "${TIMEOUT:-120}"
log_error_messages = "${VERBOSE:-false}"

[agents.a]
class = "app:agent"
model = "openai-chat:scripted"

[agents.quick]
class = "app:agent"
model = "openai-chat:scripted"
timeout = 0.5

[managers.faulty]
class = "app:Faulty"

[workers.nested]
class = "app:Nested"
"""
APP = """
import asyncio, logging, os, sys, threading, time
from pathlib import Path
import structlog
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from edrid.agents import AgentBase, AgentDeps, BaseAgentWorker
from edrid.router import Event, Manager, Response, api

structlog.configure(processors=[structlog.processors.format_exc_info, structlog.processors.JSONRenderer()])
agent = Agent(deps_type=AgentDeps)
HERE = Path(__file__).parent
MARK = "PRIVATE" + "-TEXT"

@agent.instructions
async def instructions(ctx):
    if ctx.prompt == "exit in instructions":
        sys.exit(MARK)

def misbehave(how):
    if how == "raise":
        raise ValueError(MARK)
    if how == "exit":
        sys.exit(MARK)
    if how == "interrupt":
        raise KeyboardInterrupt
    if how == "cancel":
        raise asyncio.CancelledError

@agent.tool_plain
def on_thread(how: str):
    misbehave(how)
    threading.Event().wait()

@agent.tool_plain
async def on_loop(how: str):
    misbehave(how)
    await asyncio.Event().wait()

@agent.tool_plain
async def in_task(how: str):
    async def work():
        misbehave(how)
    await asyncio.create_task(work())

@agent.tool_plain
async def forget_task():
    async def work():
        misbehave("raise")
    asyncio.create_task(work())
    await asyncio.sleep(0.01)

@agent.tool_plain
async def hog_the_loop():
    time.sleep(1.5)

@agent.tool_plain
def talk():
    logging.getLogger("app").warning("key %s\\n\\x1b[31m", os.environ["APP_TOKEN"])

@agent.tool_plain
def spill(how: str):
    class Row(BaseModel):
        number: int
    class Doomed:
        def __del__(self):
            misbehave("raise")
    if how == "warning":
        return Row.model_construct(number=MARK)
    if how == "thread":
        threading.Thread(target=misbehave, args=["raise"]).start()
    if how == "finalizer":
        Doomed()
    if how == "log":
        logging.getLogger("app").error("%d", MARK)
    if how == "provider":
        logging.getLogger("google_genai.models").warning(MARK)

@agent.tool_plain
async def hang_in_asyncios_pool():
    await asyncio.to_thread(threading.Event().wait)

class Said(Response):
    text: str

class Inner(Event[Said]):
    pass

everyone = threading.Barrier(200)

@agent.tool
def outer(ctx: RunContext[AgentDeps]):
    return ctx.deps.dispatch(Inner(), timeout=120).text

def meet():
    everyone.wait(100)
    return "met"

class InnerAgent(AgentBase):
    def build_agent(self):
        return Agent(self.model, deps_type=AgentDeps, tools=[meet])

class Nested(BaseAgentWorker[Inner]):
    agents = [InnerAgent]
    agent_configs = {InnerAgent: {"model_name": "openai-chat:scripted"}}

    def do(self, event):
        return Said(self.agent[InnerAgent].run_sync("call meet").output)

@api("/fault/{how}")
class Fault(Event[Said]):
    how: str

class Faulty(Manager):
    async def solve_req_fault(self, event: Fault):
        misbehave(event.how)
        (HERE / event.how).touch()
        while not (HERE / f"release-{event.how}").exists():
            await asyncio.sleep(0.02)
        return Said("finished")

    def teardown(self):
        (HERE / "torn-down").touch()
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, llm):
    config = write_project(tmp_path_factory.mktemp("faults"), CONFIG, app=APP)
    env = {"APP_TOKEN": 'token-"of"-the-app', "TIMEOUT": "0.5", "EDRI_PYDANTIC_AI_AUDIT": "metadata"}
    with Daemon(config, llm=llm, env=env) as running:
        yield running


def assert_unharmed(daemon, response):
    assert daemon.run("a", "hi").json()["output"] == "echo 1: hi"
    assert "PRIVATE-TEXT" not in response.text + daemon.log


def test_the_start_up_message_lists_agents_address_and_audit_mode(daemon):
    (line,) = daemon.events("edrid is serving")
    assert (line["agents"], line["address"], line["audit"]) == (["a", "quick"], daemon.url, "metadata")


@pytest.mark.parametrize("how", ["raise", "exit", "interrupt", "cancel"])
@pytest.mark.parametrize("tool", ["on_thread", "on_loop", "in_task"])
def test_a_tool_that_raises_or_exits_fails_its_own_run(daemon, tool, how):
    response = daemon.run("a", f'call {tool} {{"how": "{how}"}}')
    assert (response.status_code, response.json()["status"]) == (500, "failed")
    assert_unharmed(daemon, response)


@pytest.mark.parametrize("tool", ["on_thread", "on_loop"])
def test_a_tool_that_hangs_fails_its_own_run(daemon, tool):
    response = daemon.run("quick", f'call {tool} {{"how": "hang"}}')
    assert response.json()["error"]["kind"] == "timeout"
    assert_unharmed(daemon, response)


def test_an_exit_outside_any_tool_fails_its_own_run(daemon):
    response = daemon.run("a", "exit in instructions")
    assert response.status_code == 500
    assert_unharmed(daemon, response)


@pytest.mark.parametrize(
    ("how", "status"), [("raise", 500), ("exit", 500), ("interrupt", 500), ("hang", 504)]
)
def test_a_handler_that_raises_exits_or_hangs_fails_its_own_request(daemon, how, status):
    response = daemon.client.post(f"/fault/{how}")
    assert (response.status_code, set(response.json()["error"])) == (status, {"kind", "message"})
    assert_unharmed(daemon, response)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("status 401", "model-auth"),
        ("status 429", "model-rate-limit"),
        ("status 500", "model-unavailable"),
        ("garbage", "model-unavailable"),
    ],
)
def test_a_providers_fault_fails_its_own_run(daemon, fault, kind):
    response = daemon.run("a", f"PRIVATE-TEXT\n{fault}")
    assert (response.status_code, response.json()["error"]["kind"]) == (500, kind)
    assert_unharmed(daemon, response)


def test_a_transient_fault_is_retried(daemon):
    assert daemon.run("a", "flaky 2").status_code == 200


def test_the_log_has_an_exceptions_type_and_frames(daemon):
    run = daemon.run("a", 'call on_loop {"how": "raise"}').json()
    (line,) = [line for line in daemon.events("run failed") if line["run_id"] == run["id"]]
    assert "in misbehave\nValueError" in line["exception"]


def test_a_forgotten_tasks_exception_text_stays_out_of_the_log(daemon):
    response = daemon.run("a", "call forget_task")
    wait_for(lambda: daemon.events("an error that nothing awaited"))
    assert_unharmed(daemon, response)


@pytest.mark.parametrize(
    ("how", "event"),
    [
        ("warning", "a warning was raised"),
        ("thread", "a thread failed"),
        ("finalizer", "a finalizer failed"),
        ("log", "a log call failed"),
        ("provider", "message withheld, from app.spill"),
    ],
)
def test_what_python_would_print_by_itself_is_logged_without_its_text(daemon, how, event):
    assert daemon.run("a", f'call spill {{"how": "{how}"}}').status_code == 200
    wait_for(lambda: daemon.events(event))
    assert "PRIVATE-TEXT" not in daemon.log


def test_the_standard_librarys_log_comes_out_as_json_without_secrets(daemon):
    daemon.run("a", "call talk")
    (line,) = daemon.events("key <secret>\n\x1b[31m")
    assert (line["logger"], line["level"]) == ("app", "warning")


def test_code_that_blocks_the_loop_is_named_in_the_log(daemon):
    daemon.run("a", "call hog_the_loop")
    wait_for(lambda: '"function": "hog_the_loop"' in daemon.log)


def test_two_hundred_runs_whose_sync_tools_dispatch_to_a_sync_worker_with_an_agent_all_finish(daemon):
    with ThreadPoolExecutor(200) as pool:
        outputs = set(pool.map(lambda _: daemon.run("a", "call outer").json()["output"], range(200)))
    assert outputs == {"done: done: met"}


def test_sigterm_stops_intake_lets_work_finish_and_does_not_wait_for_what_hangs(tmp_path, llm):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(f"\0edrid-test-{id(listener)}-{tmp_path.parent.name}")
    listener.settimeout(60)
    notify = "@" + listener.getsockname()[1:].decode()
    env = {"GRACE": "5", "VERBOSE": "true", "NOTIFY_SOCKET": notify, "WATCHDOG_USEC": "4000000"}
    with (
        listener,
        Daemon(write_project(tmp_path, CONFIG, app=APP), llm=llm, env=env) as daemon,
        ThreadPoolExecutor() as pool,
    ):
        daemon.run("a", 'call on_loop {"how": "raise"}')
        assert "ValueError: PRIVATE-TEXT" in daemon.log
        daemon.run("quick", 'call on_thread {"how": "hang"}')
        daemon.run("quick", "call hang_in_asyncios_pool")
        heard = set()
        while not heard >= {b"READY=1", b"WATCHDOG=1"}:
            heard.add(listener.recv(99))
        finishing, hanging = (pool.submit(daemon.client.post, f"/fault/{how}") for how in ("finish", "hang"))
        wait_for(lambda: (tmp_path / "finish").exists() and (tmp_path / "hang").exists())
        daemon.process.send_signal(signal.SIGTERM)
        while listener.recv(99) != b"STOPPING=1":
            pass
        wait_for(lambda: daemon.client.get("/readyz").status_code == 503)
        assert [daemon.client.post("/fault/new").status_code, daemon.client.get("/healthz").status_code] == [
            503,
            200,
        ]
        (tmp_path / "release-finish").touch()
        assert daemon.process.wait(60) == 0
        assert [finishing.result().status_code, hanging.result().status_code] == [200, 503]
    assert (tmp_path / "torn-down").exists()
