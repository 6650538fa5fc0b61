import asyncio

from edrid.runs.cohorts import Cohorts


async def test_a_crowd_starts_in_order_in_groups_and_one_that_leaves_holds_up_nobody():
    cohorts, started = Cohorts(), []

    async def run(number):
        await cohorts.join()
        started.append(number)

    tasks = [asyncio.create_task(run(number)) for number in range(100)]
    while not started:
        await asyncio.sleep(0)
    tasks.pop(40).cancel()
    assert len(started) == 32
    await asyncio.gather(*tasks)
    assert started == [number for number in range(100) if number != 40]
