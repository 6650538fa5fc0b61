"""What durability costs: `python -m benchmarks.durability [journal|first_text|stored|paused]`."""

import asyncio
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from functools import partial

from benchmarks.bench import LOOKUP, bench, gauges, repeat


async def median_ms(action, times=101):
    took = []
    for _ in range(times):
        started = time.perf_counter()
        took.append(await action() or time.perf_counter() - started)
    return statistics.median(took) * 1000


async def journal(b):
    """The same agent, as a durable run and inside a worker."""
    actions = [partial(b.run, "plain", LOOKUP), partial(b.request, "POST", "/ask", {"prompt": LOOKUP})]
    _, *rounds = [[await b.cost(action, 160) for action in actions] for _ in range(16)]
    print(f"the journal adds {statistics.median(durable / bare - 1 for durable, bare in rounds):+.1%} CPU")


async def first_text(b):
    async def once():
        body = {"prompt": "clock\nsleep 0.02", "mode": "stream"}
        async with b.http.post(f"{b.daemon.url}/v1/agents/plain/runs", json=body) as response:
            delays = [
                time.time() - float(line.split(b'"')[3])
                async for line in response.content
                if b"delta" in line
            ]
            return delays[0]

    print(f"first text arrives {await median_ms(once):.1f} ms after the model's")


async def paused(b):
    async def pause():
        return await b.run("varied", "call gated")

    async def resume():
        run = await pause()
        async with b.http.get(f"{b.daemon.url}/v1/runs/{run['id']}/events") as response:
            started = time.perf_counter()
            await b.request("POST", f"/v1/approvals/{run['approvals'][0]['id']}", {"approved": True})
            async for line in response.content:
                if b"tool_result" in line:
                    return time.perf_counter() - started
            raise AssertionError("the tool did not run")

    async def footprint():
        await asyncio.sleep(1)
        return gauges(b.daemon) | {"tasks": int((await b.request("GET", "/tasks"))["value"])}

    print(f"from a decision to its tool's result: {await median_ms(resume):.1f} ms")
    await repeat(pause, 500)
    print(f"at first: {await footprint()}")
    for _ in range(3):
        await repeat(pause, 10_000)
        print(f"10,000 more runs paused: {await footprint()}", flush=True)


def multiply(path, copies):
    """Copy every stored run, under ids that sort before the real ones."""
    ids = {"runs": ("id", "conversation", "conversation_name"), "conversations": ("id", "name")}
    ids |= {"entries": ("run",), "messages": ("conversation",)}
    with closing(sqlite3.connect(path)) as database, database:
        for table, renamed in ids.items():
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(f"'00' || n || {name}" if name in renamed else name for name in columns)
            database.execute(
                f"WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {copies})"
                f" INSERT INTO {table} SELECT {values} FROM {table}, copy"
            )


async def stored(b):
    async def start():
        b.daemon.stop()
        started = time.perf_counter()
        b.daemon.start()
        took = time.perf_counter() - started
        await asyncio.sleep(0.05)  # for the client to see that its old connections have closed
        return took

    async def unmeasured(action):
        await action()

    await repeat(partial(b.run, "plain", LOOKUP), 1000)
    for count in (1000, 100_000):
        if count > 1000:
            b.daemon.stop()
            multiply(b.daemon.config.parent / ".edrid/edrid.db", 99)
            b.daemon.start()
        start_up = await median_ms(start, 7)
        run = await median_ms(partial(unmeasured, partial(b.run, "plain", LOOKUP)))
        page = await median_ms(partial(unmeasured, partial(b.request, "GET", "/v1/runs?agent=plain")))
        print(f"{count:7,} stored runs: start-up {start_up:.0f} ms, a run {run:.1f} ms, a page {page:.1f} ms")


async def main():
    for measure in (journal, first_text, stored, paused):
        if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
            async with bench() as b:
                await measure(b)


asyncio.run(main())
