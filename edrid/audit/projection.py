"""Reading the application's objects as data, without running their code.

Values come straight from an object's storage, so properties, serializers and `__getattribute__` never run.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PosixPath, PurePosixPath
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from msgspec import Struct, structs
from pydantic import AnyHttpUrl, AnyUrl, HttpUrl

from edrid.audit.normalization import UNSUPPORTED, Items, has_plain_zone

_MAX_DECIMAL_BYTES = 1024
_MISSING: Any = object()

_mro = vars(type)["__mro__"].__get__
_namespace = vars(type)["__dict__"].__get__
is_subclass = type.__subclasscheck__
"""`is_subclass(Base, cls)`, which consults no metaclass."""


def _class_attribute(cls: type, name: str) -> Any:
    for base in _mro(cls):
        if (found := _namespace(base).get(name, _MISSING)) is not _MISSING:
            return found
    return _MISSING


def stored(value: Any, name: str, default: Any = None) -> Any:
    """The attribute `name`, if it is in a slot or in the instance, or is a plain constant of the class."""
    cls = type(value)
    declared = _class_attribute(cls, name)
    if type(declared) is MemberDescriptorType:
        with suppress(AttributeError, TypeError):
            return declared.__get__(value)
        return default
    storage = _class_attribute(cls, "__dict__")
    if type(storage) is GetSetDescriptorType or type(storage) is MemberDescriptorType:
        found = dict.get(storage.__get__(value), name, _MISSING)
        if found is not _MISSING:
            return found
    return declared if type(declared) is str or type(declared) is int else default


def project_fields(value: Any) -> Any:
    """The public fields of a struct, Pydantic model or dataclass, or the plain form of a common value."""
    cls = type(value)
    if is_subclass(Struct, cls):
        return {name: item for name, item in structs.asdict(value).items() if _is_public(name)}
    if type(fields := _class_attribute(cls, "__pydantic_fields__")) is dict:
        return Items(dict, _model_fields(value, fields))
    if type(fields := _class_attribute(cls, "__dataclass_fields__")) is dict:
        present = ((name, stored(value, name, _MISSING)) for name in fields if _is_public(name))
        return Items(dict, (pair for pair in present if pair[1] is not _MISSING))
    if is_subclass(Enum, cls):
        return stored(value, "_value_", UNSUPPORTED)
    if is_subclass(dict, cls):
        return Items(dict, iter(dict.items(value)))
    for collection in (list, tuple, set, frozenset):
        if is_subclass(collection, cls):
            return Items(list, collection.__iter__(value))
    return _plain_form(value)


def _is_public(name: Any) -> bool:
    return type(name) is str and not name.startswith("_")


def _model_fields(model: Any, fields: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    for name, info in fields.items():
        if _is_public(name) and stored(info, "exclude") is not True:
            yield name, stored(model, name, UNSUPPORTED)
    if type(extra := stored(model, "__pydantic_extra__")) is dict:
        yield from extra.items()


def _plain_form(value: Any) -> Any:
    cls = type(value)
    if cls is date or (cls is time and has_plain_zone(value)):
        return value.isoformat()
    if cls is timedelta:
        return value.total_seconds()
    if (
        cls is PosixPath
        or cls is PurePosixPath
        or (cls is Decimal and value.__sizeof__() < _MAX_DECIMAL_BYTES)
    ):
        return str(value)
    if cls is AnyUrl or cls is AnyHttpUrl or cls is HttpUrl:
        return str(value)
    return UNSUPPORTED
