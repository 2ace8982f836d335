"""Changing or removing profiles in a baseline's text, and nothing else."""

from collections.abc import Collection, Mapping, MutableMapping
from typing import Any

import tomlkit
from tomlkit.items import AoT, Comment, Item, Table, Whitespace

from bonsai_eval.analysis.baseline import SCHEMA_VERSION

Figures = dict[str, str | float | None]  # None: leave the key out.


def with_profile(text: str, index: int | None, figures: Figures, tasks: Mapping[str, Figures]) -> str:
    """Set these keys and tasks in the profile at `index`, or else in a new one at the end."""
    document = tomlkit.parse(text if not text or text.endswith("\n") else f"{text}\n")
    if "schema_version" not in document:
        return with_profile(f"schema_version = {SCHEMA_VERSION}\n{text}", index, figures, tasks)
    if document.get("profiles") == []:
        del document["profiles"]
    profiles = document.get("profiles")
    if index is None and (profiles is None or isinstance(profiles, AoT)):
        return f"{tomlkit.dumps(document).rstrip()}\n\n{_new_profile(figures, tasks)}"
    assert profiles is not None
    if index is None:
        profiles.append(tomlkit.inline_table())
    _update(profiles[-1 if index is None else index], figures, tasks)
    return tomlkit.dumps(document)


def without_suites(text: str, suites: Collection[str]) -> str:
    """Remove these suites' profiles with the comments above them, except those that head the file."""
    document = tomlkit.parse(text)
    profiles: Any = document["profiles"]
    for index in reversed(range(len(profiles))):
        if profiles[index].get("suite") in suites:
            above_next = _take_closing_comments(profiles[index])
            del profiles[index]
            if index:
                _close_with(profiles[index - 1], above_next)
            elif above_next and profiles:
                profiles[0].trivia.indent = "".join(line.as_string() for line in above_next)
    return tomlkit.dumps(document)


def _new_profile(figures: Figures, tasks: Mapping[str, Figures]) -> str:
    profile = {**_known(figures), "tasks": {id: _known(task) for id, task in tasks.items()}}
    return tomlkit.dumps({"profiles": [profile]})


def _update(profile: Any, figures: Figures, tasks: Mapping[str, Figures]) -> None:
    closing = _take_closing_comments(profile)
    _set(profile, figures)
    if isinstance(profile, Table) and any(key and key.is_dotted() for key, _ in profile.value.body):
        profile.pop("tasks", None)  # tomlkit cannot add a table to those spelt `tasks.ID.passed = 1`.
    if "tasks" not in profile:
        profile["tasks"] = {id: _known(task) for id, task in tasks.items()}
    else:
        _drop_all_but(profile["tasks"], tasks)
        for id, task in tasks.items():
            if id in profile["tasks"]:
                _set(profile["tasks"][id], task)
            else:
                profile["tasks"][id] = _known(task)
    _close_with(profile, closing)


def _drop_all_but(recorded: Any, tasks: Mapping[str, Figures]) -> None:
    above = ""
    for id, table in list(recorded.items()):
        if id not in tasks:
            above = "".join(line.as_string() for line in _take_closing_comments(table))
            del recorded[id]
        elif above:
            table.trivia.indent = above.lstrip("\n") + table.trivia.indent
            above = ""


def _set(table: MutableMapping[str, Any], figures: Figures) -> None:
    for key, value in figures.items():
        if value is None:
            table.pop(key, None)
        elif table.get(key) != value:
            table[key] = value


def _known(figures: Figures) -> Figures:
    return {key: value for key, value in figures.items() if value is not None}


# tomlkit files the comments above a header under the table before it. They are lifted out while
# that table changes, so that they stay above the header that they describe.


def _last_table(table: Table) -> Table:
    key, last = next(((key, item) for key, item in reversed(table.value.body) if key), (None, None))
    return _last_table(last) if key and not key.is_dotted() and isinstance(last, Table) else table


def _take_closing_comments(table: object) -> list[Item]:
    body = _last_table(table).value.body if isinstance(table, Table) else []
    closing: list[Item] = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        closing.insert(0, body.pop()[1])
    return closing


def _close_with(table: object, closing: list[Item]) -> None:
    if isinstance(table, Table):
        _take_closing_comments(table)
        _last_table(table).value.body.extend((None, line) for line in closing)
