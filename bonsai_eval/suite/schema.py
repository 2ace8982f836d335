"""The JSON Schema of suite files, with the looser forms that `[task_defaults]` and data sets allow."""

from typing import Any

from pydantic.json_schema import JsonSchemaValue

from bonsai_eval.documents.schema import toml_schema
from bonsai_eval.suite.document import SuiteDocument


def _or(schema: Any, placeholder: JsonSchemaValue) -> Any:
    """A copy of a task's schema in which a placeholder may stand for any value that a cell can give."""
    if isinstance(schema, list):
        return [_or(each, placeholder) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {name: _or(value, placeholder) for name, value in schema.items() if name != "discriminator"}
    if "$ref" in copy:
        copy["$ref"] += "Template"
    if "enum" in copy or copy.get("type") in ("array", "boolean", "integer", "number"):
        return {"anyOf": [copy, placeholder]} | {name: copy[name] for name in copy.keys() & {"description"}}
    return copy


def suite_schema() -> JsonSchemaValue:
    schema = toml_schema(SuiteDocument, "A suite for bonsai eval")
    task = schema["$defs"]["Task"]
    shared = {name: value for name, value in task["properties"].items() if name != "id"}
    schema["properties"]["task_defaults"] |= {"properties": shared, "additionalProperties": False}
    prompted = {"anyOf": [{"required": ["prompt"]}, {"required": ["prompt_file"]}]}
    schema["if"] = {"required": ["task_defaults"], "properties": {"task_defaults": prompted}}
    schema["else"] = {"properties": {"tasks": {"items": prompted}}}
    placeholder = {"type": "string", "pattern": "^\\{.+\\}$"}
    file = {"type": "string", "description": "A CSV or JSON Lines file, relative to the suite file."}
    keys = {"file": file, **{name: _or(value, placeholder) for name, value in task["properties"].items()}}
    keys["encoding"] = {
        "type": "string",
        "description": 'The encoding of a `file` with no byte order mark, such as "windows-1252" for the '
        'plain "CSV" of a Western Excel. By default, UTF-8.',
    }
    dataset = {"type": "object", "properties": keys, "required": ["file"], "additionalProperties": False}
    schema["properties"]["datasets"]["items"] = dataset
    schema["$defs"] |= {f"{name}Template": _or(table, placeholder) for name, table in schema["$defs"].items()}
    schema["required"].remove("tasks")
    schema["anyOf"] = [{"required": ["tasks"]}, {"required": ["datasets"]}]
    return schema
