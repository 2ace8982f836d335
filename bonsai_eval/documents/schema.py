"""The JSON Schema of a TOML document. It has keys and types; only the loader checks the other rules."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class _ForToml(GenerateJsonSchema):
    """Leaves out null, which TOML lacks, so that an editor does not offer it."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        factory: Any = schema.get("default_factory")
        default = factory() if factory else schema.get("default")
        # A default table may hold nulls.
        shown = isinstance(default, str | int | float) or (isinstance(default, list) and default)
        return self.generate_inner(schema["schema"]) | ({"default": default} if shown else {})

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def toml_schema(model: type[BaseModel], title: str) -> JsonSchemaValue:
    """In draft 7, which is the one that TOML editors read."""
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
    return heading | model.model_json_schema(schema_generator=_ForToml) | heading
