"""A run's memory goes when the run stops, and the collector is left for what the application leaks."""

import gc
from contextlib import contextmanager

import pytest
from pydantic_ai import RunContext

from edrid.audit import AGENT_AUDIT_ENV_VAR, Action
from edrid.runs.journal import Journal
from tests.support.daemon import Daemon, write_project
from tests.support.desk import call
from tests.support.inprocess import served

CONFIG = """
[agents.shop]
model = "openai-chat:scripted"
tools = ["litter:lookup", "litter:pay", "litter:fail", "litter:litter", "litter:pace"]
confirm = ["pay"]
"""
APP = """
import asyncio, gc, weakref

async def lookup(): return "found"
async def pay(): return "paid"
async def fail(): raise ValueError

class Knot:
    def __init__(self):
        self.itself = self

async def pace(tasks: int):
    before = gc.get_threshold()[0]
    waiting = [asyncio.create_task(asyncio.sleep(60)) for _ in range(tasks)]
    while gc.get_threshold()[0] < before * 2:
        await asyncio.sleep(0.05)
    for task in waiting:
        task.cancel()
    while gc.get_threshold()[0] > before * 2:
        await asyncio.sleep(0.05)
    return "followed"

async def litter():
    first = weakref.ref(Knot())
    for made in range(1_000_000):
        if first() is None:
            return made
        Knot()
"""


@contextmanager
def cyclic_garbage():
    """The types of what only a collection could free, once the block has ended."""
    types = set()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield types
        gc.collect()
        types.update(map(type, gc.garbage))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize(("tool", "status"), [("lookup", "succeeded"), ("pay", "paused"), ("fail", "failed")])
async def test_a_run_that_stops_leaves_nothing_for_the_collector(tmp_path, llm, monkeypatch, tool, status):
    monkeypatch.setenv(AGENT_AUDIT_ENV_VAR, "metadata")
    async with served(tmp_path, CONFIG, llm=llm, litter=APP) as daemon:
        with cyclic_garbage() as types:
            for _ in range(3):  # the model's connection holds on to the latest
                assert (await daemon.run("shop", call(tool))).status == status
    assert not types & {Journal, RunContext, Action}


def test_collections_follow_the_load_and_still_take_an_applications_cycles(tmp_path, llm):
    with Daemon(write_project(tmp_path, CONFIG, litter=APP), llm=llm) as daemon:
        assert daemon.run("shop", call("pace", tasks=1000)).json()["output"] == "done: followed"
        output = daemon.run("shop", call("litter")).json()["output"]
    assert int(output.removeprefix("done: ")) < 100_000
