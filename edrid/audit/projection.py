"""Reading the application's objects as data, without running their code.

Values come straight from an object's storage, so properties, serializers and `__getattribute__` never run.
"""

from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from edrid.audit.normalization import UNSUPPORTED, has_plain_zone

_MAX_ITEMS = 4096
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
    """The attribute `name`, if it is plain data in a slot, in the instance or on the class."""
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
    if (names := _field_names(cls)) is not None:
        return {
            name: stored(value, name, UNSUPPORTED)
            for name in names
            if type(name) is str and not name.startswith("_")
        }
    if is_subclass(Enum, cls):
        return stored(value, "_value_", UNSUPPORTED)
    if cls is set or cls is frozenset:
        return list(islice(value, _MAX_ITEMS))
    if cls is date or (cls is time and has_plain_zone(value)):
        return value.isoformat()
    if cls is timedelta:
        return value.total_seconds()
    if cls is Decimal and value.__sizeof__() < 1024:
        return str(value)
    return UNSUPPORTED


def _field_names(cls: type) -> Any:
    for attribute in ("__struct_fields__", "__pydantic_fields__", "__dataclass_fields__"):
        declared = _class_attribute(cls, attribute)
        if type(declared) is tuple or type(declared) is dict:
            return declared
    return None
