"""Gathers what one execution does, and writes it to the journal in order."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial

from msgspec.structs import replace
from pydantic_ai import ModelMessage, RunUsage

from edrid.runs.entries import Entry
from edrid.runs.history import History
from edrid.runs.run import Usage
from edrid.runs.services import Services
from edrid.runs.store import Progress, Row, persistently
from edrid.runs.store.rows import decode_usage


class Recorder:
    def __init__(self, services: Services, row: Row, history: History, elapsed: Callable[[], float]) -> None:
        self.row = row
        self.history = history
        self.position: int = row["entries"]
        """Of the last entry written."""
        self._elapsed = elapsed
        self._database = services.database
        self._store = services.store
        self._leases = services.leases
        self._pending = Progress(decode_usage(row["usage"]), row["elapsed"])
        self._writing: asyncio.Task[None] | None = None

    @property
    def usage(self) -> Usage:
        return self._pending.usage

    def add(self, *entries: Entry) -> None:
        self._pending.entries += entries

    def checkpoint(self, messages: Sequence[ModelMessage], usage: RunUsage) -> None:
        """Make these the conversation's messages, and this the usage that a resume starts from."""
        self._pending.messages.append(self.history.changes(messages))
        self._pending.usage = replace(self.usage, tool_calls=usage.tool_calls)
        self.spend(usage)

    def spend(self, usage: RunUsage) -> None:
        """Within a step, as when a tool runs an agent. Calls are left out: a resume counts them again."""
        cost = None if usage.cost is None else float(usage.cost)
        self._pending.usage = Usage(
            usage.requests, self.usage.tool_calls, usage.input_tokens, usage.output_tokens, cost
        )

    def save(self) -> None:
        """Start writing what has been added."""
        if self._pending.entries and (self._writing is None or self._succeeded(self._writing)):
            # The run's context leads back here, and a cycle would keep the whole run until a collection.
            self._writing = asyncio.create_task(self._write(), context=Context())
            self._writing.add_done_callback(self._succeeded)

    async def saved(self) -> None:
        """Return once everything added so far is on disk. `LostRun` if it never will be."""
        self.save()
        if self._writing is not None:
            await asyncio.shield(self._writing)

    async def secured(self) -> None:
        """`saved`, for a caller about to have an effect: the run is also still this execution's now."""
        asked = time.monotonic()
        await self.saved()
        while not self._leases.unbroken_since(asked):  # it may have been lost just after that commit
            await asyncio.sleep(0.05)
            if self._leases.unbroken_since(now := time.monotonic()):
                await persistently(partial(self._database.write, partial(self._store.confirm, row=self.row)))
                asked = now

    async def rest(self) -> Progress:
        """What is not written yet, for the execution's last write."""
        if self._writing is not None:
            await asyncio.shield(self._writing)
        return self._take()

    @staticmethod
    def _succeeded(task: asyncio.Task[None]) -> bool:
        return task.done() and not task.cancelled() and task.exception() is None

    def _take(self) -> Progress:
        progress, self._pending = self._pending, Progress(self._pending.usage, 0)
        progress.elapsed = self._elapsed()
        return progress

    async def _write(self) -> None:
        while self._pending.entries:
            job = partial(self._store.record, row=self.row, progress=self._take())
            self.position = await persistently(partial(self._database.write, job))
