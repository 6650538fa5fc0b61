"""`Action`: something that an agent is doing, from its start to its terminal."""

from asyncio import CancelledError
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar, Token
from datetime import UTC, datetime
from random import Random
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from msgspec import convert

from edrid.audit.action import AgentActionOutcome
from edrid.audit.projection import is_subclass
from edrid.router import Deadline

if TYPE_CHECKING:
    from edrid.audit.emitter import RunEmitter

_random_bits = Random().getrandbits
_UUID_FREE_BITS = 0xFFFFFFFF_FFFF_0FFF_3FFF_FFFFFFFFFFFF
_UUID_VERSION_4 = 0x00000000_0000_4000_8000_000000000000


def new_id() -> UUID:
    """A `uuid4` for an id that need not be secret, at a quarter of the cost."""
    return convert((_random_bits(128) & _UUID_FREE_BITS | _UUID_VERSION_4).to_bytes(16), UUID)


def _clock(at: datetime | None) -> float:
    return perf_counter() if at is None else perf_counter() - (datetime.now(UTC) - at).total_seconds()


class Deferred(Exception):
    """Raised through a run to pause it. Every action that it passes through ends as `deferred`."""


def outcome_of(error: BaseException) -> AgentActionOutcome:
    """What it means for an action that `error` was raised through it."""
    cls = type(error)
    if is_subclass(Deferred, cls):
        return AgentActionOutcome.DEFERRED
    if is_subclass(CancelledError, cls) or cls is GeneratorExit:
        return AgentActionOutcome.TIMEOUT if Deadline.passed() else AgentActionOutcome.CANCELLED
    return AgentActionOutcome.TIMEOUT if is_subclass(TimeoutError, cls) else AgentActionOutcome.ERROR


class Action:
    """Something that an agent is doing. A `with` block publishes its start and exactly one terminal:

        with parent.child("mcp", "tools.call", name=tool, request=arguments) as action:
            action.response = result = await call()

    Inside the block it is `current_action`. An exception decides the outcome and passes on unchanged.
    Where a block does not fit, or to choose the outcome, call `start` and `finish`.

    `request` and `response` take live values, and are captured only if the policy has the switch for this
    namespace on. `name` and `metadata` are published in every mode, so they must never hold content.
    """

    def __init__(
        self,
        run: "RunEmitter",
        parent: "Action | None",
        namespace: str,
        operation: str,
        name: str | None,
        request: Any,
        metadata: Mapping[str, Any] | None,
    ) -> None:
        self._run = run
        self.parent = parent
        self.action_id = new_id()
        self.root_action_id: UUID = parent.root_action_id if parent else self.action_id
        self.model: str | None = parent.model if parent else run.emitter.identity.model
        self.provider: str | None = parent.provider if parent else run.emitter.identity.provider
        self.namespace = namespace
        self.operation = operation
        self.name = name
        self.request = request
        self.metadata = dict(metadata) if metadata else {}
        self.attempt = 0
        self.response: Any = None
        self.usage: Any = None
        self._started: float | None = None
        self._open_children = 0
        self._last_word: Callable[[], None] | None = None
        self._token: Token[Action | None] | None = None
        self.policy = run.emitter.policy
        """The policy in force, with the mode applied."""

    @property
    def is_open(self) -> bool:
        return self._started is not None

    def child(
        self,
        namespace: str,
        operation: str,
        *,
        name: str | None = None,
        request: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Action":
        """An action under this one, not yet started."""
        return Action(self._run, self, namespace, operation, name, request, metadata)

    def start(self, *, at: datetime | None = None) -> None:
        """Begin the next attempt. `at` is for one that came to light only afterwards."""
        self.attempt += 1
        self._run.publish(self, at)
        self._started = _clock(at)
        if self.parent is not None:
            self.parent._open_children += 1

    def finish(
        self,
        error: BaseException | None = None,
        outcome: AgentActionOutcome | None = None,
        *,
        at: datetime | None = None,
    ) -> None:
        """End the open attempt, if there is one. `outcome` defaults to what `error` means."""
        started, self._started = self._started, None
        if started is None:
            return
        if outcome is None:
            outcome = AgentActionOutcome.SUCCESS if error is None else self._run.classify(error)
        parent = self.parent
        if parent is None and error is not None and self._open_children:
            # A cancellation reaches the root first, but the run lasts until its work has stopped.
            self._last_word = lambda: self._run.publish(self, None, perf_counter() - started, outcome, error)
            return
        self._run.publish(self, at, max(_clock(at) - started, 0.0), outcome, error)
        if parent is not None:
            parent._open_children -= 1
            if not parent._open_children and (last_word := parent._last_word):
                parent._last_word = None
                last_word()

    def __enter__(self) -> Self:
        self.start()
        self._token = current_action.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)
        # A task that was started in the block keeps this action alive, but need not keep its content.
        self.request = self.response = None
        # The token leads back here, and a cycle would keep the whole run until a collection.
        token, self._token = self._token, None
        assert token is not None
        with suppress(ValueError):  # the garbage collector closes an abandoned coroutine in another context
            current_action.reset(token)


current_action: ContextVar[Action | None] = ContextVar("edrid.action", default=None)
"""The innermost open action. It follows the work into tasks and threads."""


def record(
    namespace: str, operation: str, *, name: str | None = None, metadata: Mapping[str, Any] | None = None
) -> None:
    """Publish something that has just happened, as a successful child of the current action, if any."""
    if (parent := current_action.get()) is not None:
        action = parent.child(namespace, operation, name=name, metadata=metadata)
        action.start()
        action.finish()


def annotate(**metadata: Any) -> None:
    """Add ids, names or flags to the terminal of the current action, if any."""
    if (action := current_action.get()) is not None:
        action.metadata.update(metadata)


def next_attempt(error: BaseException) -> None:
    """End the current action's attempt with `error`, and start its next one."""
    if (action := current_action.get()) is not None and action.is_open:
        action.finish(error)
        action.start()
