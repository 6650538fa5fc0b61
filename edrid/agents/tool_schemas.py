"""Pydantic AI rewrites every tool's schema for the provider at every request. Here it does so once."""

from functools import cache, lru_cache
from typing import Any

from pydantic_ai.profiles import JsonSchemaTransformer, ModelProfile
from pydantic_core import from_json, to_json

_MOST_SCHEMAS = 4096


def remembering_schemas(profile: ModelProfile) -> ModelProfile:
    """For a model's `profile` argument."""
    if transformer := profile.get("json_schema_transformer"):
        return profile | {"json_schema_transformer": _remembering(transformer)}
    return profile


@cache
def _remembering(transformer: Any) -> type[JsonSchemaTransformer]:
    # Schemas are kept as JSON, since a tool's `prepare` or the model may change the dicts.
    @lru_cache(_MOST_SCHEMAS)
    def rewritten(schema: bytes, strict: bool | None) -> tuple[bytes, bool]:
        original = transformer(from_json(schema), strict=strict)
        return to_json(original.walk()), original.is_strict_compatible

    class Remembering(transformer):  # type: ignore[misc]
        def __init__(self, schema: dict[str, Any], *, strict: bool | None = None) -> None:
            self._rewritten, self.is_strict_compatible = rewritten(to_json(schema), strict)

        def walk(self) -> Any:
            return from_json(self._rewritten)

    return Remembering
