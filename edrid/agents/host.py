"""What the agents of one daemon share, and how each form of agent in the config is built."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import structlog
from msgspec.structs import replace
from pydantic_ai import Agent
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model

from edrid.agents.base import AgentBase, current_models
from edrid.agents.deps import AgentDeps, Dispatcher, RunInfo
from edrid.agents.equipment import load_tools
from edrid.agents.hosted_agent import HostedAgent
from edrid.agents.models import Models
from edrid.audit import ActionEmitter, AgentActionPolicy, AgentAuditMode, AgentIdentity
from edrid.config import AgentConfig, Config, blamed_on, load_object, mistake, suggest
from edrid.errors import NotFound, UsageError
from edrid.router import Caller, Router

if TYPE_CHECKING:
    from edrid.agents.mcp.connection import McpConnection

log = structlog.get_logger()

current_host: ContextVar["Host | None"] = ContextVar("edrid.host", default=None)
"""Set by the daemon before it starts anything, so every task and thread of its inherits it."""


class Host:
    def __init__(
        self,
        router: Router,
        config: Config,
        mode: AgentAuditMode,
        policies: Mapping[str, AgentActionPolicy],
        stand_in: Model | None = None,
    ) -> None:
        self.router = router
        self.config = config
        self.mode = mode
        self.policies = policies
        self.models = Models(config.models, stand_in)
        self.dispatch = Dispatcher(router)
        self.resources: Any = None
        """What the lifespan yielded."""
        self.agents: dict[str, HostedAgent] = {}
        """The agents in the config."""
        self.worker_agents: dict[str, HostedAgent] = {}
        self.switches: dict[str, list[str]] = {}
        """The `include_*` switches in effect, by agent."""
        self.mcp: dict[str, McpConnection] = {}
        self._classes: dict[type[AgentBase[Any, Any]], list[str]] = {}

    def build(self) -> None:
        """Build what the config names. Nothing connects yet."""
        config = self.config
        for name, server in config.mcp.items():
            from edrid.agents.mcp.connection import McpConnection

            log_stderr = config.server.log_error_messages
            self.mcp[name] = McpConnection(name, server, folder=config.folder, log_stderr=log_stderr)
        for name in config.models:
            self.models.get(name)
        for name, entry in config.agents.items():
            agent = self.agents[name] = self._build_agent(name, entry)
            if agent.lacks_deps:
                deps_type = getattr(agent.agent.deps_type, "__name__", agent.agent.deps_type)
                raise mistake(
                    f"agents.{name}.deps",
                    f"the agent needs {deps_type}, and nothing supplies it. Write a function "
                    f'`def make_deps(run: RunInfo) -> {deps_type}` and set deps = "module:make_deps".',
                )

    def visible_to(self, caller: Caller) -> dict[str, HostedAgent]:
        """A client sees the exposed agents that its key allows. Code sees them all."""
        if not caller.outside:
            return self.agents
        key = self.config.auth.keys.get(caller.name)
        allowed = self.agents if key is None or key.agents is None else key.agents
        return {name: agent for name, agent in self.agents.items() if agent.config.expose and name in allowed}

    def find(self, name: str, caller: Caller) -> HostedAgent:
        agents = self.visible_to(caller)
        if name not in agents:
            raise NotFound(f"There is no such agent. {suggest(name[:64], agents)}", kind="unknown-agent")
        return agents[name]

    def run_info(
        self,
        id: str,
        agent: str,
        conversation_id: str | None = None,
        user_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> RunInfo:
        return RunInfo(
            self.dispatch,
            self.resources,
            id=id,
            agent=agent,
            conversation_id=conversation_id,
            user_id=user_id,
            metadata=metadata or {},
        )

    def adopt(
        self, cls: type[AgentBase[Any, Any]], kwargs: Mapping[str, Any], policy: AgentActionPolicy | None
    ) -> AgentBase[Any, Any]:
        """A worker's instance of `cls`, bound by the config of that class if it has one."""
        instance = self._construct(cls, kwargs)
        names = self._classes.get(cls, [])
        if len(names) > 1 and instance.name not in names:
            raise UsageError(
                f"{cls.__name__} is configured as {' and '.join(names)}. Say whose tools and gates "
                f'the worker\'s instance gets, by adding "name": "{names[0]}" to its arguments.'
            )
        name = names[0] if len(names) == 1 else instance.name
        entry = self.config.agents[name] if names else AgentConfig()
        self.worker_agents[name] = instance._hosted = self._host(name, instance, entry, policy)
        return instance

    def _construct(self, cls: type[AgentBase[Any, Any]], kwargs: Mapping[str, Any]) -> AgentBase[Any, Any]:
        token = current_models.set(self.models)
        try:
            instance = cls(**kwargs)
            if not isinstance(instance.agent, AbstractAgent):
                raise UsageError(f"{cls.__name__}.build_agent must return a pydantic_ai.Agent.")
        finally:
            current_models.reset(token)
        return instance

    def _build_agent(self, name: str, entry: AgentConfig) -> HostedAgent:
        key = f"agents.{name}"
        if entry.class_ is None:
            if entry.model is None or entry.kwargs:
                raise mistake(key, 'give `class = "module:agent"`, or a `model` and no `kwargs` for no code.')
            model = self.models.get(entry.model, f"{key}.model")
            # As the agent's own, since each toolset that a run adds costs it a task at every step.
            tools, toolsets = load_tools(entry.tools, f"{key}.tools")
            with blamed_on(f"{key}.tools"):
                agent = Agent(
                    model,
                    name=name,
                    instructions=entry.instructions,
                    deps_type=AgentDeps,
                    tools=tools,
                    toolsets=toolsets,
                )
            return self._host(name, agent, replace(entry, tools=[]))
        if entry.instructions is not None:
            raise mistake(f"{key}.instructions", "an agent with a `class` has its instructions in its code.")
        found = load_object(entry.class_, f"{key}.class")
        if isinstance(found, type) and issubclass(found, AgentBase):
            kwargs = dict(entry.kwargs)
            if entry.model is not None:
                kwargs["model_name"] = entry.model
                self.models.get(entry.model, f"{key}.model")
            elif found.__init__ is AgentBase.__init__ and "model_name" not in kwargs:
                raise mistake(
                    key, f'{found.__name__} needs a model. Add one, such as model = "openai:gpt-6.1-sol".'
                )
            with blamed_on(f"{key}.class"):
                instance = self._construct(found, kwargs)
            self._classes.setdefault(found, []).append(name)
            instance._hosted = self._host(name, instance, entry)
            return instance._hosted
        if callable(found) and not isinstance(found, AbstractAgent):
            with blamed_on(f"{key}.class"):
                found = found(**entry.kwargs)
        elif entry.kwargs:
            raise mistake(f"{key}.kwargs", "only a class or a function takes arguments.")
        if not isinstance(found, AbstractAgent):
            raise mistake(
                f"{key}.class",
                f"{entry.class_} is not an Agent, an AgentBase subclass or a function that returns an Agent.",
            )
        return self._host(name, found, entry)

    def _host(
        self,
        name: str,
        source: AgentBase[Any, Any] | AbstractAgent[Any, Any],
        entry: AgentConfig,
        policy: AgentActionPolicy | None = None,
    ) -> HostedAgent:
        key = f"agents.{name}.model"
        agent = source.agent if isinstance(source, AgentBase) else source
        override = self.models.stand_in
        if entry.model is not None and not isinstance(source, AgentBase):
            override = self.models.get(entry.model, key)
        elif isinstance(agent.model, str):  # or each run would build a client of its own
            override = self.models.get(agent.model, key)
        model = override or agent.model
        if model is None and isinstance(source, AgentBase):
            model = override = self.models.get(source.model_name, key)
        if model is None and not entry.capabilities and agent.root_capability.get_model() is None:
            raise mistake(key, 'the agent has no model. Add one, such as model = "openai:gpt-6.1-sol".')

        policy = policy or (self.policies[entry.policy] if entry.policy else AgentActionPolicy())
        allowed = policy.under(self.mode)
        is_first = name not in self.switches or policy is not self.policies.get(entry.policy or "")
        self.switches[name] = sorted({*self.switches.get(name, ()), *allowed.switches_on})
        withheld = [switch for switch in policy.switches_on if switch not in allowed.switches_on]
        if withheld and is_first:
            log.warning(
                "a policy asks for content that the audit mode withholds",
                agent=name,
                withheld=withheld,
                fix="EDRI_PYDANTIC_AI_AUDIT=content",
            )
        emitter = None
        if self.mode.enabled:
            emitter = ActionEmitter(self.router.publish, self.mode, policy, _identity(name, source, model))
        return HostedAgent(self, name, agent, entry, model=override, emitter=emitter)


def _identity(name: str, source: object, model: object) -> AgentIdentity:
    provider, model_name = (model.system, model.model_name) if isinstance(model, Model) else (None, None)
    if not isinstance(source, AgentBase):
        return AgentIdentity(agent=name, provider=provider, model=model_name)
    return AgentIdentity(
        agent=name,
        provider=provider if provider and source.provider == AgentBase.provider else source.provider,
        framework=source.framework,
        model=model_name,
        model_version=source.model_version,
        prompt_version=source.prompt_version,
        output_mode=source.output_mode,
    )


def _current_host() -> Host:
    if (host := current_host.get()) is None:
        raise UsageError("No daemon is running this code. Call it from a tool, a handler or a worker.")
    return host


def hosted(name: str) -> HostedAgent:
    """The agent `[agents.name]`, to run from a tool or a handler with its own model, gates and audit."""
    agents = _current_host().agents
    if name not in agents:
        raise UsageError(f"hosted() was given a name that is not in the config. {suggest(name, agents)}")
    return agents[name]


def mcp_server(name: str) -> "McpConnection":
    """The daemon's connection to `[mcp.name]`, for its resources and prompts."""
    servers = _current_host().mcp
    if name not in servers:
        raise UsageError(f"mcp_server() was given a name that is not in the config. {suggest(name, servers)}")
    return servers[name]
