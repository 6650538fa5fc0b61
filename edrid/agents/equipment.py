"""The tools and capabilities that the config adds to an agent."""

import inspect
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic_ai import AbstractToolset, FunctionToolset, Tool
from pydantic_ai.capabilities import AbstractCapability

from edrid.config import blamed_on, load_object, mistake
from edrid.tools import Registry, ToolSpec
from edrid.tools.pydantic_ai import pydantic_ai_tool, pydantic_ai_tools


def load_tools(references: Sequence[str], key: str) -> tuple[list[Any], list[AbstractToolset[Any]]]:
    """The single tools, and the toolsets."""
    functions: list[Any] = []
    toolsets: list[AbstractToolset[Any]] = []
    for reference in references:
        match found := load_object(reference, key):
            case AbstractToolset():
                toolsets.append(found)
            case Registry():
                functions += pydantic_ai_tools(found)
            case ToolSpec():
                functions.append(pydantic_ai_tool(found))
            case _ if isinstance(found, Tool) or (callable(found) and not isinstance(found, type)):
                functions.append(found)
            case _:
                raise mistake(key, f"{reference} is not a function, Tool, ToolSpec, Registry or toolset.")
    return functions, toolsets


def load_capabilities(references: Sequence[str], key: str) -> list[AbstractCapability[Any]]:
    capabilities = []
    for reference in references:
        found = load_object(reference, key)
        if callable(found) and not isinstance(found, AbstractCapability):
            with blamed_on(key):
                found = found()
        if not isinstance(found, AbstractCapability):
            raise mistake(key, f"{reference} is neither a capability nor a function that returns one.")
        capabilities.append(found)
    return capabilities


def known_tools(toolsets: Iterable[AbstractToolset[Any]], key: str) -> tuple[dict[str, Tool[Any]], bool]:
    """The tools whose names are fixed before a run, and whether there can be no others."""
    tools: dict[str, Tool[Any]] = {}
    complete = True
    for toolset in toolsets:
        if not isinstance(toolset, FunctionToolset):
            complete = False
        elif both := tools.keys() & toolset.tools.keys():
            raise mistake(key, f"two tools are named {min(both)!r}. Rename or remove one.")
        else:
            tools.update(toolset.tools)
    return tools, complete


def output_functions(output_type: Any) -> list[str]:
    """The names of the functions in an agent's output type, however they are wrapped."""
    if isinstance(output_type, list | tuple):
        return [name for each in output_type for name in output_functions(each)]
    if inspect.isroutine(output_type):
        return [output_type.__name__]
    wrapped = [getattr(output_type, name, None) for name in ("output", "outputs", "output_function")]
    return [] if isinstance(output_type, type) else output_functions([each for each in wrapped if each])


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def unmatched(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in names)]
