"""When the cycle collector runs.

A run's objects go by reference count when it ends. At a fixed pace the collector would walk those of the runs
in flight again and again, and find nothing. So it waits for more new objects than the live tasks explain.
"""

import asyncio
import gc

_SPARE_OBJECTS = 50_000
_OBJECTS_A_TASK = 300
_TASKS_COUNTED_A_SECOND = 2500
"""Counting walks them all, so more are counted less often."""


def pace_collections() -> None:
    """Call it on the loop, after start-up. What that made stays, so collections need not walk it."""
    gc.freeze()
    _follow_the_load()
    gc.enable()


def _follow_the_load() -> None:
    tasks = len(asyncio.all_tasks())
    gc.set_threshold(_SPARE_OBJECTS + _OBJECTS_A_TASK * tasks, 2, 2)
    asyncio.get_running_loop().call_later(max(1, tasks / _TASKS_COUNTED_A_SECOND), _follow_the_load)
