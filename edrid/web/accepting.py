"""Accepts connections in batches. uvloop takes one each turn, so a busy loop starves them."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

_BATCH = 128
_REST_SECONDS = 0.5

log = structlog.get_logger()


@contextmanager
def accepting(listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    connecting: set[asyncio.Task[None]] = set()

    async def connect(connection: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(protocol, connection)
        except OSError:  # the client has left already
            connection.close()

    def accept() -> None:
        for _ in range(_BATCH):
            try:
                task = loop.create_task(connect(listener.accept()[0]))
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # out of descriptors or memory; trying again at once would spin
                log.error("connections cannot be accepted", reason=error.strerror)
                loop.remove_reader(listener.fileno())
                loop.call_later(_REST_SECONDS, listen)
                return
            connecting.add(task)
            task.add_done_callback(connecting.discard)

    def listen() -> None:
        if listener.fileno() >= 0:
            loop.add_reader(listener.fileno(), accept)

    listener.setblocking(False)
    listen()
    try:
        yield
    finally:
        loop.remove_reader(listener.fileno())
        listener.close()
