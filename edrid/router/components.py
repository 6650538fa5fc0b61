"""Managers and workers: the code that events are routed to."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_type_hints

import structlog

from edrid.errors import Overloaded, UsageError
from edrid.router.event import Event, type_argument
from edrid.router.threads import THREADS, Threads, call

if TYPE_CHECKING:
    from edrid.router.router import Router

EventT = TypeVar("EventT", bound=Event[Any])
Handler = Callable[[Any], Awaitable[Any]]

log = structlog.get_logger()


class Component(ABC):
    """What managers and workers share. Every hook may be `def` or `async def`."""

    router: "Router"
    """Set before `setup()`."""
    concurrency = 1
    _threads = THREADS
    _gather_seconds = 0.02
    """After a batch of notifications, how long the next may gather."""

    def setup(self) -> Awaitable[None] | None:
        """Runs once, before the first event."""
        return None

    def teardown(self) -> Awaitable[None] | None:
        """Runs once, after the last event."""
        return None

    def notifications_lost(self, event_type: type[Event[Any]], count: int) -> Awaitable[None] | None:
        """Runs when this component's mailbox was full and notifications were dropped."""
        log.warning(
            "notifications lost", subscriber=type(self).__name__, type=event_type.__name__, count=count
        )
        return None

    @abstractmethod
    def _handlers(self) -> Iterator[tuple[type[Event[Any]], Handler]]: ...


def _is_event(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Event)


class Manager(Component):
    """Each `solve_req_*` method handles the event type that it annotates.

    `async def` handlers run on the loop. `def` handlers and hooks run one at a time, on one thread.
    """

    @cached_property
    def _threads(self) -> Threads:  # type: ignore[override]
        return Threads(type(self).__name__, serial=True)

    def _handlers(self) -> Iterator[tuple[type[Event[Any]], Handler]]:
        for name in dir(type(self)):
            if not name.startswith("solve_req_"):
                continue
            method = getattr(self, name)
            hints = get_type_hints(method)
            annotations: list[Any] = [hints.get(name) for name in inspect.signature(method).parameters]
            if len(annotations) != 1 or not _is_event(annotations[0]):
                raise UsageError(
                    f"{type(self).__name__}.{name} must take one event and annotate its type, "
                    f"as in `def {name}(self, event: FindOrder)`."
                )
            on_loop = inspect.iscoroutinefunction(method)
            yield annotations[0], method if on_loop else partial(call, method, threads=self._threads)


_inside: ContextVar[tuple["Worker[Any]", ...]] = ContextVar("edrid.workers", default=())


class Worker(Component, Generic[EventT]):
    """One object that handles many events of one type at once, so keep per-event state off `self`."""

    concurrency = 256
    """Events handled at once. More wait, up to `max_waiting`."""
    max_waiting = 10_000
    _admitted = 0

    @abstractmethod
    def do(self, event: EventT) -> Any:
        """Handle one event and return its response: on a thread if `def`, on the loop if `async def`."""

    def _handlers(self) -> Iterator[tuple[type[Event[Any]], Handler]]:
        name = type(self).__name__
        event_type = type_argument(type(self), Worker)
        if not _is_event(event_type):
            raise UsageError(f"{name} does not name its event. Give its base class one: `...Worker[Ask]`.")
        signature = inspect.signature(self.do)
        try:
            signature.bind(None)
        except TypeError:
            problem = "must take only the event" if signature.parameters else "takes no event"
            raise UsageError(
                f"{name}.do {problem}. One worker serves many events at once, so write "
                f"`def do(self, event: {event_type.__name__})` and return the response."
            ) from None
        self._slots = asyncio.Semaphore(self.concurrency)
        yield event_type, self._handle

    async def _handle(self, event: EventT) -> Any:
        if self in _inside.get():  # nested work shares its caller's slot, or a full worker would deadlock
            return await call(self.do, event)
        if self._admitted >= self.concurrency + self.max_waiting:
            raise Overloaded(f"{type(self).__name__} has too many events waiting. Try again shortly.")
        self._admitted += 1
        token = _inside.set((*_inside.get(), self))
        try:
            async with self._slots:
                return await call(self.do, event)
        finally:
            _inside.reset(token)
            self._admitted -= 1
