"""`serve --reload`: a parent process that restarts the daemon when its files change.

It polls. That works on every file system, and unlike a recursive watch it never enters a virtualenv.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from threading import Thread

from edrid.cli.hosting import STATE_FILE
from edrid.cli.terminal import line, note

_POLL_SECONDS = 0.25
_FINISH_SECONDS = 3
"""For runs in progress. Those that take longer go on after the restart."""
_EXIT_SECONDS = 10
_NOT_SOURCE = {"pyvenv.cfg", "conda-meta", STATE_FILE}
"""A folder that holds one of these is an environment or a state directory."""
_CHILD = "from edrid.cli import main, reloading; reloading.stop_with_parent(); main(prog_name='edrid')"

Snapshot = dict[str, tuple[int, int, int]]


def supervise(arguments: Sequence[str], folder: Path, files: Sequence[Path]) -> int:
    """Keep `edrid ARGUMENTS` running until a signal comes. Returns the exit status."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    lifeline, _held_open = os.pipe()
    command = [sys.executable, "-P", "-c", _CHILD, str(lifeline), *arguments]

    def start() -> subprocess.Popen[bytes]:
        # In a session of its own, or Ctrl-C would reach it twice and cut its grace period short.
        return subprocess.Popen(command, pass_fds=[lifeline], start_new_session=True)

    known = _snapshot(folder, files)
    daemon: subprocess.Popen[bytes] | None = start()
    while not signals:
        time.sleep(_POLL_SECONDS)
        if daemon and (status := daemon.poll()) is not None:
            note(f"edrid: the daemon exited with {status}. It starts again after the next edit.", "yellow")
            daemon = None
        if changed := _changes(known, _snapshot(folder, files)):
            note(f"edrid: {line(os.path.relpath(changed[0]))} changed. Restarting.", "yellow")
            if daemon:
                _stop(daemon)
            earlier, known = known, _snapshot(folder, files)
            _forget_bytecode([*changed, *_changes(earlier, known)])
            daemon = None if signals else start()
    while daemon and daemon.poll() is None:
        if signals:
            signals.pop()
            daemon.terminate()
        time.sleep(0.05)
    return 0 if daemon is None or daemon.returncode == -signal.SIGTERM else daemon.returncode


def stop_with_parent() -> None:
    """In the daemon: stop when the parent's end of the pipe closes, as it does even after `kill -9`."""
    lifeline = int(sys.argv.pop(1))

    def wait() -> None:
        os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=wait, daemon=True).start()


def free_port() -> int:
    """Chosen once, so that the address lasts through restarts."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _stop(daemon: subprocess.Popen[bytes]) -> None:
    for seconds in (_FINISH_SECONDS, _EXIT_SECONDS):  # the second SIGTERM ends the grace period
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(seconds)
            return
    os.killpg(daemon.pid, signal.SIGKILL)
    daemon.wait()


def _snapshot(folder: Path, files: Sequence[Path]) -> Snapshot:
    found = {}
    for path in (*map(str, files), *_sources(str(folder))):
        with suppress(OSError):
            status = os.stat(path)
            found[path] = status.st_mtime_ns, status.st_size, status.st_ino
    return found


def _sources(top: str) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        if parent != top and not _NOT_SOURCE.isdisjoint(folders + names):
            folders.clear()
            continue
        folders[:] = [
            name for name in folders if name[0] != "." and name not in ("__pycache__", "node_modules")
        ]
        yield from (os.path.join(parent, name) for name in names if name.endswith(".py") and name[0] != ".")


def _changes(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted({path for path, _ in before.items() ^ after.items()})


def _forget_bytecode(paths: Sequence[str]) -> None:
    """Python would miss an edit that keeps a file's size and falls in the same second as the last."""
    for path in paths:
        if path.endswith(".py"):
            with suppress(OSError):
                os.unlink(cache_from_source(path))
