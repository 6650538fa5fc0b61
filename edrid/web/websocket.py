"""`/ws`: every `@api` request, and subscriptions to `@api` notifications."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from edrid.config import suggest
from edrid.encoding import convert, encode, public
from edrid.errors import Conflict, EdridError, Forbidden, Invalid, NotFound, Overloaded
from edrid.router import Caller, Event, Subscription, api_notification, api_route
from edrid.web.auth import is_own_origin, require
from edrid.web.decoding import build_event, parse_object
from edrid.web.gateway import Gateway
from edrid.web.replies import error_fields, error_reply, presentable

MOST_OPEN = 128
"""Requests and subscriptions at once, on one connection."""
_MAILBOX = 2048


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    id: int | str
    request: str | None = None
    fields: dict[str, Any] = {}
    subscribe: str | None = None
    where: dict[str, Any] = {}
    unsubscribe: bool = False


class Sockets:
    def __init__(self, gateway: Gateway, requests: Mapping[str, type[Event[Any]]]) -> None:
        self.gateway = gateway
        self.requests = requests
        """By resource."""
        self._encoded: dict[Any, bytes] = {}

    async def serve(self, socket: WebSocket) -> None:
        try:
            if "origin" in socket.headers and not is_own_origin(socket):
                raise Forbidden(
                    "A page may open this socket only from the daemon's origin.", kind="foreign-origin"
                )
            caller = self.gateway.gatekeeper.identify(socket)
        except EdridError as error:
            await socket.send_denial_response(error_reply(error))
            return
        await socket.accept()
        await _Connection(self, socket, caller).serve()

    def encoded(self, event: Event[None]) -> bytes:
        """Once for all its subscribers."""
        if (found := self._encoded.get(event._id)) is None:
            if not self._encoded:
                self.gateway.router.loop.call_later(0.05, self._encoded.clear)
            found = self._encoded[event._id] = encode(public(event))
        return found


class _Connection:
    def __init__(self, sockets: Sockets, socket: WebSocket, caller: Caller) -> None:
        self._sockets = sockets
        self._socket = socket
        self._caller = caller
        self._tasks: set[asyncio.Task[None]] = set()
        self._subscriptions: dict[int | str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                message_id = None
                try:
                    fields = parse_object(frame.get("bytes") or (frame.get("text") or "").encode())
                    message_id = fields.get("id")
                    await self._take(convert(fields, _Message))
                except Exception as error:
                    await self._refuse(message_id, error)
        finally:
            for task in self._tasks:
                task.cancel()

    async def _take(self, message: _Message) -> None:
        if (message.request is not None) + (message.subscribe is not None) + message.unsubscribe != 1:
            raise Invalid("A message has an `id` and one of `request`, `subscribe` and `unsubscribe`.")
        if message.unsubscribe:
            if task := self._subscriptions.pop(message.id, None):
                task.cancel()
        elif len(self._tasks) >= MOST_OPEN:
            raise Overloaded(f"This connection has {MOST_OPEN} requests and subscriptions open.")
        elif message.request is not None:
            self._spawn(self._answer(message.id, self._event(message.request, message.fields)))
            await asyncio.sleep(0)  # most answers are ready at once, and then do not count as open
        elif message.subscribe is not None:
            if message.id in self._subscriptions:
                raise Conflict("This id already names a subscription. Unsubscribe, or use another.")
            subscription = self._subscribe(message.subscribe, message.where)
            task = self._subscriptions[message.id] = self._spawn(self._forward(message.id, subscription))
            task.add_done_callback(lambda _: subscription.close())
            await asyncio.sleep(0)  # so that `subscribed` precedes the answer to any later message

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _allowed(self, event_type: type[Event[Any]]) -> type[Event[Any]]:
        route = api_route(event_type)
        assert route is not None
        require(self._caller, route.scope)
        return event_type

    def _event(self, resource: str, fields: dict[str, Any]) -> Event[Any]:
        requests = self._sockets.requests
        if resource not in requests:
            hint = "Subscribe to it." if api_notification(resource) else suggest(resource[:64], requests)
            raise NotFound(f"There is no such request. {hint}", kind="unknown-resource")
        return build_event(self._allowed(requests[resource]), fields)

    def _subscribe(self, resource: str, where: dict[str, Any]) -> Subscription[Any]:
        if (event_type := api_notification(resource)) is None:
            hint = " Send it as a request." if resource in self._sockets.requests else ""
            raise NotFound(f"There is no such notification.{hint}", kind="unknown-resource")
        fields = {
            f.encode_name: f for f in msgspec.structs.fields(self._allowed(event_type)) if f.name[0] != "_"
        }
        filters = {}
        for name, value in where.items():
            if name not in fields:
                raise Invalid(
                    f"There is no field {name[:64]!r}. {suggest(name[:64], fields)}", kind="unknown-field"
                )
            try:
                filters[fields[name].name] = convert(value, fields[name].type)
            except msgspec.ValidationError as error:
                raise Invalid(f"{error} - at `where.{name}`.") from None
        subscription = self._sockets.gateway.router.subscribe(event_type, _MAILBOX, **filters)
        subscription.caller = self._caller
        return subscription

    async def _answer(self, message_id: int | str, event: Event[Any]) -> None:
        try:
            response = await self._sockets.gateway.request(event, self._caller)
            refusal = response._refusal()
            await self._send(
                {"id": message_id, "response": response, **(error_fields(refusal) if refusal else {})}
            )
        except Exception as error:
            await self._refuse(message_id, error)

    async def _forward(self, message_id: int | str, subscription: Subscription[Any]) -> None:
        try:
            await self._send({"id": message_id, "subscribed": True})
            while events := await subscription.batch(32):
                for event in events:
                    await self._send({"id": message_id, "event": msgspec.Raw(self._sockets.encoded(event))})
                if lost := subscription.take_lost():
                    await self._send({"id": message_id, "lost": lost})
                await asyncio.sleep(0)
        except Exception as error:
            self._subscriptions.pop(message_id, None)
            await self._refuse(message_id, error)

    async def _refuse(self, message_id: Any, error: Exception) -> None:
        shown = Invalid(f"{error}.") if isinstance(error, msgspec.ValidationError) else presentable(error)
        await self._send({"id": message_id, **error_fields(shown)})

    async def _send(self, message: dict[str, Any]) -> None:
        """It waits while the client does not read, and then mailboxes fill and drop."""
        text = encode(message).decode()
        with suppress(WebSocketDisconnect, RuntimeError):  # the client left, which `serve` will see
            await self._socket.send_text(text)
