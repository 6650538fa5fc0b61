"""What a run's tools get from the daemon: a way to send events, and shared resources."""

from abc import abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from edrid.agents.lifecycle import observe_dispatch
from edrid.router import DEFAULT_TIMEOUT, Event, Response, Router, call

ResourcesT = TypeVar("ResourcesT", default=Any)


class ToolResponse(Response):
    """A response that says which value a dispatching tool receives."""

    @property
    @abstractmethod
    def tool_result(self) -> Any:
        """What `dispatch` returns. It is not a field, so clients never see it."""


class DispatchFn(Protocol):
    def __call__(self, event: Event[Any], *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """Send a request and wait for its response, or for its `tool_result` if it has one."""


class Dispatcher:
    """The `DispatchFn` of a router."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def __call__(self, event: Event[Any], *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        return self._router.wait(self.send(event, timeout=timeout), instead="`await deps.adispatch(...)`")

    async def send(self, event: Event[Any], *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        response = await observe_dispatch(event, partial(self._router.request, event, timeout))
        return response.tool_result if isinstance(response, ToolResponse) else response


@dataclass
class AgentDeps(Generic[ResourcesT]):
    """`ctx.deps` in the tools of an agent that has no deps of its own."""

    dispatch: DispatchFn
    """For `def` tools. It blocks only its caller."""
    resources: ResourcesT | None = None

    async def adispatch(self, event: Event[Any], *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """`dispatch`, for `async def` tools."""
        if isinstance(self.dispatch, Dispatcher):
            return await self.dispatch.send(event, timeout=timeout)
        return await call(partial(self.dispatch, event, timeout=timeout))


@dataclass(kw_only=True)
class RunInfo(AgentDeps[Any]):
    """What a `deps` factory is told about the run."""

    id: str
    agent: str
    conversation_id: str | None
    user_id: str | None
    metadata: Mapping[str, Any]


current_run: ContextVar[RunInfo | None] = ContextVar("edrid.run", default=None)
