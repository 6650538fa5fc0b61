"""The daemon's CPU for a run over HTTP in each audit mode: `python -m benchmarks.audit [ROUNDS]`.

A run is two model requests and one tool call, with the journal and the inspector on. The daemons take
turns, so that a change in the machine's speed falls on all of them alike. Linux only.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from statistics import median

from edrid.audit import AGENT_AUDIT_ENV_VAR, AgentActionPolicy
from tests.support.daemon import Daemon, scripted_model, write_project

RUNS, CLIENTS = 128, 16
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
    "metadata with a file": ("metadata", '[audit]\nfile = "audit.jsonl"'),
}


def cpu_seconds(daemon: Daemon) -> float:
    user, system = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def milliseconds_a_run(daemon: Daemon) -> float:
    began = cpu_seconds(daemon)
    with ThreadPoolExecutor(CLIENTS) as clients:
        for response in clients.map(lambda _: daemon.run("shop", 'call lookup {"key": "A1"}'), range(RUNS)):
            assert response.json()["output"] == "done: A1 has shipped", response.text
    return (cpu_seconds(daemon) - began) / RUNS * 1000


def main(rounds: int = 9) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        llm = stack.enter_context(scripted_model())
        daemons = {}
        for name, (mode, extra) in VARIANTS.items():
            config = write_project(folder / name, CONFIG + extra, shop=TOOLS)
            daemons[name] = stack.enter_context(Daemon(config, llm=llm, env={AGENT_AUDIT_ENV_VAR: mode}))
        # The first two rounds warm the daemons up and fill their inspectors.
        results = [{name: milliseconds_a_run(d) for name, d in daemons.items()} for _ in range(rounds + 2)][
            2:
        ]
    for name in VARIANTS:
        added = median(result[name] / result["off"] - 1 for result in results)
        print(f"{name:22}{median(result[name] for result in results):6.2f} ms a run  {added:+6.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
