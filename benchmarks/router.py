"""A request's round trip through the router, with its timeout: `python -m benchmarks.router`."""

import asyncio
import statistics
import time

import uvloop

from edrid.router import Event, Manager, Response, Router


class Pong(Response):
    pass


class OnLoop(Event[Pong]):
    pass


class OnThread(Event[Pong]):
    pass


class Handlers(Manager):
    async def solve_req_on_loop(self, event: OnLoop):
        return Pong()

    def solve_req_on_thread(self, event: OnThread):
        return Pong()


async def main():
    router = Router()
    async with router.running(Handlers()):
        for name, event_type in (("async def", OnLoop), ("def", OnThread)):
            rounds = []
            for _ in range(21):
                started = time.perf_counter()
                for _ in range(1000):
                    await router.request(event_type())
                await asyncio.sleep(0)  # the loop frees the timers
                rounds.append((time.perf_counter() - started) * 1000)
            print(f"{name:10}{statistics.median(rounds):6.1f} µs")


uvloop.run(main())
