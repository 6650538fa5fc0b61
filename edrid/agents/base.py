"""`AgentBase`: an agent's domain behaviour, free of how it is run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

from pydantic_ai import Agent, AgentRunResult, UserContent
from pydantic_ai.models import Model, infer_model
from typing_extensions import TypeVar

from edrid.agents.deps import AgentDeps
from edrid.errors import UsageError

if TYPE_CHECKING:
    from edrid.agents.hosted_agent import HostedAgent
    from edrid.agents.models import Models

DepsT = TypeVar("DepsT", default=AgentDeps[Any])
OutputT = TypeVar("OutputT", default=str)

current_models: ContextVar["Models | None"] = ContextVar("edrid.models", default=None)
"""Set while a daemon constructs an agent, so that `self.model` works in its `__init__`."""


class AgentBase(ABC, Generic[DepsT, OutputT]):
    """Subclass it, build the agent in `build_agent`, and add domain methods that call `run`."""

    capabilities: ClassVar[list[Any]] = []
    """Stateless capabilities that `build_agent` can pass on."""

    # These label the agent's actions in the audit stream.
    framework: str = "pydantic_ai"
    provider: str = "unknown"
    output_mode: str = "unknown"
    version: str | None = None
    model_version: str | None = None
    prompt_version: str | None = None

    _deps: Any = None
    _hosted: "HostedAgent | None" = None

    def __init__(self, *, model_name: str, name: str | None = None) -> None:
        self.model_name = model_name
        self.name = name or self.default_name()

    @classmethod
    def default_name(cls) -> str:
        """The class's name in snake case, without a trailing `Agent`."""
        words = cls.__name__.removesuffix("Agent") or cls.__name__
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words).lower()

    @abstractmethod
    def build_agent(self) -> Agent[DepsT, OutputT]:
        """Called once. Pass `self.model` and `deps_type=AgentDeps`."""

    @cached_property
    def agent(self) -> Agent[DepsT, OutputT]:
        return self.build_agent()

    @cached_property
    def model(self) -> Model:
        """The daemon's shared model for `model_name`, which may be a `[models]` name."""
        models = self._hosted.host.models if self._hosted else current_models.get()
        return models.get(self.model_name) if models else infer_model(self.model_name)

    def bind_deps(self, deps: AgentDeps[Any]) -> Self:
        """Give every later run these deps. A worker calls it once."""
        self._deps = deps
        return self

    async def run(
        self, user_prompt: str | Sequence[UserContent] | None = None, **options: Any
    ) -> AgentRunResult[OutputT]:
        """`Agent.run`, with this agent's deps and, in a daemon, its gates, limits and audit."""
        return await (self._hosted or self.agent).run(user_prompt, **self._with_deps(options))

    def run_sync(
        self, user_prompt: str | Sequence[UserContent] | None = None, **options: Any
    ) -> AgentRunResult[OutputT]:
        """`run`, for code on a thread."""
        result: AgentRunResult[OutputT] = (self._hosted or self.agent).run_sync(
            user_prompt, **self._with_deps(options)
        )
        return result

    def _with_deps(self, options: dict[str, Any]) -> dict[str, Any]:
        if self._deps is not None:
            return {"deps": self._deps, **options}
        if self._hosted is None and "deps" not in options:
            raise UsageError(
                f"{type(self).__name__} has no deps. Host it in a worker, or call bind_deps first."
            )
        return options
