"""Several capabilities as one.

Pydantic AI copies the run context for every capability at every hook, whether or not it has that hook. Each
of edrid's three would add about a twentieth to a run's CPU.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydantic_ai import Agent, ModelMessage, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ToolSearch

from edrid.agents.stages import next_stage

Hook = Callable[..., Any]

# A wrapping hook's handler takes a new value for this argument.
_WRAPPING = {
    "wrap_tool_validate": "args",
    "wrap_tool_execute": "args",
    "wrap_output_process": "output",
}
REQUEST_HOOKS = ("prepare_model_request", "after_model_request", "on_model_request_error")
HOOKS = (
    *_WRAPPING,
    *REQUEST_HOOKS,
    "wrap_run",
    "wrap_model_request",
    "get_wrapper_model",
    "before_node_run",
    "handle_deferred_tool_calls",
)
"""Those that a fused capability passes on. Only a wrapping one may be in two of its parts."""
STAGED = (
    "before_node_run",
    "prepare_tools",
    "wrap_model_request",
    "prepare_model_request",
    "resolve_model_settings",
    "after_model_request",
    "wrap_tool_validate",
    "after_node_run",
)
"""Each begins a stage. None is inside a tool's call, where a cancel would lose the result."""

_OUTERMOST = CapabilityOrdering(position="outermost")


def has_hook(kind: type, hook: str) -> bool:
    return getattr(kind, hook) is not getattr(AbstractCapability, hook)


def has_only_defaults(agent: AbstractAgent[Any, Any]) -> bool:
    """Whether it has just the capabilities that Pydantic AI gives to every agent."""
    if type(agent) is not Agent:
        return False
    own, given = agent.root_capability.capabilities, Agent().root_capability.capabilities
    return ToolSearch() in own and [*map(type, own)] == [*map(type, given)]


class _Fused(AbstractCapability[Any]):
    def __init__(self, parts: Sequence[AbstractCapability[Any]]) -> None:
        super().__init__()
        self.parts = parts

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST


class _FusedWithSearch(_Fused, ToolSearch[Any]):
    _messages: list[ModelMessage] | None = None
    """Each run has a list of its own. Its id may be one that the caller chose."""

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """An override also reaches a run of the same agent that a tool starts, which is not this one."""
        if self._messages is None:
            self._messages = ctx.messages
        return self if ctx.messages is self._messages else ToolSearch()


def fuse(*parts: AbstractCapability[Any], with_search: bool = False) -> AbstractCapability[Any]:
    """One outermost capability for one run, in which earlier parts wrap later ones.

    `with_search` makes it the default `ToolSearch` too, so that it can override an agent's defaults.
    """
    return _fused_type(_FusedWithSearch if with_search else _Fused, *map(type, parts))(parts)


@cache
def _fused_type(base: type[_Fused], *kinds: type) -> type[_Fused]:
    """The library looks at the class to see which hooks there are."""
    hooks = {}
    for name in HOOKS:
        match [(index, getattr(kind, name)) for index, kind in enumerate(kinds) if has_hook(kind, name)]:
            case [only]:
                hooks[name] = _forward(*only)
            case [outer, inner]:
                hooks[name] = _nest(_forward(*outer), _forward(*inner), _WRAPPING[name])
    for name in STAGED:
        hooks[name] = _staged(hooks.get(name) or getattr(base, name))
    return type("Edrid", (base,), hooks)


def _staged(hook: Hook) -> Hook:
    async def staged(*args: Any, **kwargs: Any) -> Any:
        await next_stage()
        return await hook(*args, **kwargs)

    return staged


def _forward(index: int, method: Hook) -> Hook:
    return lambda self, *args, **kwargs: method(self.parts[index], *args, **kwargs)


def _nest(outer: Hook, inner: Hook, argument: str) -> Hook:
    def nested(self: _Fused, ctx: Any, **kwargs: Any) -> Any:
        def handler(value: Any) -> Any:
            return inner(self, ctx, **(kwargs | {argument: value}))

        return outer(self, ctx, **(kwargs | {"handler": handler}))

    return nested
