"""A data set's task template: its `{column}` placeholders, and filling them so that a row's text stays text.

Each string is parsed once. A cell is then escaped for the key that it goes into, and never parsed.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_args

from bonsai_eval.core.spec import Mistake, SafePath, Spec
from bonsai_eval.documents.diagnose import alternatives, by_type, item_annotation, shown, table_models
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rows import Number, readings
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
_OPTIONAL_ITEMS = {"facts", "mock", "not_contains", "not_matches", "rubric", "tags", "turns"}
_UNITS = re.compile(r"\s*[$€£¥%]\s*")  # What a spreadsheet's format puts around a number.
_TAG = re.compile(r"[^,;\s](?:[^,;\n]*[^,;\s])?")  # A CSV cell may list several.
_AS_TEXT = ":text"


class Unfillable(Exception):
    """A row that cannot become a task. The one argument is the `Mistake`."""


class Template:
    """One `[[datasets]]` table without its `file`. `fill` gives a row's `[[tasks]]` table."""

    def __init__(self, table: dict[str, Any], typed: bool = True) -> None:
        """`typed` is false for a CSV file, whose cells are all text."""
        self._typed = typed
        self.numeric: set[str] = set()  # The columns that may be read as numbers.
        self._marks: set[str] = set()
        self.columns: dict[str, list[Key]] = {}  # Each with the keys that use it.
        self.mistakes: list[Mistake] = []
        self.fill: Fill = self._value(table, Task, (), _verbatim)

    def columns_at(self, key: Key) -> list[str]:
        return [name for name, keys in self.columns.items() if any(_overlap(key, each) for each in keys)]

    def learn_decimal_mark(self, rows: Iterable[Cells]) -> None:
        """Note the marks of the numbers that have one reading, which settle those that have two."""
        for cell in (cells[column] for cells in rows for column in self.numeric):
            if isinstance(cell, str) and len(found := readings(_UNITS.sub("", cell))) == 1:
                self._marks.update(found)

    def _number(self, text: str, column: str, key: Key) -> int | float | None:
        found = readings(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if "." in text and "," not in self._marks:
            return found["."]
        if "," in text and len(self._marks) == 1:
            return found[min(self._marks)]
        cause = f"column `{column}` has {shown(text)}, which could be {found['.']} or {found[',']}"
        raise Unfillable(Mistake(key, cause, "write it without a separator of thousands, or add a decimal 0"))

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
        elif models:
            model = by_type(models).get(kind := str(table.get("type")))
            if "{" in kind:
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
        if not any("{" in name or "}" in name for name in table):
            named = [(name, fill) for name, (_, fill) in zip(table, entries, strict=True)]
            return lambda cells: {name: value(cells) for name, value in named}
        return lambda cells: {name(cells): value(cells) for name, value in entries}

    def _list(self, values: list[Any], annotation: Any, key: Key, syntax: Syntax) -> Fill:
        """An item that is only a placeholder stands for every item of a JSON list."""
        inner = item_annotation(annotation, list) or Any
        fills = [self._value(value, inner, (*key, index), syntax) for index, value in enumerate(values)]
        columns = [None if _is_free(inner) else _column_of(value) for value in values]
        optional, splits = key[-1] in _OPTIONAL_ITEMS, key == ("tags",) and not self._typed

        if not any(columns):
            return lambda cells: [fill(cells) for fill in fills]

        def items(cells: Cells) -> Iterator[Any]:
            for fill, column in zip(fills, columns, strict=True):
                if column is None:
                    yield fill(cells)
                    continue
                cell = _TAG.findall(cells[column]) if splits else cells[column]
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
            if value.endswith(f"{_AS_TEXT}}}"):
                return text
            if not self._typed and key[2:3] == ("equals",):
                self.numeric.add(column)
                return lambda cells: self._json_value(text(cells), column, key)
            return lambda cells: text(cells) if isinstance(cells[column], str) else _plain(cells[column])
        if item_annotation(annotation, list):
            items = self._list([value], annotation, key, syntax)
            if str not in kinds:
                return items
            return lambda cells: items(cells) if isinstance(cells[column], list) else text(cells)
        if str in kinds or {int, float, bool}.isdisjoint(kinds):
            return text
        self.numeric.add(column)
        return partial(self._scalar, text, kinds, column, key)

    def _scalar(
        self, text: Callable[[Cells], str], kinds: list[Any], column: str, key: Key, cells: Cells
    ) -> int | float | bool:
        """A cell as the number, or the true or false, that its key holds."""
        cell = cells[column]
        if key[-1] in ("tolerance", "relative_tolerance") and _is_empty(cell):
            return 0
        digits = text(cells)
        if bool in kinds and digits.lower() in ("true", "false"):
            return digits.lower() == "true"
        is_share = key[-1] in ("relative_tolerance", "threshold") and digits.endswith("%")
        bare = _UNITS.sub("", digits) if is_share or key[-1] == "number" else digits
        number: float | None = _plain(cell) if type(cell) in (int, Number) else None
        if number is None and (number := self._number(bare, column, key)) is None:
            wanted = "true or false" if bool in kinds else "a number such as 1200 or 0.5"
            raise Unfillable(Mistake(key, f"column `{column}` has {shown(digits)}", f"write {wanted}"))
        if is_share:
            return number / 100
        return int(number) if float not in kinds and number % 1 == 0 else number

    def _json_value(self, text: str, column: str, key: Key) -> Any:
        """The value that a CSV cell spells: a number, true, false, null or other JSON, or else its text."""
        if not re.match(r"\+|0\d", text) and (number := self._number(text, column, key)) is not None:
            return number
        if text.lower() in ("true", "false", "null"):
            return json.loads(text.lower())
        try:
            return json.loads(text) if text.lstrip().startswith(("{", "[", '"')) else text
        except (ValueError, RecursionError):
            fix = f"correct it, or write `{{{column}{_AS_TEXT}}}` if it is text"
            raise Unfillable(Mistake(key, f"column `{column}` is not valid JSON", fix)) from None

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
                is_id = key == ("id",) and not piece.endswith(f"{_AS_TEXT}}}")
                try:
                    slots.append((literal, column, _id if is_id else syntax(before)))
                except ValueError as error:
                    self.mistakes.append(Mistake(key, f"`{piece}` {error.args[0]}", error.args[1]))
                self.columns.setdefault(column, []).append(key)
                before, literal = f"{before}_", ""
            else:
                literal += piece[0] if piece in ("{{", "}}") else piece
        if not slots:
            return lambda cells: literal
        if syntax is _shell and not self.mistakes and (cause := _runs_later(template)):
            self.mistakes.append(Mistake(key, f"`{{{slots[0][1]}}}` {cause}", _AS_ARGUMENT))
        # A check of nothing would pass any answer. The user's own code and scripts can decide for themselves.
        is_check = key[0] == "graders" and {"parameters", "mock"}.isdisjoint(key)
        needs_text = is_check or key == ("id",) or syntax in (_path, _path_pattern, _glob)

        def fill(cells: Cells) -> str:
            pieces: list[str] = []
            for lead, column, escape in slots:
                if type(cell := cells[column]) is str and escape is str and cell.strip():
                    pieces += lead, cell
                    continue
                if needs_text and _is_empty(cell):
                    raise Unfillable(
                        Mistake(key, f"column `{column}` is empty", "fill it, or remove the row")
                    )
                try:
                    pieces += lead, escape(_as_text(cell))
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
    return found[1].removesuffix(_AS_TEXT).strip() or None if found else None


def _is_free(annotation: Any) -> bool:
    return any(
        kind is Any or getattr(kind, "__name__", "") == "JsonValue" for kind in alternatives(annotation)
    )


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell == []


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Number):
        return cell.text
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)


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


def _id(text: str) -> str:
    """A spreadsheet or pandas may save 1 as 1.0, which must not rename the task."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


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
_AS_ARGUMENT = "make it an argument of a program, as in `sh check.sh {column}`"
# What may come before a command's program: variables, keywords, and programs that run another.
_LEAD = (
    r"\s*((\w+=\S*|[!{]|if|then|elif|else|do|while|until|(\S*/)?(env|exec|time|command|sudo|nohup|nice|timeout"
    r"|stdbuf|setsid|xargs|busybox|npx|uvx|(uv|poetry) run)(\s+[-\d]\S*)*)\s+)*"
)
_INTERPRETER = r"(?<![\w.-])((ba|da|z|k|a|fi)?sh|python[\d.]*|node|perl|ruby|php|lua|pwsh|source)"
_COMMAND_START = re.compile(rf"({_LEAD}|.*\s-exec(dir)?\s+)(?!\w+=)\S*")
_INLINE_CODE = re.compile(
    rf"(?<![\w.-])(({_INTERPRETER}|su|psql|mysql)\s+(-\S+\s+|pipefail\s+)*(-[a-z]*[ceEpr]|--eval)\s*"
    r"|([gm]?awk|sed|jq|watch)\s+(-\S+\s+)*|sqlite3\s+(-\S+\s+)*\S+\s+)(?!-)\S*$"
)
# In the place of a script, a cell could be an option that holds code, such as `-cprint(1)`.
_SCRIPT = re.compile(rf"{_LEAD}(\S*/)?({_INTERPRETER}|\.)\s+(-\S*\s+)*(<\s*)?_?")
_READS_CODE = re.compile(
    rf"(?<!\|)\|&?[\s(]*{_LEAD}(\S*/)?(xargs\b|sqlite3\b|psql\b|mysql\b|({_INTERPRETER}|\.)(\s+-\S*|\s+pipefail)*"
    r"(\s+-s?\s|\s+/dev/stdin|[ \t]*($|[;&|)}\n#]|\d?>)))|(^|[\s;&|(])eval\s"
)


def _shell(before: str) -> Escape:
    """Follows the line's quotes up to the placeholder, and refuses wherever that would be a guess."""
    fix = _AS_ARGUMENT
    quote, command, token, at = "", "", "", 0  # In `command`, quoted text is blanked out.
    outer: list[tuple[str, str, bool]] = []  # True where the inner command's output is used.
    while found := _SHELL_TOKEN.match(before, at):
        token, at = found[0], found.end()
        if quote == "'":
            token, at = found[0][0], found.start() + 1
            quote = "" if token == "'" else quote
        elif token in _UNFOLLOWED or (not quote and token in _UNFOLLOWED_OUTSIDE_QUOTES):
            raise ValueError(f"comes after `{token}`, where a shell could run a row's text", fix)
        elif token == "$(" or (token == "(" and not quote):
            outer.append((quote, f"{command}_", token == "$(" or command.endswith("<")))
            quote = command = ""
        elif quote:
            quote = "" if token in ('"', '$"') else quote
        elif token == ")" and outer:
            quote, command, _ = outer.pop()
        elif token in ("'", '"'):
            quote, command = token, f"{command}_"
        elif token == "#" and not command[-1:].strip():
            if (at := before.find("\n", at)) < 0:
                raise ValueError("is in a comment", "remove it")
        else:
            command = "" if token in (";", "&", "|", "\n") else command + token.replace("\\\n", "")
    if token == "$" and quote != "'":
        raise ValueError("comes after `$`", "for a shell variable, write `${{NAME}}`")
    commands = [command, *(re.sub("_+$", "_", each) for _, each, takes_output in outer if takes_output)]
    if any(_COMMAND_START.fullmatch(each) or _SCRIPT.fullmatch(each) for each in commands):
        raise ValueError("would be run as a program", fix)
    if any(map(_INLINE_CODE.search, commands)):
        raise ValueError("is inside another program's code", fix)

    def escape(text: str) -> str:
        if "\0" in text:
            raise ValueError("has a NUL, which a command cannot carry", "remove it")
        inside = text.replace("'", "'\\''")
        return inside if quote == "'" else f"{quote}'{inside}'{quote}"

    return escape


def _runs_later(template: str) -> str | None:
    """How the rest of a line could run a cell that is safe where it stands: by a pipe, or by a variable."""
    line = _BRACES.sub(lambda found: "\0" if _column_of(found[0]) else found[0][0], template)
    if found := _READS_CODE.search(line, line.find("\0")):
        return f"comes before `{found[0].strip()}`, which could run a row's text"
    for name in re.findall(r"(\w+)(?:=| in )[^;&\n]*\0", line):
        for use in re.finditer(rf"\$\{{?{name}\b", line):
            try:
                _shell(line[: use.start()].replace("\0", "_"))
            except ValueError as error:
                return f"is kept in `${name}`, which {error.args[0]}"
    return None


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
