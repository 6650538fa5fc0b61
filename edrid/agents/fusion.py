"""Several capabilities as one.

Pydantic AI copies the run context for every capability at every hook, whether or not it has that hook. Each
of edrid's three would add about a twentieth to a run's CPU.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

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

_OUTERMOST = CapabilityOrdering(position="outermost")


def has_hook(kind: type, hook: str) -> bool:
    return getattr(kind, hook) is not getattr(AbstractCapability, hook)


class _Fused(AbstractCapability[Any]):
    def __init__(self, parts: Sequence[AbstractCapability[Any]]) -> None:
        self.parts = parts

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST


def fuse(*parts: AbstractCapability[Any]) -> AbstractCapability[Any]:
    """One outermost capability for one run, in which earlier parts wrap later ones."""
    return _fused_type(*map(type, parts))(parts)


@cache
def _fused_type(*kinds: type) -> type[_Fused]:
    """The library looks at the class to see which hooks there are."""
    hooks = {}
    for name in HOOKS:
        match [(index, getattr(kind, name)) for index, kind in enumerate(kinds) if has_hook(kind, name)]:
            case [only]:
                hooks[name] = _forward(*only)
            case [outer, inner]:
                hooks[name] = _nest(_forward(*outer), _forward(*inner), _WRAPPING[name])
    return type("Edrid", (_Fused,), hooks)


def _forward(index: int, method: Hook) -> Hook:
    return lambda self, *args, **kwargs: method(self.parts[index], *args, **kwargs)


def _nest(outer: Hook, inner: Hook, argument: str) -> Hook:
    def nested(self: _Fused, ctx: Any, **kwargs: Any) -> Any:
        def handler(value: Any) -> Any:
            return inner(self, ctx, **(kwargs | {argument: value}))

        return outer(self, ctx, **(kwargs | {"handler": handler}))

    return nested
