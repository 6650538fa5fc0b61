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
_RETRY_MARK = "r"


class Attempt:
    """One request. Its `key` is its body's digest, when it arrived, and a mark if it is a retry."""

    def __init__(self, owner: str, digest: str, *, is_retry: bool, refused_at: float = 0) -> None:
        self.key = f"{digest}{time.time_ns():020}{_RETRY_MARK if is_retry else ''}"
        self._owner = owner
        self._digest = digest
        self._is_retry = is_retry
        self._refused_at = refused_at

    async def find_run(self, tx: Transaction) -> Row | None:
        """The run that another attempt has started, on any node. A retry may overtake its first attempt."""
        await tx.lock(self._digest)
        low, pattern = (self._digest + "0" * 20, "%") if self._is_retry else (self.key, f"%{_RETRY_MARK}")
        row = await tx.one(LATEST_WITH_KEY_BETWEEN, low, self._digest + "9" * 20, pattern, self._owner)
        since = max(time.time() - RETRY_SECONDS, self._refused_at)
        return row if row and (row["finished_at"] is None or row["finished_at"] > since) else None


class Retries:
    def __init__(self) -> None:
        self._refused_at: OrderedDict[tuple[str, str], float] = OrderedDict()
        """By key and body: when a first attempt was turned away. A run that had ended is not its retry's."""

    @contextmanager
    def attempt(self, body: dict[str, Any], caller: Caller, *, is_retry: bool) -> Iterator[Attempt]:
        """Start the run inside the block."""
        request = caller.name, hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()
        try:
            yield Attempt(*request, is_retry=is_retry, refused_at=self._refused_at.get(request, 0))
        except (Overloaded, Unavailable):
            if not is_retry:
                self._refused_at[request] = time.time()
                self._refused_at.move_to_end(request)
                if len(self._refused_at) > _MOST_REFUSALS:
                    self._refused_at.popitem(last=False)
            raise
