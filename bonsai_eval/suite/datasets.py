"""`[[datasets]]`: making a task of each row of a data file, and tracing a task's mistake back to its row."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from bonsai_eval.core.spec import Mistake, Spec, safe_path
from bonsai_eval.core.text import listed, with_strings_edited
from bonsai_eval.documents.diagnose import defaults, diagnose
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rows import Row, RowError, read_rows
from bonsai_eval.suite.defaults import as_written, validated_suite, with_defaults
from bonsai_eval.suite.document import MAX_TASKS, SuiteDocument
from bonsai_eval.suite.task import Task
from bonsai_eval.suite.template import Template, Unfillable

MAX_MISTAKES_SHOWN = 20
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d][\w -]*)}")


def validated_with_datasets(
    data: dict[str, Any], folder: Path, refusals: Mapping[str, str]
) -> tuple[SuiteDocument | None, list[Mistake]]:
    """The suite, with a task for each row after those that are written out. Or else its mistakes."""
    tables, written = data.get("datasets"), data.get("tasks", [])
    if not (isinstance(tables, list) and isinstance(written, list) and all(type(t) is dict for t in tables)):
        return validated_suite(data, folder, refusals)
    rows: list[tuple[_Dataset, int, Task]] = []
    mistakes: list[Mistake] = []
    ids = {
        str(task.get("id")).lower(): f"tasks[{at}]" for at, task in enumerate(written) if type(task) is dict
    }
    for index in range(len(tables)):
        dataset = _Dataset(data, index)
        rows += ((dataset, *row) for row in dataset.tasks(folder, refusals, ids))
        mistakes += dataset.mistakes
    document, found = validated_suite(
        data | {"tasks": [*written, *(row[2] for row in rows)]}, folder, refusals
    )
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
    def __init__(self, data: dict[str, Any], index: int) -> None:
        self._key: Key = ("datasets", index)
        self._table = dict(data["datasets"][index])
        self._file = self._table.pop("file", None)
        self._defaults = data.get("task_defaults")
        self._template = Template(self._table)
        self.mistakes = {m._replace(key=(*self._key, *m.key)): None for m in self._template.mistakes}
        try:
            self._file = safe_path(self._file if isinstance(self._file, str) else "")
        except ValueError:
            cause = "must be the path of a CSV or JSON Lines file, from the suite file's folder, without `..`"
            self.mistakes[Mistake((*self._key, "file"), cause)] = None

    def tasks(
        self, folder: Path, refusals: Mapping[str, str], ids: dict[str, str]
    ) -> Iterator[tuple[int, Task]]:
        """Each good row's number and task. `ids` has the place of every id so far, and gains these."""
        if self.mistakes:
            return
        try:
            rows = read_rows(
                folder / self._file, self._template.columns, _PLACEHOLDER.findall(repr(self._defaults))
            )
            if not (first := next(rows, None)):
                raise RowError(None, "has no rows", "add one for each task")
            self._take_defaults(first.cells)
            if not self.mistakes:
                yield from self._tasks(chain([first], rows), folder, refusals, ids)
        except RowError as error:
            cause = f"{self._place(error.row)}: {error.cause}"
            self.mistakes[Mistake((*self._key, "file"), cause, error.fix)] = None

    def _take_defaults(self, columns: Collection[str]) -> None:
        """Written tasks share the defaults, so only those of their braces that name a column are filled."""

        def doubled(found: re.Match[str]) -> str:
            return found[0] if found[1] in columns else re.sub("[{}]", r"\g<0>\g<0>", found[0])

        shared = with_strings_edited(
            self._defaults, partial(re.sub, f"{_PLACEHOLDER.pattern}|[{{}}]", doubled)
        )
        self._template = Template(
            with_defaults({"task_defaults": shared, "tasks": [self._table]})["tasks"][0]
        )
        self.mistakes |= {m._replace(key=self._written(m.key)): None for m in self._template.mistakes}
        if all(key == ("id",) for keys in self._template.columns.values() for key in keys):
            cause = "no key but `id` uses a column, so every row would be the same task"
            self.mistakes[Mistake(self._key, cause, 'add one, as in `prompt = "{question}"`')] = None

    def _tasks(
        self, rows: Iterable[Row], folder: Path, refusals: Mapping[str, str], ids: dict[str, str]
    ) -> Iterator[tuple[int, Task]]:
        stem, bad = re.sub(r"[^A-Za-z0-9._-]+", "-", PurePosixPath(self._file).stem), 0
        for count, (number, cells) in enumerate(rows, 1):
            if len(ids) >= MAX_TASKS:
                raise RowError(number, f"is past the limit of {MAX_TASKS:,} tasks", "split the suite")
            if bad == MAX_MISTAKES_SHOWN:
                raise RowError(number, "the rows from here on were not checked", "correct those above")
            try:
                table = {"id": f"{stem}-{count}"} | self._template.fill(cells)
                task = Task.model_validate(table)
            except Unfillable as error:
                key, cause, fix = error.args[0]
                found = [Mistake(self._written(key), f"{self._place(number)}: {cause}", fix)]
            except ValidationError:
                found = [self.traced(mistake, number) for mistake in diagnose(Task, table, folder, refusals)]
            else:
                if not (earlier := ids.get(task.id.lower())):
                    ids[task.id.lower()] = self._place(number)
                    _share_defaults(task)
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
        return key if key[0] == "task_defaults" else (*self._key, *key[2:])

    def _place(self, row: int | None) -> str:
        return f"{self._file}" if row is None else f"{self._file}, row {row}"


def _share_defaults(table: Spec) -> None:
    """Give the table its model's one copy of each default. Pydantic makes new ones for every row."""
    values, given = vars(table), table.model_fields_set
    own = {name: values[name] for name in given}
    values.update(defaults(type(table)) | own)
    for value in own.values():
        for each in value if type(value) is list else (value,):
            if Spec in type(each).__mro__:
                _share_defaults(each)
