"""CPU time that the executor adds to an ungated async call. The target is under 50 µs."""

import asyncio
import time

from edrid.tools import Executor, RunLimits, ToolContext, tool

CALLS = 5_000
ROUNDS = 5
ARGS = {"order": "A1", "amount": 20.0}
CTX = ToolContext(run_id="run", call_id="call")


async def refund(order: str, amount: float) -> str:
    return order


async def microseconds(call) -> float:
    """Per call, in the median round."""
    rounds = []
    for _ in range(ROUNDS):
        started = time.process_time()
        for _ in range(CALLS):
            await call()
        rounds.append((time.process_time() - started) / CALLS * 1e6)
        await asyncio.sleep(0)  # lets the loop discard cancelled timers
    return sorted(rounds)[ROUNDS // 2]


async def main() -> None:
    bare = await microseconds(lambda: refund(**ARGS))
    for label, executor, spec in (
        ("defaults", Executor(), tool(refund)),
        ("timeout and run limits", Executor(limits=RunLimits(CALLS * ROUNDS)), tool(refund, timeout=10)),
    ):
        taken = await microseconds(lambda executor=executor, spec=spec: executor.run_spec(spec, ARGS, CTX))
        print(f"{label}: {taken - bare:.1f} µs added to a call")


if __name__ == "__main__":
    asyncio.run(main())
