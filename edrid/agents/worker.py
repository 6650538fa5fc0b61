"""`BaseAgentWorker`: a worker that orchestrates agents."""

from collections.abc import Awaitable
from functools import cached_property
from typing import Any, ClassVar, TypeVar, cast

from edrid.agents.base import AgentBase
from edrid.agents.deps import AgentDeps
from edrid.agents.host import Host, current_host
from edrid.audit import AgentActionPolicy, resolve_audit_mode
from edrid.config import Config, mistake
from edrid.errors import ConfigError, UsageError
from edrid.router import Event, Worker

EventT = TypeVar("EventT", bound=Event[Any])
AgentT = TypeVar("AgentT", bound=AgentBase[Any, Any])
AgentClass = type[AgentBase[Any, Any]]


class _Agents(dict[AgentClass, AgentBase[Any, Any]]):
    def __getitem__(self, cls: type[AgentT]) -> AgentT:
        return cast(AgentT, super().__getitem__(cls))

    def __missing__(self, cls: AgentClass) -> AgentBase[Any, Any]:
        raise KeyError(
            f"{cls.__name__} is not built: list it in `agents`, and call super().setup() in setup()."
        )


class BaseAgentWorker(Worker[EventT]):
    """List the agent classes in `agents`, and use them in `do` as `self.agent[SomeAgent]`."""

    agents: ClassVar[list[AgentClass]] = []
    agent_configs: ClassVar[dict[AgentClass, dict[str, Any]]] = {}
    """Each agent's constructor arguments, `model_name` at least."""

    _policy: AgentActionPolicy | None = None

    @cached_property
    def agent(self) -> _Agents:
        return _Agents()

    @cached_property
    def _host(self) -> Host:
        """The daemon's. On a bare router, as in a unit test, one with no config."""
        if not hasattr(self, "router"):
            raise RuntimeError(f"{type(self).__name__} has no router. Add it to one before its setup().")
        return current_host.get() or Host(self.router, Config(), resolve_audit_mode(), {})

    def setup(self) -> Awaitable[None] | None:
        """Build the agents and bind their deps. An override calls `super().setup()`."""
        names: dict[str, AgentClass] = {}
        for cls in self.agents:
            if not (isinstance(cls, type) and issubclass(cls, AgentBase)):
                raise UsageError(
                    f"{type(self).__name__}.agents must list AgentBase subclasses. "
                    "Give a plain Agent an [agents.NAME], and run it with hosted(NAME)."
                )
            if (first := names.setdefault(cls.default_name(), cls)) is not cls:
                raise ValueError(
                    f"{first.__name__} and {cls.__name__} are both named {cls.default_name()!r}. Rename one."
                )
        for cls in self.agents:
            policy = self.agent_action_policy(cls)
            if not isinstance(policy, AgentActionPolicy):
                raise UsageError(
                    f"{type(self).__name__}.agent_action_policy must return an AgentActionPolicy."
                )
            # With nothing chosen here, the policy of the class's [agents.*] entry holds.
            chosen = self._policy or type(self).agent_action_policy is not BaseAgentWorker.agent_action_policy
            try:
                agent = self._host.adopt(cls, self.agent_kwargs(cls), policy if chosen else None)
            except ConfigError as error:
                raise mistake(f"{type(self).__name__}'s {cls.__name__}", error.message) from error.__cause__
            self.agent[cls] = agent.bind_deps(self.agent_deps(cls))
        return None

    def agent_kwargs(self, agent_cls: AgentClass) -> dict[str, Any]:
        """An agent's constructor arguments. Override it to compute them."""
        if agent_cls not in self.agent_configs:
            raise KeyError(
                f"{type(self).__name__} has no arguments for {agent_cls.__name__}. Add "
                f'agent_configs = {{{agent_cls.__name__}: {{"model_name": ...}}}}, or override agent_kwargs.'
            )
        return self.agent_configs[agent_cls]

    def agent_deps(self, agent_cls: AgentClass) -> AgentDeps[Any]:
        """An agent's deps. By default its `resources` are this worker."""
        return AgentDeps(self._host.dispatch, self)

    def agent_action_policy(self, agent_cls: AgentClass) -> AgentActionPolicy:
        """What the audit should capture of an agent, as far as the mode allows. By default no content."""
        return self._policy or AgentActionPolicy()
