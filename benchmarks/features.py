"""The daemon's CPU for a run that uses each feature, at a usual size and a far larger one.

`python -m benchmarks.features`. Rounds alternate, and each figure is their median.
"""

import asyncio
import itertools
import statistics
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.bench import LOOKUP, bench, repeat

ROUNDS = 5


async def main():
    async with bench() as b:

        async def approved():
            run = await b.run("varied", "call gated")
            await b.request("POST", f"/v1/approvals/{run['approvals'][0]['id']}", {"approved": True})
            await b.request("GET", f"/v1/runs/{run['id']}/events")

        async def watched(times, at_once):
            async def drain(socket):
                async for _ in socket:
                    pass

            async with AsyncExitStack() as stack:
                for _ in range(100):
                    socket = await stack.enter_async_context(b.http.ws_connect(f"{b.daemon.url}/ws"))
                    await socket.send_json({"id": 1, "subscribe": "agent-inspector-update"})
                    stack.callback(asyncio.create_task(drain(socket)).cancel)
                return await b.cost(plain, times, at_once)

        async def at_turn(turn):
            await repeat(partial(b.run, "plain", LOOKUP, conversation_id=str(turn)), turn - ROUNDS // 2, 1)
            return case("plain", LOOKUP, 1, conversation_id=str(turn))

        def case(agent, prompt, times=64, **fields):
            return partial(b.cost, partial(b.run, agent, prompt, **fields), times)

        plain = partial(b.run, "plain", LOOKUP)
        cases = {
            "async tool": case("plain", LOOKUP),
            "in a worker, so with no journal": partial(
                b.cost, partial(b.request, "POST", "/ask", {"prompt": LOOKUP}), 64
            ),
            "an Agent with its own model client": case("existing", LOOKUP),
            "sync tool": case("varied", 'call on_thread {"key": "a"}'),
            "sync tool that dispatches": case("varied", 'call dispatching {"key": "a"}'),
            "MCP tool": case("remote", LOOKUP),
            "approval, with its decision": partial(b.cost, approved, 32),
            "50 tools": case("many", LOOKUP, 32),
            "500 tools": case("more", LOOKUP, 4),
            "streaming 200 chunks": case("plain", "words 200", 8, mode="stream"),
            "streaming 2,000 chunks": case("plain", "words 2000", 2, mode="stream"),
            "0.5 MB tool result": case("varied", 'call large {"size": 500000}\nwords 1', 4),
            "5 MB tool result": case("varied", 'call large {"size": 5000000}\nwords 1', 1),
            "turn 20": await at_turn(20),
            "turn 200": await at_turn(200),
            "100 WebSocket subscribers": partial(watched, 32, 32),
        }
        costs = {name: [] for name in cases}
        for _, name in itertools.product(range(ROUNDS + 1), cases):
            costs[name].append(await cases[name]())
    for name, (_, *rounds) in costs.items():
        ratio = statistics.median(
            ours / usual for ours, usual in zip(rounds, costs["async tool"][1:], strict=True)
        )
        print(f"{name:36}{statistics.median(rounds):8.1f} ms {ratio:7.2f}x")


asyncio.run(main())
