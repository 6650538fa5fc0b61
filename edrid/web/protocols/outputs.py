"""What the protocols ask of an agent's output schema."""

from typing import Any


def is_object(schema: dict[str, Any] | None) -> bool:
    if schema and "$ref" in schema:  # a model that holds others of its own type
        schema = schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2])
    return schema is not None and schema.get("type") == "object"
