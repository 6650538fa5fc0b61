"""`/openapi.json`, built from the same types that decode the requests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import msgspec

from edrid.encoding import adapter
from edrid.router import ApiRoute
from edrid.runs import Binary
from edrid.web.decoding import is_moment
from edrid.web.operations import IN_QUERY, Operation

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


def describe_types(types: list[Any]) -> tuple[dict[Any, Json], Json]:
    """Each type's schema, and the components that those refer to."""
    models: Json = {}

    def describe_other(annotation: Any) -> Json:
        schema = adapter(annotation).json_schema(ref_template=_REFERENCE.format(name="pydantic.{model}"))
        models.update({f"pydantic.{name}": each for name, each in schema.pop("$defs", {}).items()})
        return schema

    references, components = msgspec.json.schema_components(
        types, schema_hook=describe_other, ref_template=_REFERENCE
    )
    return dict(zip(types, references, strict=True)), components | models


def document(operations: Iterable[Operation], has_keys: bool) -> Json:
    operations = list(operations)
    types = [each for o in operations for each in (o.fields, o.answer, o.error, *o.other_answers.values())]
    types = list(dict.fromkeys(each for each in (*types, Binary) if each is not None))
    schemas, components = describe_types(types)
    file = _resolved(schemas[Binary], components)
    file["required"].remove("kind")  # msgspec needs no tag where there is no other struct to choose
    file["properties"]["data"]["pattern"] = _BASE64  # `contentEncoding` alone binds nobody
    paths: dict[str, Json] = {}
    names: Counter[str] = Counter()
    for operation in operations:
        names[name := operation.name] += 1  # an application's `/health` has the name of `/healthz`
        operation = replace(operation, name=name if names[name] == 1 else f"{name}-{names[name]}")
        operation = operation if has_keys else replace(operation, scope=None)
        path = operation.path.replace(":path}", "}")
        paths.setdefault(path, {})[operation.method.lower()] = _describe(operation, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "edrid", "version": version("edrid")},
        "paths": paths,
        "components": {
            "schemas": components,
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
        "parameters": [],
        "responses": responses,
    }
    whole = {} if operation.fields is None else _resolved(schemas[operation.fields], components)
    properties = {
        # msgspec leaves the format out where the offset is optional.
        name: schema | {"format": "date-time"} if is_moment(operation.fields, name) else schema
        for name, schema in whole.get("properties", {}).items()
    }
    for name in operation.headers:  # one that stands for a field takes that field's place
        schema = _not_null(properties.pop(name.lower().replace("-", "_"), {"type": "string"}))
        described["parameters"].append({"name": name, "in": "header", "schema": schema})
    for name in ApiRoute(operation.path, operation.method, "", "").parameters:
        schema = _not_null(properties.pop(name, {"type": "string"}))
        described["parameters"].append({"name": name, "in": "path", "required": True, "schema": schema})
    required = [name for name in whole.get("required", ()) if name in properties]
    if operation.method in IN_QUERY:
        described["parameters"] += [
            {"name": name, "in": "query", "required": name in required, "schema": _not_null(schema)}
            for name, schema in properties.items()
        ]
    elif whole:
        body = whole | {"properties": properties, "required": required}
        described["requestBody"] = {
            "required": bool(required),
            "content": {"application/json": {"schema": body}},
        }
    return described


def _resolved(schema: Json, components: dict[str, Json]) -> Json:
    return components[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _not_null(schema: Json) -> Json:
    """A URL has no null: the parameter is left out."""
    if "anyOf" not in schema:
        return schema
    choices = [each for each in schema["anyOf"] if each != {"type": "null"}]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return rest | (choices[0] if len(choices) == 1 else {"anyOf": choices})
