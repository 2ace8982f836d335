"""A tool's arguments: as the model is shown them, and as they are read back."""

import json
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bonsai_eval.agents.tools.base import A, Arguments, Refused, Tool, Verbatim
from bonsai_eval.core.messages import ToolSpec
from bonsai_eval.core.text import clip, suggest

_MAX_MISTAKES_SHOWN = 5


def spec_of(tool: Tool[Any]) -> ToolSpec:
    arguments: type[Arguments] = tool.arguments
    return tool.own_spec or _spec(tool.name, tool.description, arguments, tool.brief)


@cache
def _spec(name: str, description: str, arguments: type[Arguments], brief: bool) -> ToolSpec:
    arguments.model_rebuild()  # This takes a lock. Left to `model_json_schema`, threads would race.
    schema = arguments.model_json_schema()
    schema.pop("description", None)
    text = description.partition(". ")[0].rstrip(".") + "." if brief else description
    return ToolSpec(name, text, _compact(schema, schema.pop("$defs", {}), brief))


def _compact(schema: dict[str, Any], definitions: dict[str, Any], brief: bool) -> dict[str, Any]:
    """Every request pays for the schema, and small servers follow neither references nor nullable unions."""
    node = dict(schema)
    choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del node["anyOf"]
        node |= choices[0]
    if reference := node.pop("$ref", None):
        node |= definitions[reference.rpartition("/")[2]]
    for noise in ("title", "additionalProperties", *(("description",) if brief else ())):
        node.pop(noise, None)
    if not node.get("default"):
        node.pop("default", None)
    if "items" in node:
        node["items"] = _compact(node["items"], definitions, brief)
    if "properties" in node:
        node["properties"] = {k: _compact(v, definitions, brief) for k, v in node["properties"].items()}
    return node


def parse_arguments(model: type[A], text: str) -> A:
    if model is Verbatim:
        return model.model_construct(text=text)
    try:
        given = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "too large or too deeply nested"
        raise Refused(f"the arguments are not valid JSON ({cause}). Send the whole call again.") from None
    if not isinstance(given, dict):
        raise Refused("the arguments must be a JSON object.")
    try:
        # Models write null for an argument that they mean to leave out.
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        mistakes = [_explain(model, mistake) for mistake in error.errors()[:_MAX_MISTAKES_SHOWN]]
        raise Refused("invalid arguments. " + " ".join(mistakes)) from None


def _explain(model: type[Arguments], mistake: ErrorDetails) -> str:
    place = clip(".".join(map(str, mistake["loc"])), 100)
    if mistake["type"] == "missing":
        return f"`{place}` is required."
    if mistake["type"] == "extra_forbidden" and len(mistake["loc"]) == 1:
        return f"`{place}` is unknown ({suggest(place, model.model_fields)})."
    cause = mistake["msg"].removeprefix("Value error, ")
    return f"`{place}`: {cause}." if place else f"{cause}."
