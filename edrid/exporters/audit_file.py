"""`[audit] file`: the audit stream as JSON lines."""

import asyncio
import os
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import asdict

from edrid.audit import AgentAction
from edrid.config import mistake
from edrid.encoding import encode
from edrid.router import Event, Manager, call

_GATHER_SECONDS = 0.05  # one hand-over to the thread then serves many actions
_RETRY_SECONDS = 1
_FLUSH_SECONDS = 3

log = structlog.get_logger()


class AuditFile(Manager):
    """Appends a line for each action. In place of those that it could not write, it writes `{"lost": N}`."""

    max_waiting_bytes = 32 * 2**20

    def __init__(self, path: Path) -> None:
        self._file = _LineFile(Path(path))
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._dropped = 0
        """Actions missing after those that wait."""
        self._unwritten = 0
        """Actions missing before those that wait."""
        self._writing = 0
        self._wake = asyncio.Event()
        self._closing = False

    async def setup(self) -> None:
        try:
            await call(self._file.open, threads=self._threads)
        except OSError as error:
            raise mistake(
                "audit.file",
                f"Cannot open {self._file.path}: {error.strerror}. Name a file in a folder that is writable.",
            ) from None
        self._writer = asyncio.create_task(self._keep_writing())

    async def solve_req_append(self, event: AgentAction) -> None:
        self._wake.set()
        if self._waiting_bytes >= self.max_waiting_bytes:
            self._dropped += 1
            return
        fields = asdict(event)
        del fields["_id"], fields["_caller"]
        self._dropped += 1  # stands if the action cannot be encoded
        line = encode(fields) + b"\n"
        self._dropped -= 1
        self._waiting.append(line)
        self._waiting_bytes += len(line)

    async def notifications_lost(self, event_type: type[Event[Any]], count: int) -> None:
        self._dropped += count

    async def teardown(self) -> None:
        self._closing = True
        self._wake.set()
        await asyncio.wait([self._writer], timeout=_FLUSH_SECONDS)
        self._writer.cancel()
        if lost := self._unwritten + self._writing + len(self._waiting) + self._dropped:
            log.error("audit file is incomplete", path=str(self._file.path), lost=lost)

    async def _keep_writing(self) -> None:
        while not self._closing:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self._unwritten else None):
                    await self._wake.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._wake.clear()
            await self._write()
        await self._write()
        await self._write()  # the count of what that one lost
        await call(self._file.close, threads=self._threads)

    async def _write(self) -> None:
        lines, dropped = self._waiting, self._dropped
        self._waiting, self._waiting_bytes, self._dropped = [], 0, 0
        self._writing = len(lines) + dropped
        if self._unwritten and await self._append([_gap(self._unwritten)]):
            self._unwritten = 0
        # Nothing follows a gap that the file does not yet mention.
        self._unwritten += len(lines) + dropped - (0 if self._unwritten else await self._append(lines))
        self._writing = 0

    async def _append(self, lines: list[bytes]) -> int:
        return await call(self._file.append, lines, threads=self._threads) if lines else 0


def _gap(count: int) -> bytes:
    return encode({"lost": count, "timestamp": datetime.now(UTC)}) + b"\n"


class _LineFile:
    """Whole lines, appended to whichever file has this path now. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._failing = False

    def open(self) -> int:
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                    return self._descriptor
            self.close()
        # Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = descriptor = os.open(self.path, flags, 0o600)
        os.set_blocking(descriptor, True)
        if stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
            if stat.S_IMODE(found.st_mode) != 0o600:
                os.fchmod(descriptor, 0o600)
            if found.st_size and self._last_byte() != b"\n":  # a crash tore the last line
                os.write(descriptor, b"\n")
        return descriptor

    def append(self, lines: list[bytes]) -> int:
        """How many of `lines` were written."""
        data, written = b"".join(lines), 0
        try:
            descriptor = self.open()
            while written < len(data):
                written += os.write(descriptor, memoryview(data)[written:])
        except OSError as error:
            if not self._failing:
                log.error("audit file cannot be written", path=str(self.path), reason=error.strerror)
            self._failing = True
            if torn := written - (data.rfind(b"\n", 0, written) + 1):
                with suppress(OSError):
                    os.ftruncate(descriptor, os.fstat(descriptor).st_size - torn)
            self.close()
            return data.count(b"\n", 0, written)
        self._failing = False
        return len(lines)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.fsync(descriptor)
            with suppress(OSError):
                os.close(descriptor)

    def _last_byte(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1)
