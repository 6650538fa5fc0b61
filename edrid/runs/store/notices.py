"""Tells subscribers and webhooks what a transaction did, if it commits."""

import time
from functools import partial

from edrid.encoding import encode, public
from edrid.router import Event, Router
from edrid.runs.fields import moment
from edrid.runs.store.database import Transaction, new_id


class Notices:
    def __init__(self, router: Router) -> None:
        self._router = router
        self.webhooks: dict[str, list[str]] = {}
        """The names of the webhooks that take each type of notice."""

    async def announce(self, tx: Transaction, notice_type: str, event: Event[None]) -> None:
        tx.after_commit.append(partial(self._router.publish, event))
        if webhooks := self.webhooks.get(notice_type):
            now = time.time()
            body = encode({"type": notice_type, "timestamp": moment(now), "data": public(event)})
            await tx.many(
                "INSERT INTO outbox (id, webhook, body, due_at) VALUES ($1, $2, $3, $4)",
                [(new_id(), webhook, body, now) for webhook in webhooks],
            )
            tx.signal("outbox", "")
