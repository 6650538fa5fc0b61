"""Bodies and query strings as events, or the reason why not."""

import codecs
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from starlette.requests import ClientDisconnect, Request

from edrid.config import suggest
from edrid.encoding import convert, public_fields
from edrid.errors import BadRequest, Invalid, TooLarge
from edrid.router import Event

EventT = TypeVar("EventT", bound=Event[Any])
T = TypeVar("T")

MOST_DEPTH = 64
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over {limit} bytes. Send less, or raise server.max_body_bytes.")


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise _too_large(limit)
            chunks.append(chunk)
    except ClientDisconnect:
        raise BadRequest("The connection closed before the body ended.") from None
    return b"".join(chunks)


def parse_object(data: bytes) -> dict[str, Any]:
    """A JSON object, whatever the content type claims. Nothing at all counts as an empty one."""
    too_deep = BadRequest(f"The JSON is nested more than {MOST_DEPTH} deep.", kind="too-deep")
    try:
        value = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
    except RecursionError:
        raise too_deep from None
    except UnicodeDecodeError:
        raise BadRequest("The body is not UTF-8. Send JSON in UTF-8.") from None
    except msgspec.DecodeError as error:
        hint = " It may hold half of a surrogate pair, which is not text." if _SURROGATE.search(data) else ""
        raise BadRequest(f"The body is not valid JSON: {error}.{hint}") from None
    if not isinstance(value, dict):
        raise Invalid('The body must be a JSON object, such as {"prompt": "Hello"}.')
    level: list[Any] = [value] if data.count(b"{") + data.count(b"[") > MOST_DEPTH else []
    for _ in range(MOST_DEPTH):
        inner = (each for outer in level for each in (outer.values() if type(outer) is dict else outer))
        if not (level := [each for each in inner if type(each) in (dict, list)]):
            return value
    raise too_deep


def checked(value: Any, annotation: type[T]) -> T:
    try:
        return convert(value, annotation)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: Exception) -> Invalid:
    return Invalid(f"{str(error).replace('`$.', '`')[:500].removesuffix('.')}.")


@cache
def _kinds(event_type: type[msgspec.Struct]) -> dict[str, tuple[type, ...]]:
    """What each field may be, by its name in a request."""
    info: Any = inspect.type_info(public_fields(event_type))
    return {field.encode_name: tuple(map(type, _members(field.type))) for field in info.fields}


def _members(annotation: inspect.Type) -> list[inspect.Type]:
    if isinstance(annotation, inspect.Metadata):
        return _members(annotation.type)
    if isinstance(annotation, inspect.UnionType):
        return [member for each in annotation.types for member in _members(each)]
    return [annotation]


def is_moment(struct: type[msgspec.Struct], name: str) -> bool:
    """Whether the field takes a date and time, and no other text."""
    kinds = _kinds(struct)[name]
    return inspect.DateTimeType in kinds and inspect.StrType not in kinds


def query_fields(request: Request, event_type: type[Event[Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in request.query_params:
        values, kinds = request.query_params.getlist(name), _kinds(event_type).get(name, ())
        if inspect.DateTimeType in kinds:  # an offset's `+` that was not URL-encoded arrives as a space
            values = [re.sub(r"([T ]\d\d:\d\d[\d:.]*) (?=\d\d:?\d\d$)", r"\1+", value) for value in values]
        if any(issubclass(kind, inspect.CollectionType) for kind in kinds):
            fields[name] = values
        elif len(values) > 1:
            raise Invalid(f"The query gives {name[:64]!r} more than once.")
        else:
            fields[name] = values[0]
    return fields


def build_event(event_type: type[EventT], json: Mapping[str, Any], text: Mapping[str, Any] = {}) -> EventT:
    """`json` holds typed values, and `text` those from the path, the query and headers."""
    kinds = _kinds(event_type)
    for name in (*json, *text):
        if name not in kinds:
            raise Invalid(
                f"There is no field {name[:64]!r}. {suggest(name[:64], kinds)}", kind="unknown-field"
            )
    try:
        typed = {name: _from_text(event_type, name, value) for name, value in text.items()}
        for name in json.keys() & text.keys():
            if json[name] not in (typed[name], text[name]):
                raise Invalid(f"The body's {name!r} differs from the one in the URL or the headers.")
        fields = convert({**json, **typed}, public_fields(event_type))
        return event_type(**msgspec.structs.asdict(fields))
    except ValueError as error:  # msgspec's own, or one from the event's __post_init__
        raise _invalid(error) from None


def _from_text(event_type: type[Event[Any]], name: str, value: Any) -> Any:
    if inspect.StrType in (kinds := _kinds(event_type)[name]):
        return value
    annotation = next(f.type for f in msgspec.structs.fields(event_type) if f.encode_name == name)
    try:
        converted = convert(value, annotation, strict=inspect.DateTimeType in kinds)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error} - at `{name}`") from None
    if converted is None:
        raise ValueError(f"A URL has no null. Leave `{name}` out")
    return converted
