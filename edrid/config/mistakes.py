"""Errors that name the key and the fix."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

from edrid.errors import ConfigError

T = TypeVar("T")


def mistake(key: str, problem: str) -> ConfigError:
    return ConfigError(f"{key}: {problem}")


def suggest(word: str, known: Iterable[str]) -> str:
    """The near match of a mistyped word, or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    if near := difflib.get_close_matches(word.strip().lower(), choices, n=1):
        return f"Did you mean {choices[near[0]]!r}?"
    return f"Choose from: {', '.join(sorted(choices.values()))}." if choices else "None is defined."


def lookup(table: Mapping[str, T], name: str, section: str, key: str) -> T:
    """The entry `[section.name]`, which `key` refers to."""
    if name not in table:
        raise mistake(key, f"there is no [{section}.{name}]. {suggest(name, table)}")
    return table[name]
