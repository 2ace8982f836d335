"""Reading a suite of very many tasks a thousand at a time, so that it is never in memory as a whole."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.text import printable
from bonsai_eval.documents.load import parse, validated
from bonsai_eval.suite.document import MAX_TASKS, MAX_TRIALS, SuiteDocument
from bonsai_eval.suite.packed import MOST_UNPACKED

_TASK_HEADER = re.compile(r"^[ \t]*\[\[tasks]]", re.MULTILINE)
_TASKS_PER_PART = 1000


class ReadWhole(Exception):
    """The parts do not stand alone. Only the whole text can say what it means, or what is wrong with it."""


def parts_of(text: str, path: Path, refusals: Mapping[str, str]) -> Iterator[SuiteDocument]:
    """Suites that have this one's settings, and between them its tasks.

    A cut inside a string or an array leaves the text before it unfinished, which the parser notices.
    """
    starts = [header.start() for header in _TASK_HEADER.finditer(text)]
    if len(starts) > MAX_TASKS:
        cause = f"has {len(starts):,} tasks, over the limit of {MAX_TASKS:,}"
        raise InputError([Problem(printable(str(path)), None, "tasks", cause, "split the suite")])
    if len(starts) <= MOST_UNPACKED:
        raise ReadWhole
    head, cuts, folder = text[: starts[0]], starts[::_TASKS_PER_PART], path.parent.resolve()
    settings, ids, tasks = _parsed(head, path), set[str](), 0
    for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True):
        data = _parsed(head + text[start:end], path)
        if {key: value for key, value in data.items() if key != "tasks"} != settings:
            raise ReadWhole
        part, _ = validated(data, folder, SuiteDocument, refusals)
        if part is None:
            raise ReadWhole
        ids.update(task.id.lower() for task in part.tasks)
        tasks += len(part.tasks)
        if len(ids) < tasks or tasks > MAX_TASKS or tasks * part.repetitions > MAX_TRIALS:
            raise ReadWhole
        yield part


def _parsed(text: str, path: Path) -> dict[str, object]:
    try:
        return parse(text, path)
    except InputError:
        raise ReadWhole from None
