"""An agent with everything that the config says about it: the one way in which the daemon runs agents."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_origin
from uuid import uuid4

from pydantic_ai import Agent, AgentRunResult, FunctionToolset, UsageLimits, UserContent
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, RetryOnModelErrors
from pydantic_ai.models import Model

from edrid.agents.deps import AgentDeps, RunInfo, current_run
from edrid.agents.deps_factory import DepsFactory
from edrid.agents.equipment import known_tools, load_capabilities, load_tools, output_functions, unmatched
from edrid.agents.fusion import REQUEST_HOOKS, fuse, has_hook, has_only_defaults
from edrid.agents.gates import Gates
from edrid.agents.lifecycle import audit_hooks
from edrid.agents.stages import in_flight
from edrid.audit import ActionEmitter
from edrid.config import AgentConfig, blamed_on, load_object, mistake, suggest
from edrid.router import THREADS, Deadline, current_event

if TYPE_CHECKING:
    from edrid.agents.host import Host

Prompt = str | Sequence[UserContent] | None

_RETRIES: AbstractCapability[Any] = RetryOnModelErrors(initial_delay=0.5)


class HostedAgent:
    def __init__(
        self,
        host: "Host",
        name: str,
        agent: AbstractAgent[Any, Any],
        config: AgentConfig,
        *,
        model: Model | None,
        emitter: ActionEmitter | None,
    ) -> None:
        key = f"agents.{name}"
        self.host = host
        self.name = name
        self.agent = agent
        self.config = config
        self.model = model
        """Overrides the agent's own."""
        self._emitter = emitter
        functions, self._toolsets = load_tools(config.tools, f"{key}.tools")
        if functions:
            with blamed_on(f"{key}.tools"):
                self._toolsets.insert(0, FunctionToolset(functions))
        self._toolsets += [host.mcp[server].toolset for server in config.mcp]
        self._capabilities = load_capabilities(config.capabilities, f"{key}.capabilities")
        self._retries = self._choose_retries()
        self._is_plain = has_only_defaults(agent) and not self._capabilities

        self.tools, complete = known_tools([*agent.toolsets, *self._toolsets], f"{key}.tools")
        self.unconfirmed = unmatched(config.confirm, self.tools)
        """The `confirm` patterns that only a run can check, once it has all its tools."""
        if complete and not config.capabilities:
            repeatable = [*self.tools, *output_functions(agent.output_type)]
            for option, names in (("confirm", list(self.tools)), ("idempotent", repeatable)):
                for pattern in unmatched(getattr(config, option), names):
                    raise mistake(
                        f"{key}.{option}", f"{pattern!r} matches no tool. {suggest(pattern, names)}"
                    )

        self.deps_factory: DepsFactory | None = None
        if config.deps:
            with blamed_on(f"{key}.deps"):
                self.deps_factory = DepsFactory(load_object(config.deps, f"{key}.deps"), agent.deps_type)
        limits = config.limits
        self._limits = UsageLimits(
            request_limit=limits.requests,
            tool_calls_limit=limits.tool_calls,
            total_tokens_limit=limits.total_tokens,
            cost_limit=None if limits.cost is None else Decimal(str(limits.cost)),
        )

    def _choose_retries(self) -> list[AbstractCapability[Any]]:
        """Add retries, unless the agent has its own. Returns them if they can be fused with the gates.

        They must be innermost, so they cannot if another capability has a say on failed requests.
        """
        present: list[AbstractCapability[Any]] = []
        for capability in (self.agent.root_capability, *self._capabilities):
            capability.apply(present.append)
        if any(isinstance(capability, RetryOnModelErrors) for capability in present):
            return []
        if any(has_hook(type(capability), hook) for capability in present for hook in REQUEST_HOOKS):
            self._capabilities.append(_RETRIES)
            return []
        return [_RETRIES]

    @property
    def lacks_deps(self) -> bool:
        """Whether the agent has a `deps_type` that nothing supplies."""
        deps_type = get_origin(self.agent.deps_type) or self.agent.deps_type
        return self.deps_factory is None and deps_type not in (
            object,
            Any,
            None,
            type(None),
            AgentDeps,
            RunInfo,
        )

    @property
    def description(self) -> str | None:
        return self.config.description or self.agent.description

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        try:
            return self.agent.output_json_schema()
        except Exception:  # an output function may return a type that has no schema
            return None

    async def run(self, user_prompt: Prompt = None, **options: Any) -> AgentRunResult[Any]:
        """`Agent.run`, for the calling run's end user. A gated call waits for its decision."""
        if outer := current_run.get():
            run = replace(outer, agent=self.name)
        else:
            event = current_event.get()
            run = self.host.run_info(str(event._id if event else uuid4()), self.name)
        async with Deadline(self.config.timeout), AsyncExitStack() as stack:
            if "deps" not in options:
                options["deps"] = await self.make_deps(run, stack)
            return await self.execute(user_prompt, run, Gates(self, run.id), **options)

    def run_sync(self, user_prompt: Prompt = None, **options: Any) -> AgentRunResult[Any]:
        """`run`, for code on a thread."""
        return self.host.router.wait(self.run(user_prompt, **options), instead="`await agent.run(...)`")

    async def make_deps(self, run: RunInfo, stack: AsyncExitStack) -> Any:
        """The run's deps, which last until `stack` closes."""
        if self.deps_factory:
            return await self.deps_factory.build(run, stack)
        return None if self.agent.deps_type in (None, type(None)) else run

    async def execute(
        self, prompt: Prompt, run: RunInfo, gates: Gates, *, caused_by: str | None = None, **options: Any
    ) -> AgentRunResult[Any]:
        """Run under `gates`. The caller brings the deps and the deadline."""
        given = options.pop("capabilities", None) or ()
        own: list[AbstractCapability[Any]] = [gates] if given else [gates, *self._retries]
        if self._emitter:
            event = current_event.get()
            links = {"caused_by": caused_by, "traceparent": event._caller.traceparent if event else None}
            metadata = {name: link for name, link in links.items() if link}
            own.insert(
                0, audit_hooks(self._emitter, edri_event_id=event._id if event else None, metadata=metadata)
            )
        agent = self.agent
        equipped: AbstractContextManager[None] = nullcontext()
        adds_more = given or options.get("spec")
        if self._is_plain and not adds_more and agent.effective_root_capability is agent.root_capability:
            equipped = agent.override(capabilities=[fuse(*own, with_search=True)])
        else:
            retries = self._retries if given else ()
            options["capabilities"] = [fuse(*own), *self._capabilities, *given, *retries]
        defaults: dict[str, Any] = {
            "model": self.model,
            "usage_limits": self._limits,
            "user_id": run.user_id,
            "metadata": dict(run.metadata) or None,
            "infer_name": False,
        }
        toolsets = [*self._toolsets, *(options.pop("toolsets", None) or ())]
        token = current_run.set(run)
        try:
            with in_flight(), equipped, Agent.using_thread_executor(THREADS):
                result: AgentRunResult[Any] = await agent.run(
                    prompt, toolsets=toolsets or None, **(defaults | options)
                )
        finally:
            current_run.reset(token)
        return result
