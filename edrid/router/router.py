"""The router: a request goes to its one handler, a notification to every subscriber."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import structlog

from edrid.errors import Exited, NoHandler, TimedOut, UsageError
from edrid.router.components import Component, Handler
from edrid.router.deadline import Deadline
from edrid.router.event import DAEMON, Caller, Event, Response, current_event, response_type
from edrid.router.subscription import EventT, Subscription
from edrid.router.threads import call

T = TypeVar("T")
ResponseT = TypeVar("ResponseT", bound=Response)

DEFAULT_TIMEOUT = 30.0
MAILBOX_CAPACITY = 8192
_BATCH = 256
_DRAIN_SECONDS = 2

log = structlog.get_logger()


def _inherited_caller() -> Caller:
    event = current_event.get()
    if event is None:
        return DAEMON
    caller = event._caller
    return Caller(caller.name, caller.scopes, False, caller.traceparent) if caller.outside else caller


class Router:
    """Make it on the loop that it serves. `publish`, `subscribe` and `request_sync` work from threads."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.dropped: Counter[str] = Counter()
        """Notifications lost to full mailboxes, by event type."""
        self._thread = threading.get_ident()
        self._handlers: dict[type[Event[Any]], tuple[Handler, type[Response], str]] = {}
        self._subscriptions: dict[type[Event[Any]], list[Subscription[Any]]] = {}
        self._listeners: dict[Component, list[tuple[type[Event[Any]], Handler]]] = {}
        self._mailboxes: dict[Component, list[tuple[Subscription[Any], type[Event[Any]], Handler]]] = {}

    @property
    def request_types(self) -> Iterable[type[Event[Any]]]:
        return self._handlers.keys()

    async def request(
        self,
        event: Event[ResponseT],
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        caller: Caller | None = None,
    ) -> ResponseT:
        """The handler's response or exception. An expired wait cancels it and raises `TimeoutError`."""
        name = type(event).__name__
        try:
            handler, expected, owner = self._handlers[type(event)]
        except KeyError:
            if response_type(type(event)) is None:
                raise UsageError(f"{name} is a notification and has no response. Publish it.") from None
            raise NoHandler(f"Nothing handles {name}. Add its manager or worker to the config.") from None
        event._caller = caller or _inherited_caller()
        token = current_event.set(event)
        try:
            async with Deadline(timeout) as deadline:
                response: ResponseT = await handler(event)
        except TimeoutError as error:
            if deadline.expired:
                raise TimedOut(f"{owner} did not answer {name} within {timeout:g} s.") from error
            raise
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited from error
        finally:
            current_event.reset(token)
        if not isinstance(response, expected):
            raise UsageError(
                f"{owner} must answer {name} with {expected.__name__}, not {type(response).__name__}."
            )
        return response

    def request_sync(self, event: Event[ResponseT], timeout: float | None = DEFAULT_TIMEOUT) -> ResponseT:
        """`request`, for code on a thread."""
        return self.wait(self.request(event, timeout), instead="`await router.request(...)`")

    def wait(self, work: Coroutine[Any, Any, T], *, instead: str) -> T:
        """Run `work` on the loop and block this thread for its result. `instead` names the async way."""
        if threading.get_ident() == self._thread:
            work.close()
            raise UsageError(f"This call would block the daemon's loop. In async code, use {instead}.")
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def publish(self, event: Event[None]) -> None:
        """Hand a notification to every matching subscriber. It never waits."""
        if response_type(type(event)) is not None:
            raise UsageError(f"{type(event).__name__} is a request. Send it with `request` or `dispatch`.")
        if threading.get_ident() != self._thread:
            self.loop.call_soon_threadsafe(self.publish, event)
            return
        event._caller = _inherited_caller()
        self._offer(event, self._subscriptions.get(type(event), ()))

    def publish_to_clients(self, event: Event[None]) -> None:
        """For a notification whose other subscribers have had it elsewhere. Use it on the loop."""
        self._offer(event, [each for each in self._subscriptions.get(type(event), ()) if each.caller])

    def _offer(self, event: Event[None], subscriptions: Iterable[Subscription[Any]]) -> None:
        for subscription in subscriptions:
            if not subscription.offer(event):
                self.dropped[type(event).__name__] += 1

    def subscribe(
        self, event_type: type[EventT], capacity: int = MAILBOX_CAPACITY, /, **filters: Any
    ) -> Subscription[EventT]:
        """A mailbox for the notifications whose top-level fields equal `filters`."""
        if response_type(event_type) is not None:
            raise UsageError(f"{event_type.__name__} is a request. Only notifications can be subscribed to.")
        if unknown := filters.keys() - set(event_type.__struct_fields__):
            raise UsageError(f"{event_type.__name__} has no field {min(unknown)!r} to filter on.")
        subscribers = self._subscriptions.setdefault(event_type, [])
        subscription: Subscription[EventT] = Subscription(filters, capacity, subscribers.remove)
        subscribers.append(subscription)
        return subscription

    def has_subscribers(self, event_type: type[Event[None]]) -> bool:
        """Lets a publisher skip building what nobody would read."""
        return bool(self._subscriptions.get(event_type))

    def is_wanted(self, event: Event[None]) -> bool:
        """Whether any subscriber's filters pass `event`, for a publisher with costly fields still to fill."""
        return any(each.matches(event) for each in self._subscriptions.get(type(event), ()))

    async def catch_up(self, component: Component) -> None:
        """Hand `component` a batch of its waiting notifications now, so that it can answer with them in mind.

        They stay in order only if its handlers never wait.
        """
        for mailbox, event_type, handler in self._mailboxes.get(component, ()):
            await _report_lost(component, mailbox, event_type)
            for event in mailbox.take(_BATCH):
                await _handle(component, handler, event)

    def add(self, component: Component) -> None:
        """Route a component's requests to it. `running` starts it."""
        component.router = self
        owner = type(component).__name__
        listeners = self._listeners[component] = []
        for event_type, handler in component._handlers():
            if (expected := response_type(event_type)) is None:
                listeners.append((event_type, handler))
            elif event_type in self._handlers:
                _, _, first = self._handlers[event_type]
                raise UsageError(
                    f"{event_type.__name__} has two handlers, in {first} and {owner}. "
                    "A request needs exactly one: remove the other."
                )
            else:
                self._handlers[event_type] = (handler, expected, owner)

    @asynccontextmanager
    async def running(self, component: Component) -> AsyncIterator[None]:
        """Set a component up and deliver its notifications. On leaving, drain those and tear it down."""
        if component not in self._listeners:
            self.add(component)
        threads = component._threads
        async with AsyncExitStack() as stack:
            stack.callback(threads.shutdown)
            mailboxes = self._mailboxes[component] = [
                (stack.enter_context(self.subscribe(event_type)), event_type, handler)
                for event_type, handler in self._listeners[component]
            ]
            await call(component.setup, threads=threads)
            stack.push_async_callback(call, component.teardown, threads=threads)
            for mailbox, event_type, handler in mailboxes:
                delivery = asyncio.create_task(_deliver(component, mailbox, event_type, handler))
                stack.push_async_callback(_drain, mailbox, delivery)
            yield


async def _handle(component: Component, handler: Handler, event: Event[Any]) -> None:
    token = current_event.set(event)
    try:
        await handler(event)
    except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        # A handler that awaits a cancelled task gets its error, though nobody has cancelled the delivery.
        if (
            isinstance(error, asyncio.CancelledError)
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            raise
        log.exception("notification handler failed", subscriber=type(component).__name__)
    current_event.reset(token)


async def _report_lost(
    component: Component, mailbox: Subscription[Any], event_type: type[Event[Any]]
) -> None:
    if lost := mailbox.take_lost():
        try:
            await call(component.notifications_lost, event_type, lost, threads=component._threads)
        except Exception:
            log.exception("notification handler failed", subscriber=type(component).__name__)


async def _deliver(
    component: Component, mailbox: Subscription[Any], event_type: type[Event[Any]], handler: Handler
) -> None:
    slots = asyncio.Semaphore(component.concurrency)
    async with asyncio.TaskGroup() as tasks:
        while events := await mailbox.batch(_BATCH):
            await _report_lost(component, mailbox, event_type)
            for event in events:
                if component.concurrency == 1:
                    await _handle(component, handler, event)
                else:
                    await slots.acquire()
                    task = tasks.create_task(_handle(component, handler, event))
                    task.add_done_callback(lambda _: slots.release())
            # A backlog must not become one long turn of the loop. Without one, let the next batch gather:
            # handling each notification as it comes costs a wake-up and cold caches every time.
            await asyncio.sleep(0 if len(events) == _BATCH else component._gather_seconds)


async def _drain(mailbox: Subscription[Any], delivery: asyncio.Task[None]) -> None:
    mailbox.close()
    await asyncio.wait([delivery], timeout=_DRAIN_SECONDS)
    delivery.cancel()
