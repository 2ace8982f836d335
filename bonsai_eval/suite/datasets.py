"""`[[datasets]]`: making a task of each row of a data file, and tracing a task's mistake back to its row."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from bonsai_eval.core.spec import Mistake, Spec, safe_path
from bonsai_eval.core.text import listed, with_strings_edited
from bonsai_eval.documents.diagnose import defaults, diagnose
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rows import Row, RowError, holds_json, read_rows
from bonsai_eval.suite.defaults import UNSUPPORTED_KEYS, as_written, validated_suite, with_defaults
from bonsai_eval.suite.document import MAX_TASKS, SuiteDocument
from bonsai_eval.suite.task import Task, prompt_in
from bonsai_eval.suite.template import Template, Unfillable

MAX_MISTAKES_SHOWN = 20
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d][\w -]*)}")


def validated_with_datasets(data: dict[str, Any], folder: Path) -> tuple[SuiteDocument | None, list[Mistake]]:
    """The suite, with a task for each row after those that are written out. Or else its mistakes."""
    tables, written = data.get("datasets"), data.get("tasks", [])
    if not (isinstance(tables, list) and isinstance(written, list) and all(type(t) is dict for t in tables)):
        return validated_suite(data, folder)
    rows: list[tuple[_Dataset, int, Task]] = []
    mistakes: list[Mistake] = []
    ids = {
        str(task.get("id")).lower(): f"tasks[{at}]" for at, task in enumerate(written) if type(task) is dict
    }
    for index in range(len(tables)):
        dataset = _Dataset(data, index, folder)
        rows += ((dataset, *row) for row in dataset.tasks(folder, ids))
        mistakes += dataset.mistakes
    document, found = validated_suite(data | {"tasks": [*written, *(row[2] for row in rows)]}, folder)
    of_rows = []
    for mistake in found:
        match mistake.key:
            case ("tasks", int(at), *key) if at >= len(written):
                dataset, number, _ = rows[at - len(written)]
                of_rows.append(dataset.traced(mistake._replace(key=tuple(key)), number))
            case ("tasks",) if not rows and tables:
                pass  # Each data set has said why it has no task.
            case _:
                mistakes.append(mistake)
    mistakes += list(dict.fromkeys(of_rows))[:MAX_MISTAKES_SHOWN]
    return None if mistakes else document, mistakes


class _Dataset:
    def __init__(self, data: dict[str, Any], index: int, folder: Path) -> None:
        self._key: Key = ("datasets", index)
        self._table = dict(data["datasets"][index])
        self._file = self._table.pop("file", None)
        self._encoding = str(self._table.pop("encoding", "UTF-8"))
        self._defaults = data.get("task_defaults")
        self._prompt_file = self._table.get("prompt_file")
        self._table = _with_prompt(self._table, folder)
        self._template = Template(self._table)
        self.mistakes = {
            m._replace(key=(*self._key, *self._named(m.key))): None for m in self._template.mistakes
        }
        try:
            self._file = safe_path(self._file if isinstance(self._file, str) else "")
        except ValueError:
            cause = "must be the path of a CSV or JSON Lines file, from the suite file's folder, without `..`"
            self.mistakes[Mistake((*self._key, "file"), cause)] = None

    def tasks(self, folder: Path, ids: dict[str, str]) -> Iterator[tuple[int, Task]]:
        """Each good row's number and task. `ids` has the place of every id so far, and gains these."""
        if self.mistakes:
            return
        file, shared = folder / self._file, _with_prompt(self._defaults, folder)
        try:
            optional = _PLACEHOLDER.findall(repr(shared))
            found = read_rows(file, self._template.columns, optional, encoding=self._encoding)
            if not (rows := list(islice(found, MAX_TASKS + 1))):
                raise RowError(None, "has no rows", "add one for each task")
            if len(ids) + len(rows) > MAX_TASKS:
                cause = f"is past the limit of {MAX_TASKS:,} tasks"
                raise RowError(rows[max(MAX_TASKS - len(ids), 0)].number, cause, "split the suite")
            self._take_defaults(shared, rows[0].cells, holds_json(file))
            if not self.mistakes:
                self._template.learn_decimal_mark(row.cells for row in rows)
                yield from self._tasks(rows, folder, ids)
        except RowError as error:
            cause = f"{self._place(error.row)}: {error.cause}"
            self.mistakes[Mistake((*self._key, "file"), cause, error.fix)] = None

    def _take_defaults(self, defaults: Any, columns: Collection[str], typed: bool) -> None:
        """Written tasks share the defaults, so only those of their braces that name a column are filled."""

        def doubled(found: re.Match[str]) -> str:
            return found[0] if found[1] in columns else re.sub("[{}]", r"\g<0>\g<0>", found[0])

        shared = with_strings_edited(defaults, partial(re.sub, f"{_PLACEHOLDER.pattern}|[{{}}]", doubled))
        self._template = Template(
            with_defaults({"task_defaults": shared, "tasks": [self._table]})["tasks"][0], typed
        )
        self.mistakes |= {m._replace(key=self._written(m.key)): None for m in self._template.mistakes}
        if all(key == ("id",) for keys in self._template.columns.values() for key in keys):
            cause = "no key but `id` uses a column, so every row would be the same task"
            self.mistakes[Mistake(self._key, cause, 'add one, as in `prompt = "{question}"`')] = None

    def _tasks(self, rows: Iterable[Row], folder: Path, ids: dict[str, str]) -> Iterator[tuple[int, Task]]:
        stem, bad = re.sub(r"[^A-Za-z0-9._-]+", "-", PurePosixPath(self._file).stem), 0
        graded = self._template.columns_at(("graders",))
        for count, (number, cells) in enumerate(rows, 1):
            if bad == MAX_MISTAKES_SHOWN:
                raise RowError(number, "the rows from here on were not checked", "correct those above")
            try:
                table = {"id": f"{stem}-{count}"} | self._template.fill(cells)
                task = Task.model_validate(table)
            except Unfillable as error:
                key, cause, fix = error.args[0]
                found = [Mistake(self._written(key), f"{self._place(number)}: {cause}", fix)]
            except ValidationError:
                found = [self.traced(m, number) for m in diagnose(Task, table, folder, UNSUPPORTED_KEYS)]
            else:
                if not (earlier := ids.get(task.id.lower())):
                    ids[task.id.lower()] = self._place(number)
                    _share_defaults(task)
                    task._cells = {column: cells.get(column) for column in graded}
                    yield number, task
                    continue
                cause, fix = (
                    f"`{task.id}` is already the id of {earlier}",
                    "ids must differ by more than case",
                )
                if not self._template.columns_at(("id",)):
                    cause, fix = f"{self._place(number)}: {cause}", 'use a column, as in `id = "faq-{id}"`'
                    self.mistakes[Mistake((*self._key, "id"), cause, fix)] = None
                    return
                found = [self.traced(Mistake(("id",), cause, fix), number)]
            if self.mistakes.keys() >= set(found):
                return  # The template is at fault, and every row would say the same.
            self.mistakes |= dict.fromkeys(found)
            bad += 1

    def traced(self, mistake: Mistake, row: int) -> Mistake:
        """A task's mistake at the key that was written, and with the row if a cell had a part in it."""
        key, cause, fix = mistake
        if cause not in ("unknown key", "is required") and (columns := self._template.columns_at(key)):
            cause = f"{self._place(row)}, column {listed([f'`{name}`' for name in columns])}: {cause}"
        return Mistake(self._written(key), cause, fix)

    def _written(self, key: Key) -> Key:
        key = as_written({"task_defaults": self._defaults, "tasks": [self._table]}, ("tasks", 0, *key))
        return key if key[0] == "task_defaults" else (*self._key, *self._named(key[2:]))

    def _named(self, key: Key) -> Key:
        return ("prompt_file",) if self._prompt_file and key[:1] == ("prompt",) else key

    def _place(self, row: int | None) -> str:
        return f"{self._file}" if row is None else f"{self._file}, row {row}"


def _with_prompt(table: Any, folder: Path) -> Any:
    """The table with the text of its `prompt_file` as its `prompt`, so that the text is filled in.

    A file that a row chooses is that row's own text. One that cannot be read is left for `Task` to report.
    """
    if (
        isinstance(table, dict)
        and "prompt" not in table
        and isinstance(name := table.get("prompt_file"), str)
    ):
        with suppress(ValueError):
            prompt = prompt_in(folder / safe_path(name))
            return {key: value for key, value in table.items() if key != "prompt_file"} | {"prompt": prompt}
    return table


def _share_defaults(table: Spec) -> None:
    """Give the table its model's one copy of each default. Pydantic makes new ones for every row."""
    values = table.__dict__
    own = {name: values[name] for name in table.__pydantic_fields_set__}
    values.update(defaults(type(table)))
    values.update(own)
    for value in own.values():
        for each in value if type(value) is list else (value,):
            if Spec in type(each).__mro__:
                _share_defaults(each)
