"""What PostgreSQL costs, and what more nodes give: `python -m benchmarks.cluster cost|scale [ROUNDS]`.

A run is two model requests and one tool call, with the audit at `metadata`. PostgreSQL is a throw-away one
on this machine, with fsync on. Linux only.

cost    A daemon on each database takes short turns, so that a change in the machine's speed falls on both.
scale   `max_running` is the bottleneck and the model is slow. Every run is sent to the first node.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from benchmarks.audit import CLIENTS, CONFIG, PROMPT, TOOLS, cpu_seconds, take_turns
from edrid.audit import AGENT_AUDIT_ENV_VAR
from tests.support.daemon import Daemon, scripted_model, write_project
from tests.support.postgres import Postgres, query

SLOTS = 8
MODEL_SECONDS = 0.5
_WORK = """
    SELECT pg_current_wal_lsn() - '0/0' AS wal, pg_database_size(current_database()) AS stored,
        (SELECT sum(serial) FROM receipts) AS commits
"""


def start(stack: ExitStack, llm: str, server: str) -> Daemon:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    config = write_project(folder, f"[server]\n{server}\n{CONFIG}", shop=TOOLS)
    return stack.enter_context(Daemon(config, llm=llm, env={AGENT_AUDIT_ENV_VAR: "metadata"}))


def database_work(postgres: Postgres, url: str) -> dict[str, float]:
    pid = postgres.process.pid
    ticks = 0
    for process in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
        # Each one's own time, and that of its children that have ended.
        ticks += sum(map(int, Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:15]))
    work = {name: float(value) for name, value in query(url, _WORK)[0].items()}
    return work | {"cpu": ticks / os.sysconf("SC_CLK_TCK")}


def cost(stack: ExitStack, postgres: Postgres, rounds: int = 60) -> None:
    llm, url = stack.enter_context(scripted_model()), postgres.new_database()
    daemons = [start(stack, llm, ""), start(stack, llm, f'database = "{url}"')]
    take_turns(daemons, 300 // CLIENTS)
    before, earlier = [*map(cpu_seconds, daemons)], database_work(postgres, url)
    take_turns(daemons, rounds)
    runs = rounds * CLIENTS
    alone, shared = ((cpu_seconds(each) - was) / runs for each, was in zip(daemons, before, strict=True))
    work = {name: (value - earlier[name]) / runs for name, value in database_work(postgres, url).items()}
    print(f"daemon on SQLite      {alone * 1000:6.2f} ms of CPU a run")
    print(f"daemon on PostgreSQL  {shared * 1000:6.2f} ms of CPU a run, {shared / alone:.2f} times as much")
    print(
        f"PostgreSQL itself     {work['cpu'] * 1000:6.2f} ms of CPU, {work['commits']:.1f} commits, "
        f"{work['wal'] / 1000:.1f} kB of WAL and {work['stored'] / 1000:.1f} kB stored a run"
    )
    onlooker = start(stack, llm, f'database = "{url}"')
    was = cpu_seconds(onlooker)
    take_turns(daemons[1:], rounds)
    print(
        f"each other node       {(cpu_seconds(onlooker) - was) / runs * 1000:6.2f} ms of CPU to show the run"
    )


def throughput(llm: str, url: str, nodes: int, rounds: int) -> float:
    with ExitStack() as stack:
        first, *_ = [start(stack, llm, f'database = "{url}"\nmax_running = {SLOTS}') for _ in range(nodes)]

        def finish(count: int) -> list[dict]:
            with ThreadPoolExecutor(4) as clients:
                posts = [*clients.map(lambda _: first.run("shop", PROMPT, mode="background"), range(count))]
            time.sleep(count / nodes / SLOTS * 2 * MODEL_SECONDS)  # no run is polled while it is timed
            return [first.until(post.json()["id"], "succeeded") for post in posts]

        finish(2 * SLOTS * nodes)
        runs = finish(rounds * SLOTS * nodes)
    began = min(datetime.fromisoformat(run["created_at"]) for run in runs)
    ended = max(datetime.fromisoformat(run["finished_at"]) for run in runs)
    return len(runs) / (ended - began).total_seconds()


def scale(stack: ExitStack, postgres: Postgres, rounds: int = 20) -> None:
    llm = stack.enter_context(scripted_model(MODEL_SECONDS))
    one, four = (throughput(llm, postgres.new_database(), nodes, rounds) for nodes in (1, 4))
    print(f"1 node   {one:5.1f} runs a second")
    print(f"4 nodes  {four:5.1f} runs a second, {four / one:.2f} times as many")


if __name__ == "__main__":
    with Postgres(fsync="on") as server, ExitStack() as resources:
        {"cost": cost, "scale": scale}[sys.argv[1]](resources, server, *map(int, sys.argv[2:]))
