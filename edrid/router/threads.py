"""Threads for blocking code.

`ThreadPoolExecutor` does not fit: the process cannot exit while one of its threads hangs, and a full
pool deadlocks once its threads wait for nested work that needs a thread too.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from edrid.errors import Exited

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 60


class Threads(Executor):
    """Daemon threads, started as jobs need them. With `serial`, one lasting thread takes jobs in order."""

    def __init__(self, name: str, *, serial: bool = False) -> None:
        self._name = name
        self._serial = serial
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started = False

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        if not (self._started if self._serial else self._idle.acquire(blocking=False)):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
            self._started = True
        self._jobs.put(partial(_run, future, partial(function, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Let a serial thread end after its jobs. It is never waited for."""
        if self._serial and self._started:
            self._started = False
            self._jobs.put(None)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=None if self._serial else _IDLE_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            if job is None:
                return
            job()
            del job  # an idle thread must not keep its last arguments alive
            self._idle.release()


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except (SystemExit, KeyboardInterrupt, StopIteration) as error:
        # The first two would stop the loop. An asyncio future refuses the third, and would never resolve.
        stopped = isinstance(error, StopIteration)
        replacement = RuntimeError("function raised StopIteration") if stopped else Exited()
        replacement.__cause__ = error
        future.set_exception(replacement)
    except BaseException as error:
        future.set_exception(error)


THREADS = Threads("edrid")


async def call(function: Callable[..., Any], *args: Any, threads: Executor = THREADS) -> Any:
    """Call an `async def` on the loop and a `def` on a thread. Cancelling abandons that thread."""
    if inspect.iscoroutinefunction(function):
        result = function(*args)
    else:
        result = await asyncio.wrap_future(threads.submit(copy_context().run, function, *args))
    try:
        return await result if inspect.iscoroutine(result) else result
    except (SystemExit, KeyboardInterrupt) as error:
        raise Exited from error
