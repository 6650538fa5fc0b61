"""Shows what happens on each node of a cluster to the inspectors and WebSocket clients of all the others.

Nothing else gets another node's notifications, so a manager, an audit file or a trace sees each only once.
"""

import asyncio
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import msgspec

from edrid.audit import AgentAction, AgentAuditMode
from edrid.encoding import encode
from edrid.inspector import AgentInspectorManager
from edrid.router import Event, Manager, Subscription
from edrid.runs import ApprovalClosed, ApprovalRequested, RunFinished

if TYPE_CHECKING:
    from edrid.runs.store.postgres import Postgres

_RELAYED = (AgentAction, RunFinished, ApprovalRequested, ApprovalClosed)
_DECODERS = {each.__name__.encode(): msgspec.json.Decoder(each) for each in _RELAYED}
_PAUSE_SECONDS = 0.1
_MAILBOX = 8192


class Relay(Manager):
    def __init__(
        self, database: "Postgres", mode: AgentAuditMode, inspector: AgentInspectorManager | None
    ) -> None:
        self._mode = mode
        self._inspector = inspector
        self._channel = database.channel("edrid_activity", _PAUSE_SECONDS, self._hear)
        self._heard: Subscription[Event[None]] = Subscription({}, _MAILBOX, lambda _: None)
        self._stack = AsyncExitStack()

    async def setup(self) -> None:
        await self._stack.enter_async_context(self._channel)
        self._stack.callback(asyncio.create_task(self._show()).cancel)

    async def teardown(self) -> None:
        await self._stack.aclose()

    async def solve_req_action(self, event: AgentAction) -> None:
        self._send(event)

    async def solve_req_finished(self, event: RunFinished) -> None:
        self._send(event)

    async def solve_req_requested(self, event: ApprovalRequested) -> None:
        self._send(event)

    async def solve_req_closed(self, event: ApprovalClosed) -> None:
        self._send(event)

    def _send(self, event: Event[None]) -> None:
        name = type(event).__name__
        if not self._channel.send(b"%s %s" % (name.encode(), encode(event))):
            self.router.dropped[name] += 1

    def _hear(self, message: bytes) -> None:
        name, _, body = message.partition(b" ")
        event: Any = _DECODERS[name].decode(body)
        # This node's audit mode is the ceiling here, whatever the sender's is.
        if isinstance(event, AgentAction) and self._mode is not AgentAuditMode.CONTENT:
            if self._mode is AgentAuditMode.OFF:
                return
            event.request = event.response_data = None
            (event.error or {}).pop("message", None)
        if not self._heard.offer(event):
            self.router.dropped[type(event).__name__] += 1

    async def _show(self) -> None:
        while events := await self._heard.batch():
            if self._inspector and (lost := self._heard.take_lost()):
                await self._inspector.notifications_lost(AgentAction, lost)
            for event in events:
                self.router.publish_to_clients(event)
                if self._inspector and isinstance(event, AgentAction):
                    await self._inspector.solve_req_observe(event)
            await asyncio.sleep(0)
