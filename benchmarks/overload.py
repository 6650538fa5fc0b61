"""The daemon at and past its limits: `python -m benchmarks.overload [flood|waiting|soak]`."""

import asyncio
import gc
import itertools
import os
import resource
import statistics
import sys
import time
from collections import Counter
from functools import partial

import uvloop

from benchmarks.bench import LOOKUP, bench, gauges, repeat


async def flood():
    """Requests at ten times the daemon's best rate, with the default limits."""
    async with bench() as b:
        await repeat(partial(b.run, "plain", LOOKUP), 200)
        started = time.perf_counter()
        await repeat(partial(b.run, "plain", LOOKUP), 2000)
        peak = 2000 / (time.perf_counter() - started)
        succeeded, refusals, probes, tasks = [], [], [], set()

        async def run():
            sent = time.perf_counter()
            answer = await b.run("plain", LOOKUP, expect=(200, 429))
            succeeded.append(time.perf_counter()) if "id" in answer else refusals.append(
                time.perf_counter() - sent
            )

        async def probe():
            for path in itertools.cycle(("/healthz", "/edri/agents", "/edri/static/index.html")):
                sent = time.perf_counter()
                await b.request("GET", path)
                probes.append(time.perf_counter() - sent)
                await asyncio.sleep(0.05)

        tasks.add(asyncio.create_task(probe()))
        gc.disable()  # this process's own pauses would count as the daemon's
        started, offered, seconds = time.perf_counter(), 0, 30
        while (elapsed := time.perf_counter() - started) < seconds:
            for _ in range(int(elapsed * peak * 10) - offered):
                tasks.add(task := asyncio.create_task(run()))
                task.add_done_callback(tasks.discard)
                offered += 1
            await asyncio.sleep(0.005)
        gc.enable()
        rate = sum(at > started + seconds / 2 for at in succeeded) / (seconds / 2)
        print(f"{peak:.0f} runs/s at best, {rate:.0f} with {offered / seconds:.0f} a second offered")
        for name, took in (("health and dashboard", probes), ("429", refusals)):
            slow = statistics.quantiles(took, n=100)[98] * 1000
            print(
                f"{name}: {len(took)} answers, p50 {statistics.median(took) * 1000:.0f} ms, p99 {slow:.0f} ms"
            )
        print(gauges(b.daemon))
        for task in tasks:
            task.cancel()


async def waiting():
    for mode in ("wait", "background"):
        async with bench(MAX_RUNNING="5000") as b:
            tasks = [asyncio.create_task(b.run("plain", "sleep 600", mode=mode)) for _ in range(5000)]
            while (await (await b.http.get(b.daemon.env["OPENAI_BASE_URL"])).json())["requests"] < 5000:
                await asyncio.sleep(1)
            print(f"5,000 runs in `{mode}` mode, waiting for the model: {gauges(b.daemon)}")
            for task in tasks:
                task.cancel()


async def soak():
    total, outcomes = int(os.environ.get("RUNS", 100_000)), Counter()
    async with bench() as b:

        async def cancelled():
            run = await b.run("plain", "sleep 5", mode="background")
            await asyncio.sleep(0.02)
            return await b.request("POST", f"/v1/runs/{run['id']}/cancel")

        kinds = itertools.cycle(
            [
                partial(b.run, "varied", 'call dispatching {"key": "a"}'),
                partial(b.run, "varied", "call fail", expect=(500,)),
                partial(b.run, "plain", "words 5", mode="stream"),
                partial(b.run, "remote", LOOKUP),
                cancelled,
            ]
        )

        async def mixed():
            answer = await next(kinds)()
            outcomes[answer["status"] if isinstance(answer, dict) else "streamed"] += 1

        for _ in range(10):
            await repeat(mixed, total // 10)
            print(
                outcomes.total(),
                gauges(b.daemon),
                "tasks:",
                (await b.request("GET", "/tasks"))["value"],
                flush=True,
            )
        print(dict(outcomes))


resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
for measure in (flood, waiting, soak):
    if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
        uvloop.run(measure())
