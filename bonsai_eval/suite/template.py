"""A data set's task template: its `{column}` placeholders, and filling them so that a row's text stays text.

Each string is parsed once. A cell is then escaped for the key that it goes into, and never parsed.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from bonsai_eval.core.spec import Mistake, SafePath, Spec
from bonsai_eval.documents.diagnose import alternatives, by_type, item_annotation, shown, table_models
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rows import Number
from bonsai_eval.graders.assertion import Pattern
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.suite.task import Task

Cells = Mapping[str, Any]
Fill = Callable[[Cells], Any]
Escape = Callable[[str], str]
# Chooses a placeholder's escape from the template's text before it. Both raise ValueError(cause, fix).
Syntax = Callable[[str], Escape]

_BRACES = re.compile(r"(\{\{|}}|\{[^{}\n]+}|[{}])")
_WHOLE = re.compile(r"\{([^{}\n]+)}")
_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
# Lists in which an empty cell means that the row has no such item.
_OPTIONAL_ITEMS = {"facts", "not_contains", "not_matches", "tags", "turns"}


class Unfillable(Exception):
    """A row that cannot become a task. The one argument is the `Mistake`."""


class Template:
    """One `[[datasets]]` table without its `file`. `fill` gives a row's `[[tasks]]` table."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.columns: dict[str, list[Key]] = {}  # Each with the keys that use it.
        self.mistakes: list[Mistake] = []
        self.fill: Fill = self._value(table, Task, (), _verbatim)

    def columns_at(self, key: Key) -> list[str]:
        return [name for name, keys in self.columns.items() if any(_overlap(key, each) for each in keys)]

    def _value(self, value: Any, annotation: Any, key: Key, syntax: Syntax) -> Fill:
        if isinstance(value, str):
            return self._string(value, annotation, key, syntax)
        if isinstance(value, list):
            return self._list(value, annotation, key, syntax)
        if isinstance(value, dict):
            return self._table(value, annotation, key)
        return lambda cells: value

    def _table(self, table: dict[str, Any], annotation: Any, key: Key) -> Fill:
        models, model = table_models(annotation), None
        if len(models) == 1:
            model = models[0]
        elif (
            models
            and not (model := by_type(models).get(str(table.get("type"))))
            and "{" in str(table.get("type"))
        ):
            self.mistakes.append(Mistake((*key, "type"), "cannot come from a row", "write it out"))
        entries = []
        for name, value in table.items():
            if model and name in model.model_fields:
                inner = model.model_fields[name].rebuild_annotation()
                syntax = _syntax_of(model, name, inner)
            else:
                inner, syntax = item_annotation(annotation, dict) or Any, _verbatim
            naming = _pointer if name.startswith("/") else _verbatim
            entries.append(
                (self._text(name, (*key, name), naming), self._value(value, inner, (*key, name), syntax))
            )
        return lambda cells: {name(cells): value(cells) for name, value in entries}

    def _list(self, values: list[Any], annotation: Any, key: Key, syntax: Syntax) -> Fill:
        """An item that is only a placeholder stands for every item of a JSON list."""
        inner = item_annotation(annotation, list) or Any
        fills = [self._value(value, inner, (*key, index), syntax) for index, value in enumerate(values)]
        columns = [None if _is_free(inner) else _column_of(value) for value in values]
        optional = key[-1] in _OPTIONAL_ITEMS

        def items(cells: Cells) -> Iterator[Any]:
            for fill, column in zip(fills, columns, strict=True):
                if column is None:
                    yield fill(cells)
                    continue
                cell = cells[column]
                for each in cell if isinstance(cell, list) and cell else [cell]:
                    if not (optional and _is_empty(each)):
                        yield fill({column: each})

        return lambda cells: list(items(cells))

    def _string(self, value: str, annotation: Any, key: Key, syntax: Syntax) -> Fill:
        if syntax is _json:
            with suppress(ValueError, RecursionError):  # Its own braces need no doubling, if it is JSON.
                if isinstance(arguments := json.loads(value), dict):
                    table = self._table(arguments, Any, key)
                    return lambda cells: json.dumps(table(cells), ensure_ascii=False)
        text, column, kinds = self._text(value, key, syntax), _column_of(value), alternatives(annotation)
        if column is None:
            return text
        if _is_free(annotation):
            return lambda cells: text(cells) if isinstance(cells[column], str) else _plain(cells[column])
        if str in kinds:
            return text
        if item_annotation(annotation, list):
            return self._list([value], annotation, key, syntax)
        if {int, float, bool}.isdisjoint(kinds):
            return text

        def scalar(cells: Cells) -> int | float | bool:
            if bool in kinds and (word := text(cells).lower()) in ("true", "false"):
                return word == "true"
            if not _NUMBER.fullmatch(digits := text(cells)):
                wanted = "true or false" if bool in kinds else "a number such as 1200 or 0.5"
                raise Unfillable(Mistake(key, f"column `{column}` has {shown(digits)}", f"write {wanted}"))
            return int(float(digits)) if float not in kinds and float(digits).is_integer() else float(digits)

        return scalar

    def _text(self, template: str, key: Key, syntax: Syntax) -> Callable[[Cells], str]:
        slots: list[tuple[str, str, Escape]] = []
        before = literal = ""
        for piece in _BRACES.split(template):
            if piece in ("{", "}"):
                self.mistakes.append(
                    Mistake(key, f"has a lone `{piece}`", f"for a brace, write `{piece * 2}`")
                )
            elif column := _column_of(piece):
                before += literal
                try:
                    slots.append((literal, column, syntax(before)))
                except ValueError as error:
                    self.mistakes.append(Mistake(key, f"`{piece}` {error.args[0]}", error.args[1]))
                self.columns.setdefault(column, []).append(key)
                before, literal = f"{before}_", ""
            else:
                literal += piece[0] if piece in ("{{", "}}") else piece
        if not slots:
            return lambda cells: literal
        # A check of nothing would pass any answer. The user's own code and scripts can decide for themselves.
        is_check = key[0] == "graders" and {"parameters", "mock"}.isdisjoint(key)
        needs_text = is_check or key == ("id",) or syntax in (_path, _path_pattern, _glob)

        def fill(cells: Cells) -> str:
            pieces: list[str] = []
            for lead, column, escape in slots:
                if needs_text and _is_empty(cells[column]):
                    raise Unfillable(
                        Mistake(key, f"column `{column}` is empty", "fill it, or remove the row")
                    )
                try:
                    pieces += lead, escape(_as_text(cells[column]))
                except ValueError as error:
                    raise Unfillable(
                        Mistake(key, f"column `{column}` {error.args[0]}", error.args[1])
                    ) from None
            return "".join(pieces) + literal

        return fill


def _overlap(one: Key, other: Key) -> bool:
    """Whether one key leads to the other. A row can change the length of the last list on the way."""
    one, other = (key[:-1] if key and isinstance(key[-1], int) else key for key in (one, other))
    return one[: len(other)] == other[: len(one)]


def _column_of(value: Any) -> str | None:
    found = _WHOLE.fullmatch(value) if isinstance(value, str) else None
    return found[1].strip() or None if found else None


def _is_free(annotation: Any) -> bool:
    return any(
        kind is Any or getattr(kind, "__name__", "") == "JsonValue" for kind in alternatives(annotation)
    )


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell == []


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return (
        ""
        if cell is None
        else cell.text
        if isinstance(cell, Number)
        else json.dumps(cell, ensure_ascii=False)
    )


def _plain(cell: Any) -> Any:
    return json.loads(json.dumps(cell))


# How text is written in each kind of key.


def _syntax_of(model: type[Spec], name: str, annotation: Any) -> Syntax:
    for kind, syntax in ((Pattern, _regex), (PathPattern, _path_pattern)):
        if _is_checked_as(annotation, kind):
            return syntax
    if _is_checked_as(annotation, SafePath):
        return _glob if name == "forbidden" else _path
    return _json if name == "arguments" and annotation is str else _BY_KEY.get(name, _verbatim)


def _is_checked_as(annotation: Any, kind: Any) -> bool:
    return annotation is get_args(kind)[-1] or any(
        _is_checked_as(each, kind) for each in get_args(annotation)
    )


def _verbatim(before: str) -> Escape:
    return str


def _regex(before: str) -> Escape:
    return lambda text: f"(?:{re.escape(text)})"


def _json(before: str) -> Escape:
    return lambda text: json.dumps(text, ensure_ascii=False)[1:-1]


def _pointer(before: str) -> Escape:
    return lambda text: text.replace("~", "~0").replace("/", "~1")


def _inside(text: str) -> str:
    if (
        text.startswith(("/", "~"))
        or ".." in text.split("/")
        or not text.strip("./")
        or not text.isprintable()
    ):
        raise ValueError(f"has {shown(text)}, which is no path inside its folder", "write one, without `..`")
    return text


def _path(before: str) -> Escape:
    return _inside


def _path_pattern(before: str) -> Escape:
    return lambda text: re.sub(r"[][\\*?!# ]", r"\\\g<0>", _inside(text))


def _glob(before: str) -> Escape:
    def escape(text: str) -> str:
        if "*" in text:
            raise ValueError("has a `*`, which this key would read as a pattern", "put the `*` in the suite")
        return _inside(text)

    return escape


def _sql(before: str) -> Escape:
    closed = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|--.*\n|/\*[\s\S]*?\*/|(?!--|/\*)[^'"`[]"""
    rest = re.sub(f"^(?:{closed})*+", "", before)
    if rest.startswith("'"):
        return lambda text: text.replace("'", "''")
    if rest:
        raise ValueError("is in a quoted name or a comment", "a row can give SQL only values")
    return lambda text: f" {text} " if _NUMBER.fullmatch(text) else "'{}'".format(text.replace("'", "''"))


_SHELL_TOKEN = re.compile(r"\\.?|\$\{\w+}|\$?\(\(|\$[({['\"]?|<<|\[\[|\w+|.", re.DOTALL)
_UNFOLLOWED = {"`", "${", "$[", "$((", "\\"}
_UNFOLLOWED_OUTSIDE_QUOTES = {"$'", '$"', "((", "<<", "[[", "case", "eval", "let", "ssh", "trap"}
_COMMAND_START = re.compile(
    r"\s*((\w+=\S*|[!{]|if|then|elif|else|do|while|until|env|exec|time)\s+)*(?!\w+=)\S*"
)
_INLINE_CODE = re.compile(
    r"(?<![\w.-])(((ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|php)\s+(-\S+\s+|pipefail\s+)*(-[a-z]*[ceEpr]|--eval)\s*"
    r"|([gm]?awk|sed|jq)\s+(-\S+\s+)*|sqlite3\s+(-\S+\s+)*\S+\s+)(?!-)\S*$"
)


def _shell(before: str) -> Escape:
    """Follows the line's quotes up to the placeholder, and refuses wherever that would be a guess."""
    fix = "make it an argument of a program, as in `sh check.sh {column}`"
    quote, command, token, at = "", "", "", 0  # In `command`, quoted text is blanked out.
    outer: list[tuple[str, str]] = []
    while found := _SHELL_TOKEN.match(before, at):
        token, at = found[0], found.end()
        if quote == "'":
            token, at = found[0][0], found.start() + 1
            quote = "" if token == "'" else quote
        elif token in _UNFOLLOWED or (not quote and token in _UNFOLLOWED_OUTSIDE_QUOTES):
            raise ValueError(f"comes after `{token}`, where a shell could run a row's text", fix)
        elif token == "$(" or (token == "(" and not quote):
            outer.append((quote, f"{command}_"))
            quote = command = ""
        elif quote:
            quote = "" if token in ('"', '$"') else quote
        elif token == ")" and outer:
            quote, command = outer.pop()
        elif token in ("'", '"'):
            quote, command = token, f"{command}_"
        elif token == "#" and not command[-1:].strip():
            if (at := before.find("\n", at)) < 0:
                raise ValueError("is in a comment", "remove it")
        else:
            command = "" if token in (";", "&", "|", "\n") else command + token.replace("\\\n", "")
    if token == "$" and quote != "'":
        raise ValueError("comes after `$`", "for a shell variable, write `${{NAME}}`")
    if _COMMAND_START.fullmatch(command):
        raise ValueError("would be run as a program", fix)
    if any(map(_INLINE_CODE.search, (command, *(each for _, each in outer)))):
        raise ValueError("is inside another program's code", fix)

    def escape(text: str) -> str:
        if "\0" in text:
            raise ValueError("has a NUL, which a command cannot carry", "remove it")
        inside = text.replace("'", "'\\''")
        return inside if quote == "'" else f"{quote}'{inside}'{quote}"

    return escape


def _repository(before: str) -> Escape:
    def escape(text: str) -> str:
        if ":" in text:
            raise ValueError("has a `:`, as a URL does", "write the URL's start in the suite")
        return _inside(text)

    return escape


# The keys whose types do not tell what kind of text they hold.
_BY_KEY: dict[str, Syntax] = {
    "command": _shell,
    "setup": _shell,
    "sql": _sql,
    "expected_changes": _sql,
    "fixture": _path,
    "hidden": _path,
    "patch": _path,
    "git": _repository,
}
