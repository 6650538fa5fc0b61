"""Watches the loop from a thread: names code that blocks it, and tells systemd while it turns."""

import asyncio
import os
import socket
import sys
import sysconfig
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from typing import Self

import structlog

import edrid

BEAT_SECONDS = 0.1
BLOCKED_SECONDS = 0.5

log = structlog.get_logger()


def notify(state: str) -> None:
    """sd_notify(3), if systemd is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.setblocking(False)
            channel.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


class Watchdog:
    def __init__(self) -> None:
        self._lags: deque[float] = deque([0], maxlen=int(60 / BEAT_SECONDS))
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()
        self._beat_at = time.monotonic()
        self._fed_at = 0.0
        self._feed_every = int(os.environ.get("WATCHDOG_USEC") or 0) / 2e6

    @property
    def lag(self) -> float:
        """How late the loop was at worst, over about the last minute."""
        return max(self._lags)

    def __enter__(self) -> Self:
        self._beat_at = time.monotonic()
        self._beat()
        threading.Thread(target=self._watch, name="edrid-watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._stopped.set()

    def _beat(self) -> None:
        now = time.monotonic()
        self._lags.append(max(now - self._beat_at - BEAT_SECONDS, 0))
        self._beat_at = now
        if self._feed_every and now - self._fed_at >= self._feed_every - BEAT_SECONDS:
            self._fed_at = now
            notify("WATCHDOG=1")
        self._timer = self._loop.call_later(BEAT_SECONDS, self._beat)

    def _watch(self) -> None:
        """A busy loop is late too, but it moves from task to task. A blocked one stays in one."""
        suspect, reported = None, None
        while not self._stopped.wait(BLOCKED_SECONDS / 2):
            beat_at = self._beat_at
            late = time.monotonic() - beat_at - BEAT_SECONDS
            seen = (beat_at, id(asyncio.current_task(self._loop)))
            if late > BLOCKED_SECONDS and seen == suspect != reported:
                reported = seen
                frames = traceback.extract_stack(sys._current_frames()[self._loop_thread])
                own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)] or frames
                log.warning(
                    "code is blocking the loop; make it a `def`, or await what it waits for",
                    function=own[-1].name,
                    where=f"{own[-1].filename}:{own[-1].lineno}",
                    inside=frames[-1].name,
                    seconds=round(late, 1),
                )
            suspect = seen


_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "scripts")},
    "<",
    os.path.dirname(edrid.__file__) + os.sep,
)
