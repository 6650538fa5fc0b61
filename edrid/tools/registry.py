"""Tools by name."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Unpack, overload

from edrid.tools.errors import ToolUsageError
from edrid.tools.spec import Function, ToolOptions, ToolSpec


class Registry:
    """Specs by unique name, in the order they were added."""

    def __init__(self, specs: Iterable[ToolSpec] = ()) -> None:
        self._specs: dict[str, ToolSpec] = {}
        for spec in specs:
            self.add(spec)

    def add(self, spec: ToolSpec) -> ToolSpec:
        if not isinstance(spec, ToolSpec):
            raise ToolUsageError("Registry.add takes a ToolSpec. For a function, use Registry.tool.")
        if spec.name in self._specs:
            raise ToolUsageError(f"There is already a tool named {spec.name!r}. Give one of them a name=.")
        self._specs[spec.name] = spec
        return spec

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> ToolSpec: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], ToolSpec]: ...
    def tool(self, function: Function | None = None, /, **options: Unpack[ToolOptions]) -> Any:
        """`edrid.tools.tool`, and `add` the result."""
        return partial(self.tool, **options) if function is None else self.add(ToolSpec(function, **options))

    def for_target(self, name: str) -> list[ToolSpec]:
        """The specs whose `targets` include `name`, and those with none."""
        return [spec for spec in self if not spec.targets or name in spec.targets]

    def __getitem__(self, name: str) -> ToolSpec:
        return self._specs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._specs

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(self._specs.values())

    def __len__(self) -> int:
        return len(self._specs)
