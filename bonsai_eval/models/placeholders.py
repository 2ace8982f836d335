"""What a mock run makes up for a typed side request or an embedding, if the script says nothing."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from bonsai_eval.core.text import Json

DEFAULT_DIMENSIONS, MOST_DIMENSIONS = 1536, 16_384
_MOST_VALUES = 10_000


def example_of(schema: Json, text: str) -> Any:
    """The plainest value that follows a JSON Schema: the first choice, the least number, false, or `text`."""
    left = _MOST_VALUES

    def value(part: Any) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError("the schema asks for too many values")
        if not isinstance(part, dict):
            return None
        if "$ref" in part:
            return value(reduce(lambda table, key: table[key], part["$ref"].split("/")[1:], schema))
        if "const" in part or "enum" in part:
            return part.get("enum", [part.get("const")])[0]
        if choices := part.get("anyOf") or part.get("oneOf") or part.get("allOf"):
            return None if {"type": "null"} in choices else value(choices[0])
        kind = part.get("type", "object" if "properties" in part else "null")
        match (kind if isinstance(kind, str) else "null" if "null" in kind else kind[0]).lower():
            case "object":
                return {key: value(part.get("properties", {}).get(key)) for key in part.get("required", ())}
            case "array":
                return [value(part.get("items")) for _ in range(int(part.get("minItems", 0)))]
            case "string":
                return text[: int(part.get("maxLength", len(text)))]
            case "integer" | "number":
                return part.get("minimum", part.get("exclusiveMinimum", -1) + 1)
            case other:
                return False if other == "boolean" else None

    return value(schema)


def embeddings_of(texts: Sequence[str], scripted: Mapping[str, list[float]], body: Json) -> list[list[float]]:
    """A vector for each text. Made-up ones count its words, so texts that share words lie close together."""
    first = (body.get("requests") or [body])[0]  # Of a batch in Gemini's format.
    asked = body.get("dimensions") or first.get("outputDimensionality") or DEFAULT_DIMENSIONS
    size = next(map(len, scripted.values()), asked)
    if type(size) is not int or not 0 < size <= MOST_DIMENSIONS or len(texts) > 2048:
        raise ValueError(f"a request may ask for 2,048 vectors of 1 to {MOST_DIMENSIONS:,} dimensions")
    return [
        next((v for key, v in scripted.items() if key in text), []) or _counted(text, size) for text in texts
    ]


def _counted(text: str, size: int) -> list[float]:
    counts = [0] * size
    for word in re.findall(r"\w+", text.casefold()) or [""]:
        counts[zlib.crc32(word.encode()) % size] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]
