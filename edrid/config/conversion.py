"""Turns TOML tables into typed objects, one key at a time so that an error can name it."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from edrid.config.mistakes import mistake, suggest
from edrid.config.variables import Substituted

T = TypeVar("T")

_TOML_WORDS = {" | null": "", "`object`": "a table", "`array`": "a list", "`str`": "text"}


def convert(value: Any, annotation: type[T], key: str) -> T:
    """`value` as `annotation`, which may be a struct or a dataclass. `key` is its place in the file."""
    converted: T = _convert(value, annotation, key)
    return converted


def _fields(annotation: Any) -> dict[str, tuple[str, Any, bool]] | None:
    """Attribute, type and whether it is required, by key, if `annotation` stands for a table."""
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return {f.encode_name: (f.name, f.type, f.required) for f in msgspec.structs.fields(annotation)}
    if dataclasses.is_dataclass(annotation):
        hints = get_type_hints(annotation)
        return {f.name: (f.name, hints[f.name], False) for f in dataclasses.fields(annotation)}
    return None


def _convert(value: Any, annotation: Any, key: str) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(value, dict) and (fields := _fields(annotation)) is not None:
        return _convert_table(value, annotation, fields, key)
    if isinstance(value, dict) and origin is dict:
        return {name: _convert(each, arguments[1], f"{key}.{name}") for name, each in value.items()}
    if isinstance(value, list) and origin is list:
        return [_convert(each, arguments[0], key) for each in value]
    if origin is Literal and isinstance(value, str):
        if (word := value.strip().lower()) not in arguments:
            raise mistake(key, f"{value!r} is not a choice. {suggest(value, arguments)}")
        return word
    if annotation is Any:
        return plain(value)
    try:
        # What came from a variable is text, whatever it stands for.
        strict = not isinstance(value, Substituted)
        return msgspec.convert(plain(value), annotation, strict=strict, dec_hook=_path)
    except msgspec.ValidationError as error:
        problem = str(error)
        for word, toml_word in _TOML_WORDS.items():
            problem = problem.replace(word, toml_word)
        if problem.endswith("got text"):
            problem += ". Put it in [brackets]" if origin is list else ". Write it without quotes"
        raise mistake(key, f"{problem[0].lower()}{problem[1:]}.") from None


def _convert_table(
    table: dict[str, Any], cls: Any, fields: dict[str, tuple[str, Any, bool]], key: str
) -> Any:
    values = {}
    for name, value in table.items():
        place = f"{key}.{name}" if key else name
        if name not in fields:
            raise mistake(place, f"unknown key. {suggest(name, fields)}")
        attribute, annotation, _ = fields[name]
        values[attribute] = _convert(value, annotation, place)
    for name, (_, _, required) in fields.items():
        if required and name not in table:
            raise mistake(key, f"add the key {name!r}, which is required.")
    try:
        return cls(**values)
    except ValueError as error:
        raise mistake(key, str(error)) from None


def _path(annotation: type, value: Any) -> Path:
    if annotation is not Path or not isinstance(value, str) or not value:
        raise ValueError("Expected a path in quotes")
    return Path(value).expanduser()


def plain(value: Any) -> Any:
    """`value` with ordinary strings in place of substituted ones."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, Substituted) else value
