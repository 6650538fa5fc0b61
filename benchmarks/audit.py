"""The daemon's CPU for a run over HTTP in each audit mode: `python -m benchmarks.audit [ROUNDS]`.

A run is two model requests and one tool call, with the journal and the inspector on. The daemons take
short turns, so that a change in the machine's speed falls on all of them alike. Each mode has several, as
equal processes differ by a percent or so. Linux only.
"""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from itertools import product
from pathlib import Path

from benchmarks.bench import cpu_seconds
from edrid.audit import AGENT_AUDIT_ENV_VAR, AgentActionPolicy
from tests.support.daemon import Daemon, scripted_model, write_project

CLIENTS = 32
COPIES = 3
PROMPT = 'call lookup {"key": "A1"}'
SWITCHES = "".join(f"{f.name} = true\n" for f in fields(AgentActionPolicy) if f.name.startswith("include_"))
CONFIG = f"""
[agents.shop]
model = "openai-chat:scripted"
instructions = "Answer questions about orders."
tools = ["shop:lookup"]
policy = "everything"

[policies.everything]
{SWITCHES}
"""
TOOLS = "async def lookup(key: str) -> str:\n    return f'{key} has shipped'\n"
VARIANTS = {
    "off": ("off", ""),
    "metadata": ("metadata", ""),
    "content": ("content", ""),
    "metadata, no inspector": ("metadata", "[inspector]\nenabled = false"),
    "metadata, with a file": ("metadata", '[audit]\nfile = "audit.jsonl"'),
}


def take_turns(daemons: list[Daemon], rounds: int) -> None:
    with ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(rounds):
            for daemon in random.sample(daemons, len(daemons)):
                for response in clients.map(daemon.run, ["shop"] * CLIENTS, [PROMPT] * CLIENTS):
                    assert response.json()["output"] == "done: A1 has shipped", response.text


def main(rounds: int = 40) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        llm = stack.enter_context(scripted_model())
        daemons = {}
        for (name, (mode, extra)), copy in product(VARIANTS.items(), range(COPIES)):
            config = write_project(folder / f"{name} {copy}", CONFIG + extra, shop=TOOLS)
            daemons[stack.enter_context(Daemon(config, llm=llm, env={AGENT_AUDIT_ENV_VAR: mode}))] = name
        take_turns([*daemons], 300 // CLIENTS)  # warms them up, and fills their inspectors
        before = {daemon: cpu_seconds(daemon) for daemon in daemons}
        take_turns([*daemons], rounds)
        spent = dict.fromkeys(VARIANTS, 0.0)
        for daemon, name in daemons.items():
            spent[name] += (cpu_seconds(daemon) - before[daemon]) / COPIES
    for name, seconds in spent.items():
        print(
            f"{name:28}{seconds / rounds / CLIENTS * 1000:6.2f} ms a run  {seconds / spent['off'] - 1:+6.1%}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
