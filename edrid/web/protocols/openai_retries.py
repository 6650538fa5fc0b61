"""OpenAI's clients retry with no idempotency key. These keys lead a retry to its run, even after a crash."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from edrid.errors import Overloaded, Unavailable
from edrid.router import Caller
from edrid.runs import Runs

RETRY_SECONDS = 15 * 60
"""How long after a run's end a retry still joins it. The official client waits ten minutes for an answer."""

_MOST_REFUSALS = 16384


class Retries:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._refused_at: OrderedDict[tuple[str, str], float] = OrderedDict()
        """By key and body: when a first attempt was turned away. A run that had ended is not its retry's."""

    @asynccontextmanager
    async def key_for(self, body: dict[str, Any], caller: Caller, *, is_retry: bool) -> AsyncIterator[str]:
        """Start the run inside the block."""
        digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
        earlier = await self._earlier(caller.name, digest) if is_retry else None
        try:
            yield earlier or f"{digest}{time.time_ns():020}"
        except (Overloaded, Unavailable):
            if not is_retry:
                self._refused_at[caller.name, digest] = time.time()
                self._refused_at.move_to_end((caller.name, digest))
                if len(self._refused_at) > _MOST_REFUSALS:
                    self._refused_at.popitem(last=False)
            raise

    async def _earlier(self, owner: str, digest: str) -> str | None:
        bounds = f"{digest}{0:020}", f"{digest}{'9' * 20}"
        row = await self._runs.latest_with_key_between(*bounds, owner)
        since = max(time.time() - RETRY_SECONDS, self._refused_at.get((owner, digest), 0))
        if row and (row["finished_at"] is None or row["finished_at"] > since):
            return str(row["idempotency_key"])
        return None
