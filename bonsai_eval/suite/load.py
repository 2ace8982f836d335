"""Loading a `Suite` from a TOML file, a Python package or a folder of Harbor tasks."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import printable
from bonsai_eval.documents.load import located, parse, problem_at, read_text
from bonsai_eval.suite.defaults import as_written, validated_suite
from bonsai_eval.suite.document import MAX_TASKS, SuiteDocument
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task, prompt_in
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent

if TYPE_CHECKING:
    from bonsai_eval.suite.package_environment import Environment


def load_suite(path: Path, consent: Consent = NO_CONSENT) -> Suite:
    if path.is_dir():
        from bonsai_eval.suite.harbor.load import load_harbor_suite

        return load_harbor_suite(path)
    if path.suffix == ".py":
        from bonsai_eval.suite.package import load_package

        document, environment = load_package(path, consent, _validated)
        return _assemble(document, path, document.model_dump_json(exclude_unset=True), environment)
    return suite_from_text(read_text(path), path)


def suite_from_text(text: str, path: Path) -> Suite:
    """The suite that a file at `path` would be, if it had this text."""
    _refuse_too_many_tasks(text, path)
    document, mistakes = _validated(parse(text, path), path.parent.resolve())
    if document is None:
        raise InputError(located(mistakes, text, path))
    return _assemble(document, path, text)


def _validated(data: dict[str, Any], folder: Path) -> tuple[SuiteDocument | None, list[Mistake]]:
    if "datasets" not in data:
        return validated_suite(data, folder)
    from bonsai_eval.suite.datasets import validated_with_datasets

    return validated_with_datasets(data, folder)


def error_in(suite: Suite, found: Iterable[tuple[Task, Mistake]]) -> InputError:
    """The error for mistakes in tasks that show only once the suite is loaded."""
    indexes = {task.id: index for index, task in enumerate(suite.tasks)}
    mistakes = [mistake._replace(key=("tasks", indexes[task.id], *mistake.key)) for task, mistake in found]
    with suppress(InputError, LookupError):  # A package has no lines to give, nor has a file that changed.
        data = parse(text := read_text(suite.path), suite.path)
        lines = {table["id"]: index for index, table in enumerate(data["tasks"])}
        keys = [("tasks", lines[suite.tasks[int(m.key[1])].id], *m.key[2:]) for m in mistakes]
        written = [m._replace(key=as_written(data, key)) for m, key in zip(mistakes, keys, strict=True)]
        return InputError(located(written, text, suite.path))
    if suite.data_files:  # A row's task has no index that the user could find.
        mistakes = [m._replace(key=("tasks", suite.tasks[int(m.key[1])].id, *m.key[2:])) for m in mistakes]
    return InputError(problem_at(str(suite.path), None, mistake) for mistake in mistakes)


def _refuse_too_many_tasks(text: str, path: Path) -> None:
    """Count the tasks in the text, so that a suite over the limit is refused without a slow parse."""
    if (tasks := len(re.findall(r"\n[ \t]*\[\[tasks]]", text))) > MAX_TASKS:
        cause = f"has {tasks:,} tasks, over the limit of {MAX_TASKS:,}"
        raise InputError([Problem(printable(str(path)), None, "tasks", cause, "split the suite")])


def _assemble(
    document: SuiteDocument, path: Path, text: str, environment: "Environment | None" = None
) -> Suite:
    digest = hashlib.sha256(text.encode())
    prompts = {name: prompt_in(path.parent / name) for task in document.tasks if (name := task.prompt_file)}
    for prompt in prompts.values():
        digest.update(f"\0{prompt}".encode())
    for task in document.tasks if document.datasets else ():
        digest.update(task.model_dump_json(exclude_unset=True).encode())
    tasks = [_inherit(task, document) for task in document.tasks]
    if prompts:
        tasks = [
            t.model_copy(update={"prompt": prompts[t.prompt_file]}) if t.prompt_file else t for t in tasks
        ]
    return Suite(
        id=document.id,
        seed=document.seed,
        repetitions=document.repetitions,
        tasks=tasks,
        image=document.image,
        mounts=document.mounts,
        limits=document.limits,
        replay=document.replay,
        tier=document.tier,
        agents=document.agents,
        path=path.parent.resolve() / path.name,
        digest=digest.hexdigest(),
        data_files=tuple(_data_files(document, path.parent)),
        environment=environment,
    )


def _data_files(document: SuiteDocument, folder: Path) -> Iterable[str]:
    """The files that the data sets were made from: their rows, and the prompts that were filled in."""
    for table in document.datasets:
        yield table["file"]
        name = table.get("prompt_file") or document.task_defaults.get("prompt_file")
        if name and (folder / name).is_file():
            yield name


def _inherit(task: Task, suite: SuiteDocument) -> Task:
    """The task with the suite's defaults merged in."""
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
