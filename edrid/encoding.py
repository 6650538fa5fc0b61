"""JSON for structs whose fields may be Pydantic models."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

T = TypeVar("T")


def _encode_other(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64")


@cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def explain(error: ValidationError, where: str = "") -> str:
    """What Pydantic refused, field by field, without quoting the values."""
    problems = [
        ": ".join(filter(None, (".".join(map(str, filter(None, (where, *each["loc"])))), each["msg"])))
        for each in error.errors(include_input=False)[:10]
    ]
    return "; ".join(problems)


def _decode_other(annotation: Any, value: Any) -> Any:
    try:
        return adapter(annotation).validate_json(encode(value))
    except ValidationError as error:
        raise ValueError(explain(error)) from None


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


def to_builtins(value: Any) -> Any:
    """`value` as the dicts, lists and scalars that its JSON would hold."""
    return msgspec.to_builtins(value, enc_hook=_encode_other, str_keys=True)


def convert(value: Any, annotation: type[T], *, strict: bool = True) -> T:
    """Validate decoded JSON. With `strict=False`, text may stand for a number or a boolean."""
    return msgspec.convert(value, annotation, strict=strict, dec_hook=_decode_other, str_keys=True)


@cache
def public_fields(struct: type[msgspec.Struct]) -> type[msgspec.Struct]:
    """A struct with those fields of `struct` that have no leading underscore. It refuses others."""
    fields = [
        (
            each.name,
            each.type,
            msgspec.field(default=each.default, default_factory=each.default_factory, name=each.encode_name),  # type: ignore[call-overload]
        )
        for each in msgspec.structs.fields(struct)
        if not each.name.startswith("_")
    ]
    namespace = {"__doc__": struct.__doc__}
    return msgspec.defstruct(
        struct.__name__,
        fields,
        module=struct.__module__,
        namespace=namespace,
        kw_only=True,
        forbid_unknown_fields=True,
    )


def public(struct: msgspec.Struct) -> dict[str, Any]:
    """The fields of an event that a client sees."""
    names = zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True)
    return {key: getattr(struct, name) for name, key in names if not name.startswith("_")}
