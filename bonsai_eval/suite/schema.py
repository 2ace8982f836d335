"""The JSON Schema of suite files. It has their keys and types; only the loader checks the other rules."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from bonsai_eval.suite.document import SuiteDocument


class _ForToml(GenerateJsonSchema):
    """Leaves out null, which TOML lacks, so that an editor does not offer it."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if not isinstance(schema.get("default"), str | int | float):  # A default table may hold nulls.
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = SuiteDocument.model_json_schema(schema_generator=_ForToml)
    task = schema["$defs"]["Task"]
    shared = {name: value for name, value in task["properties"].items() if name != "id"}
    schema["properties"]["task_defaults"] |= {"properties": shared, "additionalProperties": False}
    prompted = {"anyOf": [{"required": ["prompt"]}, {"required": ["prompt_file"]}]}
    schema["if"] = {"required": ["task_defaults"], "properties": {"task_defaults": prompted}}
    schema["else"] = {"properties": {"tasks": {"items": prompted}}}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A suite for bonsai eval"}
    return json.dumps(heading | schema | heading, indent=2) + "\n"
