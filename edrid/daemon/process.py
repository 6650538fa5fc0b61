"""The daemon as a process: its loop, signals, limits and log."""

import asyncio
import os
import resource
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TypeVar

import structlog
import uvloop

from edrid.config import Config
from edrid.daemon import logs
from edrid.daemon.daemon import Daemon
from edrid.daemon.foresight import foresee
from edrid.daemon.garbage import pace_collections
from edrid.daemon.watchdog import notify
from edrid.errors import ConfigError

T = TypeVar("T")

_EXIT_SECONDS = 1

log = structlog.get_logger()


def serve(config: Config) -> None:
    """Return after SIGTERM or SIGINT, once work has drained. `ConfigError` if it cannot start."""
    logs.configure(config)
    with suppress(ValueError, OSError):  # each waiting run holds two sockets
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    status = 1
    try:
        _run(_serve(config))
        status = 0
    except ConfigError:
        status = 2
        raise
    finally:
        last_resort = threading.Timer(_EXIT_SECONDS, _abandon_threads, [status])
        last_resort.daemon = True
        last_resort.start()


def _abandon_threads(status: int) -> None:
    """Python does not exit while a thread of the application's runs, such as one of `asyncio.to_thread`."""
    if names := [
        each.name for each in threading.enumerate() if not each.daemon and each is not threading.main_thread()
    ]:
        log.warning("exiting without waiting for threads", threads=names)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)


def check(config: Config) -> Daemon:
    """The daemon that `serve` would start."""

    async def build() -> Daemon:
        daemon = Daemon(config)
        foresee(config, daemon.application)
        await daemon.host.models.close()
        return daemon

    logs.configure(config)
    return _run(build())


async def _serve(config: Config) -> None:
    loop, main, stop = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
    assert main is not None
    daemon = Daemon(config)
    logs.route_structlog()
    ready = False

    def on_signal() -> None:
        if stop.is_set():
            daemon.hurry()
        elif not ready:
            main.cancel()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)
    with suppress(asyncio.CancelledError):
        async with daemon.running():
            ready = True
            logs.route_structlog()
            pace_collections()
            log.info("edrid is serving", address=daemon.url, **daemon.summary(), version=version("edrid"))
            notify("READY=1")
            await stop.wait()
            notify("STOPPING=1")
            log.info("edrid is stopping", grace=config.server.shutdown_grace)
    log.info("edrid stopped")


def _run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, except that no task can stop the loop, or keep the process from exiting."""
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_exception_handler(_report)
    task = loop.create_task(main)
    while not task.done():
        try:
            loop.run_until_complete(task)
        except (SystemExit, KeyboardInterrupt):
            log.exception("a task tried to exit the process")
    return task.result()


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The default handler's message quotes the exception."""
    log.error("an error that nothing awaited", exc_info=context.get("exception"))
