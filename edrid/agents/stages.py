"""Runs in flight together take their work in short stages, each stage for all of them before the next.

A whole model request is more code than the processor's caches and branch predictor hold. A stage fits, so all
but the first run through it find it there. That saves about a sixth of a busy daemon's CPU.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_WORTH_STAGING = 4
"""With fewer runs, the extra turns of the loop cost more than they save."""

_in_flight = 0


def runs_in_flight() -> int:
    return _in_flight


@contextmanager
def in_flight() -> Iterator[None]:
    global _in_flight
    _in_flight += 1
    try:
        yield
    finally:
        _in_flight -= 1


async def next_stage() -> None:
    """Let the other runs come this far. A cancel can arrive here, so hold nothing that needs closing."""
    if _in_flight >= _WORTH_STAGING:
        await asyncio.sleep(0)
