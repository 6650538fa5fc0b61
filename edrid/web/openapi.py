"""`/openapi.json`, built from the same types that decode the requests."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import msgspec

from edrid.encoding import adapter, public_fields
from edrid.router import ApiRoute, Event, api_route, response_type
from edrid.web.events import IN_QUERY

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


class ErrorDetail(msgspec.Struct):
    kind: str
    message: str


class Error(msgspec.Struct):
    error: ErrorDetail


@dataclass(frozen=True)
class Operation:
    """One method on one path. A type in it is one that msgspec or Pydantic can describe."""

    method: str
    path: str
    name: str
    description: str
    scope: str | None = None
    """None for a route that needs no key, and "" for one that takes any key."""
    fields: Any = None
    """A struct of the path's fields and those of the query or the body."""
    answer: Any = dict[str, Any]
    other_media: tuple[str, ...] = ()
    """Media types that a 200 may have, besides JSON or, when `answer` is None, in its place."""
    other_answers: Mapping[str, Any] = field(default_factory=dict)
    error: Any = Error
    headers: tuple[str, ...] = ()


def event_operation(event_type: type[Event[Any]], **extras: Any) -> Operation:
    route = api_route(event_type)
    assert route is not None
    description = inspect.cleandoc(event_type.__doc__ or event_type.__name__)
    fields, answer = public_fields(event_type), response_type(event_type)
    return Operation(
        route.method, route.path, route.resource, description, route.scope, fields, answer, **extras
    )


def document(operations: Iterable[Operation]) -> Json:
    operations = list(operations)
    types = [each for o in operations for each in (o.fields, o.answer, o.error, *o.other_answers.values())]
    types = list(dict.fromkeys(each for each in types if each is not None))
    models: Json = {}

    def describe_other(annotation: Any) -> Json:
        schema = adapter(annotation).json_schema(ref_template=_REFERENCE.format(name="pydantic.{model}"))
        models.update({f"pydantic.{name}": each for name, each in schema.pop("$defs", {}).items()})
        return schema

    references, components = msgspec.json.schema_components(
        types, schema_hook=describe_other, ref_template=_REFERENCE
    )
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, Json] = {}
    for operation in operations:
        path = operation.path.replace(":path}", "}")
        paths.setdefault(path, {})[operation.method.lower()] = _describe(operation, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "edrid", "version": version("edrid")},
        "paths": paths,
        "components": {
            "schemas": components | models,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, schemas: dict[Any, Json], components: Json) -> Json:
    def answer(description: str, annotation: Any) -> Json:
        content = {} if annotation is None else {"application/json": {"schema": schemas[annotation]}}
        return {"description": description, "content": content}

    responses = {"200": answer("The answer.", operation.answer)}
    responses["200"]["content"] |= {media: {} for media in operation.other_media}
    responses |= {
        status: answer("See the description.", each) for status, each in operation.other_answers.items()
    }
    responses |= {status: answer("An error.", operation.error) for status in ("4XX", "5XX")}
    described: Json = {
        "operationId": operation.name,
        "summary": operation.description.partition("\n")[0],
        "description": operation.description,
        "security": []
        if operation.scope is None
        else [{"key": [operation.scope] if operation.scope else []}],
        "parameters": [
            {"name": name, "in": "header", "schema": {"type": "string"}} for name in operation.headers
        ],
        "responses": responses,
    }
    if operation.fields is not None:
        whole = schemas[operation.fields]
        whole = components[whole["$ref"].rpartition("/")[2]] if "$ref" in whole else whole
        in_path = ApiRoute(operation.path, operation.method, "", "").parameters
        in_query = operation.method in IN_QUERY
        rest = {name: each for name, each in whole.get("properties", {}).items() if name not in in_path}
        required = [name for name in whole.get("required", ()) if name in rest]
        for name, schema in whole.get("properties", {}).items():
            if name in in_path or in_query:
                place = "path" if name in in_path else "query"
                needed = name in in_path or name in required
                described["parameters"].append(
                    {"name": name, "in": place, "required": needed, "schema": _not_null(schema)}
                )
        if not in_query:
            body = whole | {"properties": rest, "required": required}
            described["requestBody"] = {
                "required": bool(required),
                "content": {"application/json": {"schema": body}},
            }
    return described


def _not_null(schema: Json) -> Json:
    """A URL has no null: the parameter is left out."""
    if "anyOf" not in schema:
        return schema
    choices = [each for each in schema["anyOf"] if each != {"type": "null"}]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return rest | (choices[0] if len(choices) == 1 else {"anyOf": choices})
