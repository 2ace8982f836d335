"""From a suite file to a Suite.

MERGED: Reading a suite of very many tasks a thousand at a time, so that it is never in memory as a whole.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.text import printable
from bonsai_eval.documents.load import load_text, parse, read_text, validated
from bonsai_eval.suite.document import MAX_TASKS, MAX_TRIALS, SuiteDocument
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.packed import MOST_UNPACKED, compactly
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent

if TYPE_CHECKING:
    from bonsai_eval.suite.package_environment import Environment

_TASK_HEADER = re.compile(r"^[ \t]*\[\[tasks]]", re.MULTILINE)
_TASKS_PER_PART = 1000

_UNSUPPORTED = ("goal", "enable_subagents", "subagent_mock", "lsp_condition", "required_delegated")
_REFUSALS = dict.fromkeys(_UNSUPPORTED, "is unsupported")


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


def load_suite(path: Path, consent: Consent = NO_CONSENT) -> Suite:
    if path.is_dir():
        from bonsai_eval.suite.harbor.load import load_harbor_suite

        return load_harbor_suite(path)
    if path.suffix == ".py":
        from bonsai_eval.suite.package import load_package

        document, environment = load_package(path, consent, _REFUSALS)
        return _assemble(iter([document]), path, document.model_dump_json(exclude_unset=True), environment)
    text = read_text(path)
    with suppress(ReadWhole):
        return _assemble(parts_of(text, path, _REFUSALS), path, text)
    return _assemble(iter([load_text(text, path, SuiteDocument, _REFUSALS)]), path, text)


def _assemble(
    parts: Iterator[SuiteDocument], path: Path, text: str, environment: "Environment | None" = None
) -> Suite:
    digest = hashlib.sha256(text.encode()).hexdigest()
    document = next(parts)
    return Suite(
        id=document.id,
        seed=document.seed,
        repetitions=document.repetitions,
        tasks=compactly(_inherit(task, part) for part in chain([document], parts) for task in part.tasks),
        image=document.image,
        mounts=document.mounts,
        limits=document.limits,
        replay=document.replay,
        tier=document.tier,
        agents=document.agents,
        path=path.parent.resolve() / path.name,
        digest=digest,
        environment=environment,
    )


def _inherit(task: Task, suite: SuiteDocument) -> Task:
    if suite.model_fields_set.isdisjoint(("agent", "autonomy", "network", "budgets", "protected")):
        return task
    unset = {"agent", "autonomy", "network"} - task.model_fields_set
    return task.model_copy(
        update={
            **{key: getattr(suite, key) for key in unset},
            "budgets": suite.budgets.overridden_by(task.budgets),
            "protected": [*suite.protected, *task.protected],
        }
    )
