"""The `deps` function of an agent with a `deps_type` of its own."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, get_origin, get_type_hints

from pydantic import BaseModel, ValidationError

from edrid.agents.deps import RunInfo
from edrid.encoding import encode, explain
from edrid.errors import Invalid, UsageError
from edrid.router import call


class DepsFactory:
    def __init__(self, function: Callable[..., Any], deps_type: Any) -> None:
        if not callable(function):
            raise UsageError("name a function that takes a RunInfo and returns the deps.")
        self._function = function
        self._deps_type = get_origin(deps_type) or deps_type
        self._yields = inspect.isasyncgenfunction(inspect.unwrap(function))
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(inspect.unwrap(function)):
            raise UsageError("a function that yields the deps must be `async def` with @asynccontextmanager.")
        parameters = list(inspect.signature(function).parameters.values())
        self.metadata_type: type[BaseModel] | None = None
        if len(parameters) > 1:
            second = get_type_hints(function).get(parameters[1].name)
            if isinstance(second, type) and issubclass(second, BaseModel):
                self.metadata_type = second
        try:
            inspect.signature(function).bind(*[None] * (2 if self.metadata_type else 1))
        except TypeError:
            raise UsageError(
                "the function must take `run: RunInfo`, and may take a Pydantic model for the metadata."
            ) from None

    def validate(self, metadata: Mapping[str, Any]) -> tuple[BaseModel, ...]:
        """The factory's arguments after the first."""
        if self.metadata_type is None:
            return ()
        try:
            return (self.metadata_type.model_validate_json(encode(metadata)),)
        except ValidationError as error:
            raise Invalid(explain(error, "metadata")) from None

    async def build(self, run: RunInfo, stack: AsyncExitStack) -> Any:
        arguments = (run, *self.validate(run.metadata))
        if self._yields:
            return await stack.enter_async_context(self._function(*arguments))
        deps = await call(self._function, *arguments)
        # Deps that are a context manager themselves, such as a shared client, are not ours to close.
        is_the_deps = not isinstance(self._deps_type, type) or self._deps_type in type(deps).__mro__
        if isinstance(deps, AbstractAsyncContextManager) and not is_the_deps:
            return await stack.enter_async_context(deps)
        return deps
