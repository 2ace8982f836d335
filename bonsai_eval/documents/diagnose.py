"""Finding every mistake in a document that failed validation, and saying each in TOML's terms.

pydantic builds nothing above a bad value, so one typo would hide the rules of every table around it.
Here each table is validated alone, and a bad one is rebuilt from its good keys for its rules to run on.
"""

import ast
import difflib
import json
from collections.abc import Collection
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import broken_rules, own_mistakes

_EXPECTED = {
    "string_type": "a string",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "an array",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
}
_BOUNDS = {
    "greater_than": "more than {gt:,}",
    "greater_than_equal": "at least {ge:,}",
    "less_than": "less than {lt:,}",
    "less_than_equal": "at most {le:,}",
}


def diagnose(
    model: type[Spec], data: dict[str, Any], folder: Path, unsupported: Collection[str] = ()
) -> list[Mistake]:
    """The keys in `unsupported` are refused as such, and not taken for typos."""
    diagnosis = _Diagnosis(folder, unsupported)
    diagnosis.table(model, data, ())
    return diagnosis.mistakes


class _Diagnosis:
    def __init__(self, folder: Path, unsupported: Collection[str]) -> None:
        self.mistakes: list[Mistake] = []
        self._folder = folder
        self._unsupported = unsupported
        self._examined: set[Key] = set()

    def table(self, model: type[Spec], data: dict[str, Any], key: Key) -> Spec:
        try:
            table = model.model_validate(data)
        except ValidationError as failure:
            table = self._salvage(model, data, key, failure.errors(include_url=False))
            self.mistakes += own_mistakes(table, self._folder, key)
        else:
            self.mistakes += broken_rules(table, self._folder, key)
        return table

    def _salvage(self, model: type[Spec], data: dict[str, Any], key: Key, errors: list[ErrorDetails]) -> Spec:
        fields = model.model_fields
        unknown = [] if model.model_config.get("extra") == "ignore" else [n for n in data if n not in fields]
        meant = {self._unknown_key(model, (*key, name)) for name in unknown}
        # Skip the items of a list that is too long, since the limit exists to bound that work.
        too_long = {error["loc"] for error in errors if error["type"] == "too_long"}
        values = {
            name: self._with_tables(fields[name].annotation, value, (*key, name))
            for name, value in data.items()
            if name in fields and (name,) not in too_long
        }
        unreadable = {name for name in fields if name in meant and name not in data}
        for error in errors:
            place = error["loc"]
            if error["type"] == "extra_forbidden" or self._reported_below(key, place):
                continue
            if error["type"] != "missing":
                self.mistakes.append(
                    Mistake((*key, *(part for part in place if part != "[key]")), *explain(error))
                )
            elif place[0] not in meant:
                self.mistakes.append(Mistake((*key, *place), "is required", "add it"))
            unreadable.update(map(str, place[:1]))
        for name in values.keys() - {error["loc"][0] for error in errors if error["loc"]}:
            with suppress(ValidationError):
                values[name] = field_adapter(model, name).validate_python(data[name])
        return _partial(model, values, unreadable)

    def _reported_below(self, key: Key, place: Key) -> bool:
        """Whether the error lies in a nested table, which has already reported it."""
        ends = range(1, len(place) + 1)
        return place[-1:] != ("[key]",) and any((*key, *place[:end]) in self._examined for end in ends)

    def _with_tables(self, annotation: Any, value: Any, key: Key) -> Any:
        """The value, with each table in it examined and turned into its model."""
        if isinstance(value, list) and (item := item_annotation(annotation, list)):
            return [self._with_tables(item, entry, (*key, index)) for index, entry in enumerate(value)]
        if isinstance(value, dict) and (item := item_annotation(annotation, dict)):
            return {name: self._with_tables(item, entry, (*key, name)) for name, entry in value.items()}
        if isinstance(value, dict) and (models := table_models(annotation)):
            self._examined.add(key)
            if model := models[0] if len(models) == 1 else self._member(by_type(models), value, key):
                return self.table(model, value, key)
            return _partial(models[0], {}, set(models[0].model_fields))
        return value

    def _member(self, models: dict[str, type[Spec]], data: dict[str, Any], key: Key) -> type[Spec] | None:
        name = data.get("type")
        if isinstance(name, str) and name in models:
            return models[name]
        if name is None and (near := difflib.get_close_matches("type", data, n=1)):
            self.mistakes.append(Mistake((*key, near[0]), "unknown key", "did you mean `type`?"))
        elif name is None:
            self.mistakes.append(Mistake((*key, "type"), "is required", suggest("", models)))
        else:
            self.mistakes.append(
                Mistake((*key, "type"), f"unknown type {shown(name)}", suggest(str(name), models))
            )
        return None

    def _unknown_key(self, model: type[Spec], key: Key) -> str | None:
        """Report it, and return the key that was probably meant."""
        if (name := str(key[-1])) in self._unsupported:
            self.mistakes.append(Mistake(key, f"`{name}` is unsupported", "remove it"))
            return None
        nearest, fix = _nearest_key(model, name)
        self.mistakes.append(Mistake(key, "unknown key", fix))
        return nearest


@lru_cache(maxsize=1024)
def _nearest_key(model: type[Spec], name: str) -> tuple[str | None, str]:
    near = difflib.get_close_matches(name.lower(), model.model_fields, n=1)
    return near[0] if near else None, suggest(name.lower(), model.model_fields)


def _partial(model: type[Spec], values: dict[str, Any], unreadable: set[str]) -> Spec:
    table = model.model_construct(set(values), **defaults(model) | values)
    for name in unreadable:
        vars(table).pop(name, None)
    return table


def explain(error: ErrorDetails) -> tuple[str, str]:
    """The cause of a pydantic error, and its fix."""
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    # A variable's value may be a secret.
    hidden = "env" in error["loc"] and not isinstance(value, dict | list | bool)
    if kind in _EXPECTED and hidden:
        return f"must be {_EXPECTED[kind]}", _conversion(error)
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {shown(value)}", _conversion(error)
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind].format(**context)}, not {shown(value)}", ""
    if kind == "literal_error":
        valid = ast.literal_eval(f"[{context['expected'].replace(' or ', ', ')}]")
        return f"{shown(value)} is not a valid value", suggest(str(value).lower(), map(str, valid))
    if kind == "value_error":
        quotable = isinstance(value, str) and value.strip() and not hidden
        return str(context["error"]), f"found {shown(value)}" if quotable else ""
    if kind in ("too_short", "string_too_short") and context["min_length"] == 1:
        return "must not be empty", ""
    if kind in ("too_long", "string_too_long"):
        return f"has length {len(value):,}, over the limit of {context['max_length']:,}", ""
    return error["msg"].replace("Input should", "must"), ""


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "an array"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number that large"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _conversion(error: ErrorDetails) -> str:
    expected, value = _EXPECTED[error["type"]], error["input"]
    if expected == "an array":
        return "write its header as [[name]]" if isinstance(value, dict) else "put it in square brackets"
    if expected == "a table":
        if not isinstance(value, list):
            return ""
        in_an_array = error["loc"] and isinstance(error["loc"][-1], int)
        return "write it in braces, as { key = value }" if in_an_array else "write its header as [name]"
    if expected == "a string":
        return "put it in quotes"
    return "write it without quotes" if isinstance(value, str) else ""


def alternatives(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def table_models(annotation: Any) -> list[type[Spec]]:
    kinds = alternatives(annotation)
    return [
        kind for kind in kinds if not get_origin(kind) and isinstance(kind, type) and issubclass(kind, Spec)
    ]


def item_annotation(annotation: Any, container: type) -> Any:
    """What the annotation's list or dict holds; None if it allows no such container."""
    return next(
        (get_args(kind)[-1] for kind in alternatives(annotation) if get_origin(kind) is container), None
    )


def choices(annotation: Any) -> list[Any]:
    return [
        choice
        for kind in alternatives(annotation)
        if get_origin(kind) is Literal
        for choice in get_args(kind)
    ]


def by_type(models: list[type[Spec]]) -> dict[str, type[Spec]]:
    """The members of a union, by the value of their `type` key."""
    return {name: model for model in models for name in choices(model.model_fields["type"].annotation)}


@cache
def field_adapter(model: type[Spec], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[name].rebuild_annotation())


@cache
def defaults(model: type[Spec]) -> dict[str, Any]:
    """A model's default values. They are cached, because pydantic inspects each factory on every use."""
    return vars(model.model_construct())
