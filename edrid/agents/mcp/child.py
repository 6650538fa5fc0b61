"""A server that runs as a child process, and is spoken to over its stdin and stdout.

The `mcp` package's own transport hides the process. It does not say when the child dies, and leaves
the processes of a child that exits by itself running.
"""

import asyncio
import json
import math
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import anyio
import structlog
from anyio.streams.memory import MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from edrid.agents.mcp.transport import MAX_MESSAGE_BYTES, NotTaken
from edrid.config import McpConfig, mistake

T = TypeVar("T")
log = structlog.get_logger()

SECONDS_TO_EXIT = 2
STDERR_KEPT_BYTES = 4096
SHORTEST_SECRET = 8


class Child:
    def __init__(self, name: str, config: McpConfig, folder: Path, log_stderr: bool) -> None:
        self._name = name
        self._folder = folder
        self._log_stderr = log_stderr
        self._secrets = [value for value in config.env.values() if len(value) >= SHORTEST_SECRET]
        self._environment = get_default_environment()
        self._environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self._environment |= config.env
        self._command = [self._find(config.command[0]), *config.command[1:]]
        self._stderr = b""
        self._one_at_a_time = asyncio.Lock()

    def _find(self, program: str) -> str:
        path = self._environment["PATH"]
        if found := shutil.which(self._folder / program if os.sep in program else program, path=path):
            return os.path.abspath(found)
        raise mistake(
            f"mcp.{self._name}.command",
            f"cannot find an executable {program!r}. Install it, or give its path from the config's folder. "
            'The program and each argument are separate strings, as in ["python", "server.py"].',
        )

    @property
    def last_words(self) -> str:
        return self._readable(self._stderr)

    def _readable(self, stderr: bytes) -> str:
        text = stderr.decode(errors="replace").strip()
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _heard(self, stderr: bytes) -> None:
        self._stderr = (self._stderr + stderr)[-STDERR_KEPT_BYTES:]
        if self._log_stderr and (text := self._readable(stderr)):
            log.info("MCP server wrote to stderr", server=self._name, stderr=text)

    @asynccontextmanager
    async def open(self, on_lost: Callable[[str], None]) -> AsyncIterator[tuple[Any, Any]]:
        # The last child may hold a lock or a port until it has gone.
        async with self._one_at_a_time:
            self._stderr = b""
            to_session, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
            with to_session, incoming:
                pipes = Pipes(to_session, on_lost, self._heard)
                await self._start(pipes)
                try:
                    yield incoming, pipes
                finally:
                    if status := await pipes.stop():
                        log.warning("MCP server exited", server=self._name, status=status)

    async def _start(self, pipes: "Pipes") -> None:
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: pipes,
                *self._command,
                cwd=self._folder,
                env=self._environment,
                # Its own process group: Ctrl-C spares it while runs finish, and one signal ends all of it.
                start_new_session=True,
            )
        except OSError as error:
            raise NotTaken(f"its program cannot be started ({error.strerror})") from error

    async def deliver(self, request: Awaitable[T]) -> T:
        return await request

    async def aclose(self) -> None:
        pass


class Pipes(asyncio.SubprocessProtocol):
    """One child's messages, a line each. It is also the stream that a session writes to."""

    def __init__(
        self,
        to_session: MemoryObjectSendStream[SessionMessage],
        on_lost: Callable[[str], None],
        on_stderr: Callable[[bytes], None],
    ) -> None:
        self._to_session = to_session
        self._on_lost = on_lost
        self._on_stderr = on_stderr
        self._partial_line = bytearray()
        self._exited = asyncio.Event()
        self._lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._on_stderr(data)
        elif not self._lost:
            self._partial_line += data
            if b"\n" in data:
                *lines, self._partial_line = self._partial_line.split(b"\n")
                for message in filter(None, map(parse, lines)):
                    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                        self._to_session.send_nowait(message)
            elif len(self._partial_line) > MAX_MESSAGE_BYTES:
                self._lose(f"it sent a message of more than {MAX_MESSAGE_BYTES // 2**20} MiB")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._lose("its process ended")

    def process_exited(self) -> None:
        self._exited.set()
        self._on_lost("its process ended")
        # A process that it started may hold stdout open. What is in the pipe gets read meanwhile.
        asyncio.get_running_loop().call_later(0.5, self._lose, "its process ended")

    def _lose(self, reason: str) -> None:
        self._lost = True
        self._on_lost(reason)
        self._to_session.close()

    async def send(self, item: SessionMessage) -> None:
        if self._stdin.is_closing():
            raise anyio.BrokenResourceError
        self._stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        self._stdin.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def stop(self) -> int | None:
        """End the child and its process group: by closing stdin, then SIGTERM, then SIGKILL.

        Returns its exit status, if it needed no signal.
        """
        self._on_lost = lambda reason: None
        try:
            await self.aclose()
            await self._wait_for_exit()
            status = self._process.get_returncode()
            self._signal(signal.SIGTERM)
            with anyio.move_on_after(SECONDS_TO_EXIT):
                while self._signal(0):
                    await asyncio.sleep(0.02)
        finally:
            self._signal(signal.SIGKILL)
            await self._wait_for_exit()
            self._process.close()
        return status

    async def _wait_for_exit(self) -> None:
        with anyio.move_on_after(SECONDS_TO_EXIT):
            await self._exited.wait()

    def _signal(self, number: int) -> bool:
        """Signal the process group, and say whether there still is one."""
        try:
            os.killpg(self._process.get_pid(), number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def parse(line: bytearray) -> SessionMessage | None:
    """The message on a line, or None for a stray `print`."""
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    # An answer with broken text in it must still end its call's wait.
    with suppress(ValueError, RecursionError):
        match json.loads(line.decode(errors="replace")):
            case {"jsonrpc": _, "id": int(answered), **rest} if "method" not in rest:
                error = ErrorData(code=PARSE_ERROR, message="Unreadable answer")
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=answered, error=error))
    return None
