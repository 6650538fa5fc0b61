"""The inspector's ingest, queries, memory and page, in CPU time: `python benchmarks/inspector.py`."""

import asyncio
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import islice
from pathlib import Path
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
from edrid.router import Caller, Router

BATCH = 5000
MESSAGES = [{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "word " * 80}]}] * 4
WATCH_TASKS = """
window.longest = 0;
new PerformanceObserver((tasks) => {
  longest = Math.max(longest, ...tasks.getEntries().map((task) => task.duration));
}).observe({ type: "longtask" });
"""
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
        await asyncio.sleep(0.16)  # the router is gathering after the last batch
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
        encode(await manager.router.request(query, caller=Caller("client", frozenset(), outside=True)))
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
    """The stores take turns, so that a change in the machine's speed falls on all of them alike."""
    stores = {
        "room to spare": (StoreLimits(10**6, 10**6, 32, 2**30), actions(), 0),
        "full store": (None, actions(), 5000),
        "full store, limits x10": (TEN_TIMES, actions(), 30_000),
        "full store, 2 kB requests": (None, actions(content=MESSAGES), 5000),
        "one endless run": (None, actions(steps=10**9), 20_000),
        "with a subscriber": (None, actions(), 5000),
    }
    async with AsyncExitStack() as stack:
        turns = {}
        for label, (limits, stream, fill) in stores.items():
            manager = await stack.enter_async_context(inspector(limits))
            if fill:
                await ingest(manager, stream, fill)
            turns[label] = partial(ingest, manager, stream, BATCH)
        manager.router.subscribe(AgentInspectorUpdate, namespace="agent")
        rounds = [[await turn() for turn in turns.values()] for _ in range(21)]
    for label, *taken in zip(turns, *rounds, strict=True):
        print(f"ingest, {label}: {median(taken):,.0f} actions/s")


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


async def dashboard() -> None:
    """The share of the page's main thread that is in use, and its longest task (by the wall clock)."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from edrid.testing import serve  # only now, so that the memory figures are the inspector's own
    from tests.inspector.chromium import chromium

    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.toml")).write_text('[agents.support]\nmodel = "test"')
        async with serve(config) as daemon, chromium() as browser:
            page = await browser.new_page()
            await page.add_init_script(WATCH_TASKS)
            metrics = await page.context.new_cdp_session(page)
            await metrics.send("Performance.enable", {"timeDomain": "threadTicks"})

            async def busy() -> float:
                answer = await metrics.send("Performance.getMetrics")
                return next(each["value"] for each in answer["metrics"] if each["name"] == "TaskDuration")

            async def watch(
                label: str, view: str, stream: Iterator[AgentAction], key: str | None = None
            ) -> None:
                """Five seconds of 1,000 actions each."""
                await page.goto(f"{daemon.url}/edri/agents#/{view}")
                await asyncio.sleep(1)
                await page.evaluate("longest = 0")
                before, began = await busy(), time.monotonic()
                for tick in range(1, 51):
                    for action in islice(stream, 100):
                        daemon.router.publish(action)
                    if key:
                        await page.keyboard.press(key)
                    await asyncio.sleep(max(0, began + tick / 10 - time.monotonic()))
                share = (await busy() - before) / (time.monotonic() - began)
                longest = await page.evaluate("Math.round(longest) || 'under 50'")
                print(f"page, {label}: {share:.0%} busy, longest task {longest} ms")

            await watch("list at 100 runs/s", "runs", actions())
            await watch("overview at 100 runs/s", "overview", actions())
            root = next(long_run := actions(steps=1999))
            daemon.router.publish(root)
            view = f"run?id={root.action_id}"
            await watch("a run growing to 2,000 actions", view, islice(long_run, 3999))
            await watch("stepping through it, 10 keys/s", view, iter(()), "j")
            assert await page.get_by_text("2,000").is_visible()


if __name__ == "__main__":
    for part in (memory, rates, queries, dashboard):
        asyncio.run(part())
