"""The inspector's ingest rate, query times and memory, in CPU time: `python benchmarks/inspector.py`."""

import asyncio
import resource
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager
from itertools import islice
from statistics import median
from uuid import uuid4

from edrid.audit import AgentAction, AgentActionOutcome, AgentActionPhase
from edrid.encoding import encode
from edrid.inspector import (
    AgentInspectorManager,
    AgentInspectorOverview,
    AgentInspectorRun,
    AgentInspectorRuns,
    AgentInspectorUpdate,
    StoreLimits,
)
from edrid.router import Router

BATCH = 5000
MESSAGES = [{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "word " * 80}]}] * 4
TEN_TIMES = StoreLimits(max_runs=2560, max_actions=81920, max_bytes=160 * 2**20)


def actions(steps: int = 4, content: object = None) -> Iterator[AgentAction]:
    """Endless runs, each a root with `steps` children."""
    while True:
        root = uuid4()
        shared = {"root_action_id": root, "agent": "support", "run_id": str(root), "model": "gpt-5"}
        end = {"outcome": AgentActionOutcome.SUCCESS, "duration": 0.1, "usage": {"input_tokens": 40}}
        yield AgentAction(root, "agent", "run", AgentActionPhase.START, **shared)
        for step in range(steps):
            which = (uuid4(), *(("tool", "execute") if step % 2 else ("model", "request")))
            yield AgentAction(
                *which, AgentActionPhase.START, parent_action_id=root, request=content, **shared
            )
            yield AgentAction(*which, AgentActionPhase.END, parent_action_id=root, **end, **shared)
        yield AgentAction(root, "agent", "run", AgentActionPhase.END, **end, **shared)


@asynccontextmanager
async def inspector(limits: StoreLimits | None = None):
    router, manager = Router(), AgentInspectorManager(limits=limits)
    async with router.running(manager):
        yield manager


async def ingest(manager: AgentInspectorManager, stream: Iterator[AgentAction], count: int) -> float:
    """Actions a second from `publish` into the store, leaving out the time that it takes to make them."""
    spent = 0.0
    for done in range(0, count, BATCH):
        batch = list(islice(stream, min(BATCH, count - done)))
        began = time.process_time()
        for action in batch:
            manager.router.publish(action)
        for _ in range(len(batch) // 256 + 2):  # the mailbox is read 256 at a time, once a turn
            await asyncio.sleep(0)
        spent += time.process_time() - began
        assert manager.store.owner(batch[-1].action_id)
    return count / spent


async def milliseconds(manager: AgentInspectorManager, query) -> float:
    times = []
    for _ in range(21):
        began = time.process_time()
        encode(await manager.router.request(query))
        times.append(time.process_time() - began)
    return median(times) * 1000


async def memory() -> None:
    async with inspector() as manager:
        stream = actions()
        for done in range(250_000, 1_000_001, 250_000):
            await ingest(manager, stream, 250_000)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"peak memory after {done:>9,} actions: {peak:.1f} MiB")


async def rates() -> None:
    for label, limits, stream, fill in [
        ("room to spare", StoreLimits(10**6, 10**6, 32, 2**30), actions(), 0),
        ("full store", None, actions(), 5000),
        ("full store, limits x10", TEN_TIMES, actions(), 30_000),
        ("full store, 2 kB requests", None, actions(content=MESSAGES), 5000),
        ("one endless run", None, actions(steps=10**9), 20_000),
    ]:
        async with inspector(limits) as manager:
            if fill:
                await ingest(manager, stream, fill)
            print(f"ingest, {label}: {await ingest(manager, stream, 50_000):,.0f} actions/s")
    async with inspector() as manager:
        manager.router.subscribe(AgentInspectorUpdate, namespace="agent")
        print(f"ingest, with a subscriber: {await ingest(manager, actions(), 50_000):,.0f} actions/s")


async def queries() -> None:
    for steps, count in [(31, 256 * 64), (1999, 4000)]:
        async with inspector() as manager:
            await ingest(manager, actions(steps), count)
            stats, newest = manager.store.stats(), manager.store.runs(limit=1)[0][0]
            for query in (
                AgentInspectorRuns(),
                AgentInspectorRun(newest.root_action_id),
                AgentInspectorOverview(),
            ):
                taken = await milliseconds(manager, query)
                print(f"{type(query).__name__}, {stats.runs} runs of {steps + 1} actions: {taken:.2f} ms")


if __name__ == "__main__":
    for part in (memory, rates, queries):
        asyncio.run(part())
