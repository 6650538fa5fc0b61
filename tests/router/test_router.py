import asyncio
import sys
import threading
from typing import Generic, TypeVar
from uuid import UUID

import pytest

from edrid.errors import Exited, NoHandler, Overloaded, UsageError
from edrid.router import (
    DAEMON,
    Caller,
    Deadline,
    Event,
    Manager,
    Response,
    Router,
    Worker,
    api,
    api_route,
    call,
    clocks_stopped,
    response_type,
)
from edrid.router.router import MAILBOX_CAPACITY


class Pong(Response):
    value: object


class Ping(Event[Pong]):
    value: object = None


class Other(Event[Pong]):
    value: object = None


class Note(Event[None]):
    topic: str = ""
    number: int = 0


def manager(handler):
    """A manager that answers Ping with `handler(event)`, on the loop or not as `handler` is."""

    class OnLoop(Manager):
        async def solve_req_ping(self, event: Ping):
            return Pong(await handler(event))

    class OnThread(Manager):
        def solve_req_ping(self, event: Ping):
            return Pong(handler(event))

    return OnLoop() if asyncio.iscoroutinefunction(handler) else OnThread()


def both(function):
    async def on_loop(event):
        return function(event)

    return pytest.mark.parametrize("handler", [function, on_loop], ids=["def", "async def"])


@pytest.fixture
async def router():
    return Router()


@both(lambda event: event)
async def test_a_request_reaches_its_handler_by_reference(router, handler):
    event = Ping()
    async with router.running(manager(handler)):
        assert (await router.request(event)).value is event
    assert isinstance(event._id, UUID)
    assert event._id != Ping()._id


def raise_it(event):
    raise event.value


@both(raise_it)
async def test_a_handlers_exception_reaches_the_requester(router, handler):
    async with router.running(manager(handler)):
        for error in (KeyError("mine"), TimeoutError("mine")):
            with pytest.raises(type(error)) as raised:
                await router.request(Ping(error))
            assert raised.value.args == ("mine",)
        for error in (SystemExit(1), KeyboardInterrupt()):
            with pytest.raises(Exited):
                await router.request(Ping(error))
        with pytest.raises(RuntimeError):
            await router.request(Ping(StopIteration()))


async def test_a_request_has_exactly_one_handler(router):
    with pytest.raises(NoHandler, match="Nothing handles Ping"):
        await router.request(Ping())
    router.add(manager(str))
    with pytest.raises(UsageError, match="Ping has two handlers"):
        router.add(manager(str))


async def test_an_expired_wait_raises_and_a_queued_handler_then_never_runs(router):
    gate, ran = threading.Event(), []

    def handler(event):
        ran.append(event.value)
        gate.wait()

    async with router.running(manager(handler)):
        first = asyncio.create_task(router.request(Ping(1)))
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError, match="did not answer Ping"):
            await router.request(Ping(2), timeout=0.05)
        await asyncio.sleep(0)
        gate.set()
        await first
        await router.request(Ping(3))
    assert ran == [1, 3]


async def test_a_managers_def_handlers_and_hooks_take_turns_on_one_thread(router):
    class Counter(Manager):
        threads, count = set(), 0

        def setup(self):
            self.threads.add(threading.get_ident())

        teardown = setup

        def solve_req_ping(self, event: Ping):
            self.setup()
            count = self.count
            threading.Event().wait(0.001)
            self.count = count + 1
            return Pong(self.count)

    async with router.running(Counter()):
        answers = await asyncio.gather(*(router.request(Ping()) for _ in range(20)))
    assert [answer.value for answer in answers] == list(range(1, 21))
    assert len(Counter.threads - {threading.get_ident()}) == len(Counter.threads) == 1


async def test_a_worker_handles_events_at_once_up_to_its_concurrency(router):
    barrier, inside = threading.Barrier(3), []

    class Three(Worker[Ping]):
        concurrency, max_waiting = 3, 3

        def do(self, event):
            inside.append(event)
            barrier.wait(30)
            most = len(inside)
            barrier.wait(30)
            inside.remove(event)
            return Pong(most)

    async with router.running(Three()):
        *answers, refused = await asyncio.gather(
            *(router.request(Ping(n)) for n in range(7)), return_exceptions=True
        )
    assert [answer.value for answer in answers] == [3] * 6
    assert isinstance(refused, Overloaded)


async def test_a_full_worker_can_still_send_itself_events(router):
    class Countdown(Worker[Ping]):
        concurrency = 1

        def do(self, event):
            return self.router.request_sync(Ping(event.value - 1)) if event.value else Pong("done")

    async with router.running(Countdown()):
        assert (await router.request(Ping(60))).value == "done"


async def test_the_caller_is_inherited_and_cannot_be_chosen_by_the_event(router):
    class Relay(Manager):
        def solve_req_other(self, event: Other):
            return Pong((event._caller, self.router.request_sync(Ping(_caller=DAEMON)).value))

    client = Caller("shop", frozenset({"run"}), outside=True)
    async with router.running(Relay()), router.running(manager(lambda event: event._caller)):
        assert (await router.request(Other(), caller=client)).value == (client, Caller("shop", client.scopes))
        assert (await router.request(Ping())).value == DAEMON


async def test_subscribers_get_the_notifications_that_match_in_order(router):
    with router.subscribe(Note) as everything, router.subscribe(Note, topic="a", number=2) as some:
        notes = [Note("a", 1), Note("b", 2), Note("a", 2)]
        router.publish(notes[0])
        await call(lambda: [router.publish(note) for note in notes[1:]])
    router.publish(Note("a", 2))
    assert [note async for note in everything] == notes
    assert [note async for note in some] == notes[2:]
    assert not router.has_subscribers(Note)


async def test_a_full_mailbox_drops_counts_and_spares_the_others(router):
    with router.subscribe(Note, 2) as small, router.subscribe(Note) as large:
        for number in range(5):
            router.publish(Note(number=number))
    assert ([note.number for note in small.take()], small.take_lost(), small.take_lost()) == ([0, 1], 3, 0)
    assert (len(large.take()), router.dropped) == (5, {"Note": 3})


async def test_a_manager_is_told_what_it_lost_and_outlives_its_own_failures(router):
    class Listener(Manager):
        heard, lost = 0, 0

        async def solve_req_note(self, event: Note):
            self.heard += 1
            if event.number < 2:
                sys.exit() if event.number else 1 / 0

        async def notifications_lost(self, event_type, count):
            self.lost += count

    async with router.running(listener := Listener()):
        for number in range(9000):
            router.publish(Note(number=number))
    assert (listener.heard, listener.lost) == (8192, 808)


async def test_stopped_clocks_stop_every_enclosing_deadline():
    with pytest.raises(TimeoutError):
        async with Deadline(0.5) as outer, Deadline(60):
            with clocks_stopped():
                left = outer.left
                await asyncio.sleep(0.6)
                assert (outer.left, outer.expired) == (left, False)
            await asyncio.sleep(30)
    assert outer.expired


async def test_mistakes_in_handlers_name_their_fix(router):
    class Edri(Worker[Ping]):
        def do(self): ...

    class Unannotated(Manager):
        def solve_req_ping(self, event): ...

    class Silent(Manager):
        def solve_req_other(self, event: Other): ...

    with pytest.raises(UsageError, match=r"def do\(self, event: Ping\)"):
        router.add(Edri())
    with pytest.raises(UsageError, match="annotate its type"):
        router.add(Unannotated())
    router.add(Silent())
    with pytest.raises(UsageError, match="must answer Other with Pong, not NoneType"):
        await router.request(Other())
    with pytest.raises(UsageError, match=r"await router\.request"):
        router.request_sync(Other())
    with pytest.raises(UsageError, match="is a request"):
        router.publish(Ping())
    with pytest.raises(UsageError, match="is a notification"):
        await router.request(Note())
    with pytest.raises(UsageError, match="no field 'subject'"):
        router.subscribe(Note, subject="a")


def test_an_event_names_its_response_through_generic_bases():
    T = TypeVar("T")

    class Base(Event[T], Generic[T]): ...

    class Derived(Base[Pong]): ...

    class Further(Derived): ...

    assert (response_type(Further), response_type(Note)) == (Pong, None)
    with pytest.raises(UsageError, match="does not name its response"):
        response_type(Base)


def test_api_has_its_defaults_and_refuses_mistakes():
    @api("/orders/{order}/notes")
    class AddNote(Event[Pong]):
        order: str

    route = api_route(AddNote)
    assert (route.method, route.scope, route.resource) == ("POST", "run", "orders-notes")
    for mistake in (
        api("orders"),
        api("/{missing}"),
        api("/{_caller}"),
        api("/a", scope="all"),
        api("/a", method="X"),
    ):
        with pytest.raises(UsageError):
            mistake(AddNote)


async def test_a_subscriber_outlives_a_stray_cancellation_in_its_handler():
    heard = asyncio.Queue()

    class Listener(Manager):
        async def solve_req_note(self, event: Note):
            heard.put_nowait(event.number)
            raise asyncio.CancelledError

    router = Router()
    async with router.running(Listener()), asyncio.timeout(60):
        for number in range(2):
            router.publish(Note(number=number))
            assert await heard.get() == number


async def test_a_failing_report_of_lost_notifications_loses_no_more():
    heard, reports = [], []

    class Listener(Manager):
        async def solve_req_note(self, event: Note):
            heard.append(event.number)

        async def notifications_lost(self, event_type, count):
            reports.append(count)
            raise ValueError

    router = Router()
    async with router.running(Listener()), asyncio.timeout(60):
        for number in range(MAILBOX_CAPACITY + 3):
            router.publish(Note(number=number))
        while MAILBOX_CAPACITY - 1 not in heard[-1:]:
            await asyncio.sleep(0)
    assert (heard, reports) == (list(range(MAILBOX_CAPACITY)), [3])


async def test_a_notification_is_wanted_only_if_it_passes_some_filter():
    router = Router()
    with router.subscribe(Note, topic="a"):
        assert [router.is_wanted(Note(topic)) for topic in "ab"] == [True, False]
    assert not router.is_wanted(Note("a"))


async def test_a_worker_whose_do_needs_more_than_the_event_is_refused():
    class Needy(Worker[Ping]):
        def do(self, event, other): ...

    with pytest.raises(UsageError, match="must take only the event"):
        Router().add(Needy())
