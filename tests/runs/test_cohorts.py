import asyncio

from edrid.runs.cohorts import Cohorts


async def test_a_crowd_starts_in_order_in_groups_and_one_that_leaves_holds_up_nobody():
    cohorts, started = Cohorts(), []

    async def run(number):
        async with cohorts.joined():
            started.append(number)

    tasks = [asyncio.create_task(run(number)) for number in range(100)]
    while not started:
        await asyncio.sleep(0)
    tasks.pop(40).cancel()
    assert len(started) == 32
    await asyncio.gather(*tasks)
    assert started == [number for number in range(100) if number != 40]


async def test_behind_runs_that_only_wait_a_crowd_starts_sooner():
    async def turns_to_start(answered):
        cohorts, started, turns = Cohorts(), [], 0

        async def run():
            async with cohorts.joined():
                started.append(None)
                await answered.wait()

        tasks = [asyncio.create_task(run()) for _ in range(1000)]
        while len(started) < len(tasks):
            await asyncio.sleep(0)
            turns += 1
        answered.set()
        await asyncio.gather(*tasks)
        return turns

    (at_once := asyncio.Event()).set()
    assert await turns_to_start(asyncio.Event()) < await turns_to_start(at_once) / 2
