"""Housekeeping that a manager repeats for as long as it runs."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from edrid.errors import Unavailable

log = structlog.get_logger()


def repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> asyncio.Task[None]:
    async def forever() -> None:
        while True:
            try:
                await chore()
            except Unavailable:
                pass  # the database has said so in the log
            except Exception:
                log.exception("housekeeping failed")
            await asyncio.sleep(seconds)

    return asyncio.create_task(forever())
