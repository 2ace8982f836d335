"""Finding every mistake in a document that failed validation.

pydantic builds nothing above a bad value, so one typo would hide the rules of every table around it.
Here each table is validated alone, and a bad one is rebuilt from its good keys for its rules to run on.
"""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.core.text import suggest
from bonsai_eval.documents import shapes
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import broken_rules, own_mistakes
from bonsai_eval.documents.wording import explain, shown


def diagnose(
    model: type[Spec], data: dict[str, Any], folder: Path, refusals: Mapping[str, str]
) -> list[Mistake]:
    diagnosis = _Diagnosis(folder, refusals)
    diagnosis.table(model, data, ())
    return diagnosis.mistakes


class _Diagnosis:
    def __init__(self, folder: Path, refusals: Mapping[str, str]) -> None:
        self.mistakes: list[Mistake] = []
        self._folder = folder
        self._refusals = refusals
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
        # A list past its limit is refused for that alone: examining it is what the limit is there to avoid.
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
                values[name] = shapes.field_adapter(model, name).validate_python(data[name])
        return _partial(model, values, unreadable)

    def _reported_below(self, key: Key, place: Key) -> bool:
        """Whether the error lies in a nested table, which has given its own account of it."""
        ends = range(1, len(place) + 1)
        return place[-1:] != ("[key]",) and any((*key, *place[:end]) in self._examined for end in ends)

    def _with_tables(self, annotation: Any, value: Any, key: Key) -> Any:
        """The value, with each table in it examined and turned into its model."""
        if isinstance(value, list) and (item := shapes.item_annotation(annotation, list)):
            return [self._with_tables(item, entry, (*key, index)) for index, entry in enumerate(value)]
        if isinstance(value, dict) and (item := shapes.item_annotation(annotation, dict)):
            return {name: self._with_tables(item, entry, (*key, name)) for name, entry in value.items()}
        if isinstance(value, dict) and (models := shapes.table_models(annotation)):
            self._examined.add(key)
            if model := models[0] if len(models) == 1 else self._member(shapes.by_type(models), value, key):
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
        names = [part for part in key if isinstance(part, str)]
        if refusal := self._refusals.get(".".join(names[-2:]), self._refusals.get(names[-1])):
            self.mistakes.append(Mistake(key, f"`{names[-1]}` {refusal}", "remove it"))
            return None
        nearest, fix = _nearest_key(model, names[-1])
        self.mistakes.append(Mistake(key, "unknown key", fix))
        return nearest


@lru_cache(maxsize=1024)
def _nearest_key(model: type[Spec], name: str) -> tuple[str | None, str]:
    near = difflib.get_close_matches(name.lower(), model.model_fields, n=1)
    return near[0] if near else None, suggest(name.lower(), model.model_fields)


def _partial(model: type[Spec], values: dict[str, Any], unreadable: set[str]) -> Spec:
    table = model.model_construct(set(values), **shapes.defaults(model) | values)
    for name in unreadable:
        vars(table).pop(name, None)
    return table
