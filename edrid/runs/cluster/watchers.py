"""Watchers that also follow runs on other nodes, down to the text that a model is still streaming."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from edrid.runs.store.postgres import Postgres
from edrid.runs.watchers import Draft, Watch, Watchers

_GATHER_SECONDS = 0.05


class _Delta(msgspec.Struct, array_like=True):
    run_id: str
    token: str
    after: int
    offset: int
    text: str


class _Copy(Draft):
    """Of a draft on another node. It is kept only while someone here watches its run."""


class ClusterWatchers(Watchers):
    def __init__(self, database: Postgres) -> None:
        super().__init__()
        self._database = database
        self._unsent: dict[str, tuple[Draft, int]] = {}
        """Each draft that has grown, and where its new text starts."""
        self._seen: dict[str, int] = {}
        database.listeners.append(self._hear)

    @contextmanager
    def watch(self, key: str, *topics: str) -> Iterator[Watch]:
        if "draft" in topics and key not in self.drafts:
            self._database.tell_others("draft-wanted", key)
        try:
            with super().watch(key, *topics) as watch:
                yield watch
        finally:
            if key not in self._watches and isinstance(self.drafts.get(key), _Copy):
                del self.drafts[key]

    def write(self, run_id: str, draft: Draft, delta: str) -> None:
        self._send_soon(run_id, draft, draft.length)
        super().write(run_id, draft, delta)

    async def check(self) -> None:
        """A node can die between a commit and its signal. One query finds what has changed unannounced."""
        if keys := list(self._watches):
            rows = await self._database.all("SELECT id, entries FROM runs WHERE id = ANY($1)", keys)
            before, self._seen = self._seen, {row["id"]: row["entries"] for row in rows}
            for key in keys:
                if key not in self._seen or self._seen[key] != before.get(key):
                    self.wake("status", key)

    def _send_soon(self, run_id: str, draft: Draft, offset: int) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
        unsent, start = self._unsent.get(run_id, (draft, offset))
        self._unsent[run_id] = draft, min(start, offset) if unsent is draft else offset

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, {}
        for run_id, (draft, offset) in unsent.items():
            delta = _Delta(run_id, draft.token, draft.after, offset, draft.read(offset))
            self._database.tell_others("delta", msgspec.json.encode(delta).decode())

    def _hear(self, topic: str, key: str) -> None:
        if topic == "missed":
            self.wake_all()
        elif topic == "delta":
            self._copy(msgspec.json.decode(key, type=_Delta))
        elif topic == "draft-wanted" and type(draft := self.drafts.get(key)) is Draft:
            self._send_soon(key, draft, 0)

    def _copy(self, delta: _Delta) -> None:
        if delta.run_id not in self._watches:
            return
        draft = self.drafts.get(delta.run_id)
        if draft is not None and draft.after > delta.after:  # from a node that has lost the run
            return
        if draft is None or draft.token != delta.token:
            draft = self.drafts[delta.run_id] = _Copy(delta.after)
            draft.token = delta.token
        if delta.offset > draft.length:
            self._database.tell_others("draft-wanted", delta.run_id)
        else:
            super().write(delta.run_id, draft, delta.text[draft.length - delta.offset :])
