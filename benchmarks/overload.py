"""The daemon at and past its limits: `python -m benchmarks.overload [flood|waiting|soak]`."""

import asyncio
import gc
import itertools
import os
import resource
import signal
import statistics
import sys
import time
from collections import Counter
from functools import partial

import uvloop

from benchmarks.bench import LOOKUP, bench, gauges, repeat

ONE_AGENT = """
server = { max_running = 5000 }
agents.plain = { model = "openai-chat:scripted", tools = ["agents:lookup"] }
"""


async def best_rate(b, runs):
    started = time.perf_counter()
    await repeat(partial(b.run, "plain", LOOKUP), runs)
    return runs / (time.perf_counter() - started)


class Flood:
    def __init__(self, b):
        self.b = b
        self.succeeded = 0
        self.refusals, self.probes, self.tasks = [], [], set()

    async def run(self):
        sent = time.perf_counter()
        if "id" in await self.b.run("plain", LOOKUP, expect=(200, 429)):
            self.succeeded += 1
        else:
            self.refusals.append(time.perf_counter() - sent)

    async def probe(self):
        paths = itertools.cycle(("/healthz", "/edri/agents", "/edri/static/index.html"))
        while True:
            sent = time.perf_counter()
            await self.b.request("GET", next(paths))
            self.probes.append(time.perf_counter() - sent)
            await asyncio.sleep(0.05)

    async def offer(self, rate, seconds):
        """The runs a second that succeed meanwhile."""
        started, offered, before = time.perf_counter(), 0, self.succeeded
        probing = asyncio.create_task(self.probe())
        while (elapsed := time.perf_counter() - started) < seconds:
            for _ in range(int(elapsed * rate) - offered):
                self.tasks.add(task := asyncio.create_task(self.run()))
                task.add_done_callback(self.tasks.discard)
                offered += 1
            await asyncio.sleep(0.005)
        succeeded = self.succeeded - before
        await asyncio.sleep(0.3)  # for the last answers
        probing.cancel()
        return succeeded / elapsed


async def flood():
    """Requests at ten times the best rate, which a second daemon shows in turns. Both are probed."""
    async with bench() as calm, bench() as flooded:
        await best_rate(flooded, 200)
        await best_rate(calm, 200)
        offered, load, rounds = 10 * await best_rate(calm, 1000), Flood(flooded), []
        gc.disable()  # this process's own pauses would count as the daemon's
        await load.offer(offered, 12)  # fills the queue
        for _ in range(9):
            flooded.daemon.process.send_signal(signal.SIGSTOP)
            probing = asyncio.create_task(Flood(calm).probe())
            peak = await best_rate(calm, 480)
            probing.cancel()
            flooded.daemon.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.1)
            rounds.append((peak, await load.offer(10 * peak, 5)))
        gc.enable()
        peak, rate = map(statistics.median, zip(*rounds, strict=True))
        change = statistics.median(under_load / best - 1 for best, under_load in rounds)
        print(f"{peak:.0f} runs/s at best, {rate:.0f} with ten times that offered: {change:+.0%}")
        for name, took in (("health and dashboard", load.probes), ("429", load.refusals)):
            p50, p99 = statistics.median(took), statistics.quantiles(took, n=100)[98]
            print(f"{name}, in ms: p50 {p50 * 1000:.0f}, p99 {p99 * 1000:.0f}, most {max(took) * 1000:.0f}")
        print(gauges(flooded.daemon))
        for task in load.tasks:
            task.cancel()


async def waiting():
    for mode in ("wait", "background"):
        async with bench(ONE_AGENT) as b:
            start = partial(b.run, "plain", "sleep 600", mode=mode)
            clients = asyncio.create_task(repeat(start, 5000, 5000 if mode == "wait" else 32))
            while (await (await b.http.get(b.daemon.env["OPENAI_BASE_URL"])).json())["requests"] < 5000:
                await asyncio.sleep(1)
            print(f"5,000 runs in `{mode}` mode, waiting for the model: {gauges(b.daemon)}")
            clients.cancel()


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
