"""The tool's function, under its timeout and retries."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from edrid.router import Deadline, call
from edrid.tools.errors import ExecutorError, ToolFailed, ToolTimeout
from edrid.tools.spec import ToolSpec

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0

on_retry: ContextVar[Callable[[BaseException], None] | None] = ContextVar("edrid.on_retry", default=None)
"""Called on the loop, just before each retry, with the `ToolFailed` or `ToolTimeout` of the last attempt.

It is unset inside the tool, so the retries of a nested call are not taken for this one's.
"""


async def run_attempts(spec: ToolSpec, keywords: Callable[[], dict[str, Any]], retries: int) -> Any:
    """Call the function with `keywords()` until it returns, or has failed `retries` more times."""
    report = on_retry.get()
    token = on_retry.set(None)
    pause = FIRST_PAUSE
    try:
        for _ in range(retries):
            try:
                return await _attempt(spec, keywords())
            except (ToolFailed, ToolTimeout) as failure:
                if isinstance(failure, ToolTimeout) and not spec.is_async:
                    raise  # its thread is still at work, and a second would run beside it
                await asyncio.sleep(pause)
                pause = min(pause * 2, LONGEST_PAUSE)
                if report is not None:
                    report(failure)
        return await _attempt(spec, keywords())
    finally:
        on_retry.reset(token)


async def _attempt(spec: ToolSpec, keywords: dict[str, Any]) -> Any:
    function = partial(spec.function, **keywords)
    deadline = None if spec.timeout is None else Deadline(spec.timeout)
    try:
        if deadline is None:
            return await call(function)
        async with deadline:
            return await call(function)
    except ExecutorError:
        raise
    except Exception as error:
        if deadline is not None and deadline.expired:
            raise ToolTimeout(f"Tool {spec.name!r} did not finish in {spec.timeout:g} seconds.") from error
        raise ToolFailed(f"Tool {spec.name!r} raised {type(error).__name__}.") from error
