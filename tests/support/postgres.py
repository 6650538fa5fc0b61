"""A throw-away PostgreSQL on a loopback port, and a faulty line to it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.support.daemon import free_port, wait_for

PASSWORD = "throw-away-password"


def programs():
    """The folder of the server's programs. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("PostgreSQL's server is missing. Install the package postgresql.")
    return Path(found).resolve().parent


def query(url, statement, *arguments):
    async def fetch():
        session = await asyncpg.connect(url)
        try:
            return await session.fetch(statement, *arguments)
        finally:
            await session.close()

    with ThreadPoolExecutor(1) as thread:  # the caller may have a loop of its own
        return thread.submit(asyncio.run, fetch()).result()


class Postgres:
    """`with Postgres() as server`. Unless `settings` say otherwise it never waits for the disk."""

    def __init__(self, **settings):
        self._programs = programs()
        self._settings = {"fsync": "off", "max_connections": 200, "unix_socket_directories": "", **settings}
        self._numbers = count()
        self.port = free_port()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="edrid-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        self._as = {"cwd": self.folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._as["user"] = "nobody"
        options = ["--username=edrid", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale"]
        command = [self._programs / "initdb", *options, "--encoding=UTF8", "data"]
        subprocess.run(command, check=True, capture_output=True, **self._as)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, name="postgres"):
        return f"postgresql://edrid:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"edrid_{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, **self._settings}
        command = [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        wait_for(self._answers, "PostgreSQL")

    def crash(self):
        """An immediate shutdown: the next start replays the write-ahead log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return query(self.url(), "SELECT 1")
        except (OSError, asyncpg.CannotConnectNowError):
            return False


class Line:
    """A proxy between one client and the database, which a test can make go wrong. Use `line.url`."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/") + "?sslmode=disable"
        self.deaf = False
        """Notifications do not reach the client."""
        self.open = threading.Event()
        """While it is clear nothing moves, and no connection ends."""
        self.open.set()
        self.on_commit = lambda sent: None
        """Given what a transaction sent. It may return "lose-commit", "lose-answer" or "hold-answer"."""
        self.holding, self.let_go = threading.Event(), threading.Event()
        self._sockets = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.let_go.set()
        _hang_up(self._listener)
        self.cut()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        _hang_up(*sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._port))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._sockets += [client, server]
                faults = []
                for each, pump in ((client, self._to_server), (server, self._to_client)):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(
                        target=self._pump, args=(pump, client, server, faults), daemon=True
                    ).start()

    def _pump(self, pump, client, server, faults):
        with suppress(OSError):
            pump(client, server, faults)
        self.open.wait()
        _hang_up(client, server)

    def _to_server(self, client, server, faults):
        sent = b""
        while (data := client.recv(65536)) and self.open.wait():
            sent = data if b"BEGIN;" in data else sent + data
            if data.endswith(b"COMMIT\0") and (fault := self.on_commit(sent)):
                if fault == "lose-commit":
                    return
                faults.append(fault)
            server.sendall(data)

    def _to_client(self, client, server, faults):
        with server.makefile("rb") as answers:
            while len(head := answers.read(5)) == 5:
                message = head + answers.read(int.from_bytes(head[1:]) - 4)
                self.open.wait()
                if faults:
                    if faults.pop() == "lose-answer":
                        return
                    self.holding.set()
                    self.let_go.wait()
                if not (self.deaf and head.startswith(b"A")):
                    client.sendall(message)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
