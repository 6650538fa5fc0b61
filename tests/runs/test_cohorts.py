import asyncio
import time

import pytest

from edrid.runs.cohorts import Cohorts


def crowd(size):
    cohorts, started = Cohorts(), []

    async def run(number):
        await cohorts.join()
        started.append(number)

    return [asyncio.create_task(run(number)) for number in range(size)], started


async def test_a_crowd_starts_in_order_in_groups_and_one_that_leaves_holds_up_nobody():
    tasks, started = crowd(300)
    while not started:
        await asyncio.sleep(0)
    tasks.pop(140).cancel()
    assert len(started) == 96
    await asyncio.gather(*tasks)
    assert started == [number for number in range(300) if number != 140]


@pytest.mark.parametrize(("in_flight", "fewest", "most"), [(0, 96, 400), (1000, 17, 70)])
async def test_a_busy_loop_holds_back_the_next_group_and_less_behind_runs_that_wait(
    monkeypatch, in_flight, fewest, most
):
    monkeypatch.setattr("edrid.agents.stages._in_flight", in_flight)
    _, started = crowd(100)
    turns = 0
    while len(started) < 100:
        busy_until = time.thread_time() + 0.002
        while time.thread_time() < busy_until:
            pass
        await asyncio.sleep(0)
        turns += 1
    assert fewest <= turns < most
