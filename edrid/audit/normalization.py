"""Bounded, detached copies of values, made without running any of the application's code.

Types are compared with `is`: `isinstance` reads an object's `__class__`, and `==` and `hash` on a class
run its metaclass, all of which an application can define.
"""

from collections.abc import Callable, Iterator
from copy import copy
from datetime import datetime, timezone
from math import isfinite
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import Struct
from pydantic_core import TzInfo

from edrid.audit.policy import NormalizationLimits, Redactor

BINARY: Final = "<binary>"
"""Bytes. It has no length, since a size says something about content too."""
CYCLE: Final = "<cycle>"
REDACTION_FAILED: Final = "<redaction-failed>"
TOO_DEEP: Final = "<max-depth>"
TRUNCATED: Final = "<truncated>"
UNSUPPORTED: Final = "<unsupported>"
WITHHELD: Final = "<withheld>"
"""A part of a captured message that another switch governs."""

Projection = Callable[[Any], Any]
"""Turns an object that is not a built-in into one or into `Items`, a single level deep."""

_MARKERS = (BINARY, CYCLE, REDACTION_FAILED, TOO_DEEP, TRUNCATED, UNSUPPORTED, WITHHELD)
_DEFAULT_LIMITS = NormalizationLimits()
_MAX_INTEGER_BITS = 1024  # past this, JSON readers overflow and writing the digits gets slow
_FEW = 8
_OTHER: Any = object()
_NO_ROOM: Any = object()


class Items(Struct):
    """The contents of a `dict` (as pairs) or of a `list`, which are read only as far as the budget goes."""

    container: type
    items: Iterator[Any]


class NormalizationBudget:
    """What is left of one action's limits."""

    __slots__ = ("bytes_left", "limits", "values_left")

    def __init__(self, limits: NormalizationLimits | None = None) -> None:
        self.limits = limits = limits or _DEFAULT_LIMITS
        self.values_left = limits.max_values
        self.bytes_left = limits.max_total_bytes

    def spend(self, byte_count: int = 8) -> bool:
        """Charge for one value. If it does not fit, charge nothing and return False."""
        if self.values_left < 1 or self.bytes_left < byte_count:
            return False
        self.values_left -= 1
        self.bytes_left -= byte_count
        return True

    def fit_text(self, text: str) -> str | None:
        """Charge for, and return, as many characters of `text` as fit. None if none do."""
        if self.values_left < 1:
            return None
        fitted = self._take_text(text)
        if text and not fitted:
            return None
        self.values_left -= 1
        return fitted

    def _take_text(self, text: str) -> str:
        text = text[: min(self.limits.max_string_characters, self.bytes_left)]
        if text.isascii():
            self.bytes_left -= len(text)
            return text
        # "replace" turns a lone surrogate into "?", and "ignore" drops a character that the cut split.
        text = text.encode(errors="replace")[: self.bytes_left].decode(errors="ignore")
        self.bytes_left -= len(text.encode())
        return text


def normalize(
    value: Any, budget: NormalizationBudget, *, project: Projection | None = None, keep_last: bool = False
) -> Any:
    """A copy of `value` that holds only JSON's types and fits `budget`. It never raises.

    Only exact built-ins, UUIDs and datetimes are read. Anything else is `UNSUPPORTED`, or what `project`
    makes of it. With `keep_last`, a list that does not fit loses its start rather than its end.
    """
    if keep_last and type(value) is list:
        result = normalize(value[: -budget.values_left - 2 : -1], budget, project=project)
        return result[::-1] if type(result) is list else result

    if type(value) is dict and (plain := _copy_if_plain(value, budget)) is not None:
        return plain

    top: list[Any] = []
    # For each open container: the items still to copy, the copy, and the original.
    stack: list[tuple[Iterator[Any], Any, Any]] = [(iter((value,)), top, None)]
    ancestors: set[int] = set()
    while stack:
        items, target, original = stack[-1]
        try:
            opened = _fill(target, items, budget, project, ancestors)
        except Exception:  # another thread changed the container
            _mark_truncated(target)
            opened = None
        if opened is None:
            stack.pop()
            ancestors.discard(id(original))
        else:
            stack.append(opened)
            ancestors.add(id(opened[2]))
    return top[0]


def _copy_if_plain(value: dict[Any, Any], budget: NormalizationBudget) -> dict[str, Any] | None:
    """A short cut for the metadata that nearly every action has: a few counts and ids that all fit."""
    if len(value) >= min(budget.values_left, _FEW):
        return None
    value, size = value.copy(), 2
    for key, item in value.items():
        if type(key) is not str or not key.isascii():
            return None
        if type(item) is int and 0 <= item < 2**24:
            size += len(key) + 8
        elif type(item) is str and item.isascii():
            size += len(key) + len(item)
        else:
            return None
    if size > budget.bytes_left or size > budget.limits.max_string_characters:
        return None
    budget.bytes_left -= size
    budget.values_left -= len(value) + 1
    return value


def _fill(
    target: Any,
    items: Iterator[Any],
    budget: NormalizationBudget,
    project: Projection | None,
    ancestors: set[int],
) -> tuple[Iterator[Any], Any, Any] | None:
    """Copy items into `target` until they run out, or until one is a container, which is returned open."""
    keyed = type(target) is dict
    for item in items:
        if keyed:
            key, item = item
        copied, opened = _scalar(item, budget), None
        if copied is _OTHER:
            contents = _contents(item)
            if contents is None:
                view = UNSUPPORTED if project is None else project(item)
                contents = view if type(view) is Items else _contents(view)
            if contents is None:
                copied = _scalar(view, budget)
                if copied is _OTHER:
                    copied = _scalar(UNSUPPORTED, budget)
            elif not budget.spend(2):
                copied = _NO_ROOM
            elif id(item) in ancestors:
                copied = CYCLE
            elif len(ancestors) >= budget.limits.max_depth:
                copied = TOO_DEEP
            else:
                copied = contents.container()
                opened = (contents.items, copied, item)
        if copied is _NO_ROOM:
            _mark_truncated(target)
            return None
        if keyed:
            target[_key(key, budget, target)] = copied
        else:
            target.append(copied)
        if opened is not None:
            return opened
    return None


def _contents(value: Any) -> Items | None:
    kind = type(value)
    if kind is dict:
        return Items(dict, iter(value.items()))
    return Items(list, iter(value)) if kind is list or kind is tuple else None


def _mark_truncated(target: Any) -> None:
    if type(target) is dict:
        target[TRUNCATED] = TRUNCATED
    else:
        target.append(TRUNCATED)


def _scalar(value: Any, budget: NormalizationBudget) -> Any:
    """The copy of a scalar, `_NO_ROOM`, or `_OTHER` if it is not a scalar."""
    kind = type(value)
    if kind is str:
        text = budget.fit_text(value)
        if text is None:
            return _NO_ROOM
        if len(text) == len(value):
            return text
        return value if value in _MARKERS else text + TRUNCATED
    if kind is int:
        bits = value.bit_length()
        if bits <= _MAX_INTEGER_BITS:
            return value if budget.spend(max(8, bits // 3)) else _NO_ROOM
        value = UNSUPPORTED
    elif kind is float:
        value = value if isfinite(value) else UNSUPPORTED
    elif kind is bytes or kind is bytearray or kind is memoryview:
        value = BINARY
    elif kind is UUID:
        value = str(value) if type(value.int) is int else UNSUPPORTED
    elif kind is datetime:
        value = value.isoformat() if has_plain_zone(value) else UNSUPPORTED
    elif value is not None and kind is not bool:
        return _OTHER
    return value if budget.spend(len(value) if type(value) is str else 8) else _NO_ROOM


def has_plain_zone(moment: Any) -> bool:
    """Whether formatting `moment` is safe: any other `tzinfo` may be the application's code."""
    zone = type(moment.tzinfo)
    return moment.tzinfo is None or zone is timezone or zone is ZoneInfo or zone is TzInfo


def _key(key: Any, budget: NormalizationBudget, taken: dict[str, Any]) -> str:
    if type(key) is not str:
        scalar = _scalar(key, NormalizationBudget())
        key = UNSUPPORTED if scalar is _OTHER else str(scalar)
    name = budget._take_text(key)
    if len(name) != len(key):
        name += TRUNCATED
    return f"{name}#{len(taken)}" if name in taken else name


def capture_content(
    value: Any,
    *,
    budget: NormalizationBudget,
    redactor: Redactor | None = None,
    project: Projection | None = None,
    keep_last: bool = False,
) -> Any:
    """Copy `value`, hand the copy to `redactor`, and bound what that returns.

    A redactor that raises yields `REDACTION_FAILED`, never the original.
    """
    if redactor is not None:
        snapshot = normalize(value, copy(budget), project=project, keep_last=keep_last)
        try:
            value, project = redactor(snapshot), None
        except BaseException:  # not even its `sys.exit()` may reach the run
            return REDACTION_FAILED
    return normalize(value, budget, project=project, keep_last=keep_last)
