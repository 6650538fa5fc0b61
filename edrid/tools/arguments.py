"""Validated arguments as JSON that loses nothing.

Pydantic's serializers will not do: they mask secrets, drop excluded fields and write under serialization
aliases, so two different calls could look alike and neither would validate again.
"""

import dataclasses
import hashlib
import json
import math
from collections import deque
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from edrid.encoding import adapter
from edrid.tools.errors import ToolUsageError

_SCALARS = frozenset({str, int, float, bool, type(None)})


def exact_json(args: Mapping[str, Any]) -> dict[str, Any]:
    """`args` as JSON values that validate to equal arguments: secrets revealed, aliases used, sets ordered.

    Raises `ToolUsageError` for a value that has no JSON form.
    """
    return {_key(name): _exact(value) for name, value in args.items()}


def digest(args: Mapping[str, Any]) -> str:
    """A hash that two sets of arguments share only if their `exact_json` is the same."""
    return hashlib.sha256(_canonical(exact_json(args)).encode()).hexdigest()


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _key(key: Any) -> str:
    exact = _exact(key)
    return exact if isinstance(exact, str) else _canonical(exact)


def _exact(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return json.dumps(value)  # "NaN" or "Infinity", which a float parameter reads back
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return exact_json(value)
    if isinstance(value, list | tuple | deque):
        return [_exact(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_exact, value), key=_canonical)
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return _exact(value.get_secret_value())
    if isinstance(value, Enum):
        return _exact(value.value)
    if isinstance(value, RootModel):
        return _field(value, "root", type(value).model_fields["root"])
    if isinstance(value, BaseModel):
        model = type(value)
        return exact_json(value.model_extra or {}) | _object(value, model.model_fields, model.model_config)
    if dataclasses.is_dataclass(value):
        return _object(value, _dataclass_fields(value), getattr(value, "__pydantic_config__", {}))
    try:
        # Pydantic would drain an iterator, and leave nothing for the tool.
        if not hasattr(value, "__next__"):
            return to_jsonable_python(value)
    except (PydanticSerializationError, UnicodeDecodeError):
        pass
    raise ToolUsageError(f"An argument of type {type(value).__name__} has no exact JSON form.")


def _dataclass_fields(value: Any) -> Mapping[str, FieldInfo]:
    declared = getattr(value, "__pydantic_fields__", {})
    return {
        field.name: declared.get(field.name) or FieldInfo.from_annotated_attribute(field.type, field.default)  # type: ignore[arg-type]
        for field in dataclasses.fields(value)
        if field.init
    }


def _object(owner: Any, fields: Mapping[str, FieldInfo], config: Mapping[str, Any]) -> dict[str, Any]:
    rendered: dict[str, Any] = {}
    for name, field in fields.items():
        alias = field.validation_alias if config.get("validate_by_alias", True) else None
        if isinstance(alias, AliasChoices):
            alias = alias.choices[0]
        path = alias.path if isinstance(alias, AliasPath) else [alias or name]
        _place(rendered, path, _field(owner, name, field, config))
    return rendered


def _place(container: Any, path: Sequence[str | int], value: Any) -> Any:
    if not path:
        return value
    step, *rest = path
    if isinstance(step, int):
        items = container or []
        items += [None] * (max(step + 1, -step) - len(items))
        items[step] = _place(items[step], rest, value)
        return items
    members = {} if container is None else container
    members[step] = _place(members.get(step), rest, value)
    return members


def _field(owner: Any, name: str, field: FieldInfo, config: Mapping[str, Any] | None = None) -> Any:
    value = getattr(owner, name)
    if any(type(each) is pydantic.Json for each in field.metadata):
        return json.dumps(_exact(value))
    encoded = any(isinstance(each, pydantic.EncodedBytes | pydantic.EncodedStr) for each in field.metadata)
    if not encoded and not (isinstance(value, bytes) and config and "val_json_bytes" in config):
        try:
            return _exact(value)
        except ToolUsageError:
            pass
    # Only the owner's schema knows how this value is written.
    schema: Any = type(owner)
    try:
        dumped = adapter(schema).dump_python(
            owner, mode="json", round_trip=True, include=None if isinstance(owner, RootModel) else {name}
        )
        return dumped if isinstance(owner, RootModel) else dumped.popitem()[1]
    except (ValueError, KeyError, pydantic.PydanticUserError):
        raise ToolUsageError(f"{type(owner).__name__}.{name} has no exact JSON form.") from None
