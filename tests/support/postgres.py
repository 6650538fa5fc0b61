"""A throw-away PostgreSQL on a loopback port."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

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
