"""The application that the client commands are tested against, and ways to run them."""

import os
import pty
import subprocess
from contextlib import contextmanager, suppress
from threading import Thread

from click.testing import CliRunner

from edrid.cli import main
from tests.support.daemon import EDRID, PATIENCE, Daemon, wait_for, write_project

KEY, RUN_ONLY_KEY = "key-with-every-scope", "key-that-only-runs"

CONFIG = f"""
    [server]
    max_body_bytes = 1000000

    [auth.keys.operator]
    key = "{KEY}"
    scopes = ["run", "approve", "inspect", "admin"]

    [auth.keys.runner]
    key = "{RUN_ONLY_KEY}"

    [agents.desk]
    model = "openai-chat:scripted"
    tools = ["tools:shout", "tools:refund", "tools:hold", "tools:risk", "tools:delegate", "tools:consult"]
    confirm = ["refund"]
    idempotent = ["hold"]
    policy = "debug"

    [agents.forms]
    class = "tools:forms"

    [agents.mirror]
    class = "tools:mirror"

    [policies.debug]
    include_tool_arguments = true
"""

TOOLS = """
    import asyncio
    from pathlib import Path

    from pydantic import BaseModel
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from pydantic_ai.models.test import TestModel

    from edrid.agents import AgentDeps, hosted
    from edrid.runs import StartRun

    def shout(text: str) -> str:
        return text.upper()

    def refund(amount: int, memo: str = "") -> str:
        return f"refunded {amount}"

    async def hold(until: str) -> str:
        while not Path(until).exists():
            await asyncio.sleep(0.02)
        return "released"

    async def risk(until: str) -> str:
        Path(until + ".started").touch()
        return await hold(until)

    async def delegate(ctx: RunContext[AgentDeps], prompt: str) -> str:
        return await ctx.deps.adispatch(StartRun(agent="desk", prompt=prompt))

    async def consult(prompt: str) -> str:
        return (await hosted("desk").run(prompt)).output

    class Form(BaseModel):
        name: str
        age: int

    forms = Agent(TestModel(custom_output_args={"name": "Zoë", "age": 3}), output_type=Form)

    async def reflect(messages, info):
        if len(messages) == 1:
            yield "Let me look."
            yield {1: DeltaToolCall("shout", '{"text": "x"}')}
        else:
            prompt = messages[0].parts[-1].content
            prompt = "x" * 5_000_000 if prompt == "flood" else prompt
            yield prompt if isinstance(prompt, str) else repr([(f.media_type, f.data) for f in prompt[1:]])

    mirror = Agent(FunctionModel(stream_function=reflect), tools=[shout])
"""

REFUND = 'call refund {"amount": 5}'


def serve(folder, llm, audit="content"):
    config = write_project(folder, CONFIG, tools=TOOLS)
    return Daemon(config, llm=llm, key=KEY, env={"EDRI_PYDANTIC_AI_AUDIT": audit})


def invoke(daemon, *arguments, input=None, key=KEY):
    """The command in this process, which is quick."""
    env = {"EDRID_URL": daemon.url, "EDRID_API_KEY": key}
    return CliRunner().invoke(main, list(map(str, arguments)), input, env, catch_exceptions=False)


def pause(daemon, prompt=REFUND, **fields):
    """The approval of a new run."""
    return daemon.run("desk", prompt, **fields).json()["approvals"][0]


class Watched:
    """A process whose output can be awaited. On a terminal, both streams are in `out`."""

    def __init__(self):
        self.process = self.keyboard = None
        self.streams = {"out": bytearray(), "err": bytearray()}
        self.readers = []

    def read(self, name, descriptor):
        def copy():
            with suppress(OSError):  # how a terminal ends
                while chunk := os.read(descriptor, 65536):
                    self.streams[name] += chunk

        self.readers.append(Thread(target=copy, daemon=True))
        self.readers[-1].start()

    @property
    def out(self):
        return self.streams["out"].decode(errors="replace")

    @property
    def err(self):
        return self.streams["err"].decode(errors="replace")

    def expect(self, text, times=1):
        def seen():
            ended = not any(reader.is_alive() for reader in self.readers)
            found = (self.out + self.err).count(text) >= times
            assert found or not ended, self.out + self.err
            return found

        wait_for(seen, repr(text))

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def wait(self):
        status = self.process.wait(PATIENCE)
        for reader in self.readers:
            reader.join(PATIENCE)
        return status


@contextmanager
def spawn(daemon, *arguments, terminal=False, key=KEY, env=None):
    """The command as a process."""
    env = {**os.environ, "TERM": "dumb", "INPUTRC": os.devnull, "COLUMNS": "500", **(env or {})}
    if daemon:
        env |= {"EDRID_URL": daemon.url, "EDRID_API_KEY": key}
    watched = Watched()
    watched.keyboard, screen = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen if terminal else subprocess.PIPE)
    with subprocess.Popen([EDRID, *map(str, arguments)], env=env, **streams) as watched.process:
        os.close(screen)
        if terminal:
            watched.read("out", watched.keyboard)
        else:
            watched.read("out", watched.process.stdout.fileno())
            watched.read("err", watched.process.stderr.fileno())
        try:
            yield watched
        finally:
            watched.process.kill()
            watched.wait()
            os.close(watched.keyboard)
