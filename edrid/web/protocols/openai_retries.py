"""OpenAI's clients retry with no idempotency key. These keys lead a retry to its run, even after a crash."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from edrid.errors import Overloaded, Unavailable
from edrid.router import Caller
from edrid.runs.store import Row, Transaction
from edrid.runs.store.rows import LATEST_WITH_KEY_BETWEEN

RETRY_SECONDS = 15 * 60
"""How long after a run's end a retry still joins it. The official client waits ten minutes for an answer."""

_MOST_REFUSALS = 16384


class Retries:
    def __init__(self) -> None:
        self._refused_at: OrderedDict[tuple[str, str], float] = OrderedDict()
        """By key and body: when a first attempt was turned away. A run that had ended is not its retry's."""

    @contextmanager
    def attempt(self, body: dict[str, Any], caller: Caller, *, is_retry: bool) -> Iterator[dict[str, Any]]:
        """Start the run inside the block, with these fields."""
        digest = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
        request = caller.name, digest

        async def find_earlier(tx: Transaction) -> Row | None:
            await tx.lock(digest)  # or a retry would miss a run that is still being accepted
            return await self._joinable(tx, *request) if is_retry else None

        try:
            yield {"idempotency_key": f"{digest}{time.time_ns():020}", "prelude": find_earlier}
        except (Overloaded, Unavailable):
            if not is_retry:
                self._refused_at[request] = time.time()
                self._refused_at.move_to_end(request)
                if len(self._refused_at) > _MOST_REFUSALS:
                    self._refused_at.popitem(last=False)
            raise

    async def _joinable(self, tx: Transaction, owner: str, digest: str) -> Row | None:
        row = await tx.one(LATEST_WITH_KEY_BETWEEN, digest + "0" * 20, digest + "9" * 20, owner)
        since = max(time.time() - RETRY_SECONDS, self._refused_at.get((owner, digest), 0))
        return row if row and (row["finished_at"] is None or row["finished_at"] > since) else None
