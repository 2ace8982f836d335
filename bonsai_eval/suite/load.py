"""Loading a `Suite` from a TOML file, a Python package or a folder of Harbor tasks."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.text import printable
from bonsai_eval.documents.load import load_text, read_text
from bonsai_eval.suite.document import MAX_TASKS, SuiteDocument
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent

if TYPE_CHECKING:
    from bonsai_eval.suite.package_environment import Environment

_UNSUPPORTED = ("goal", "enable_subagents", "subagent_mock", "lsp_condition", "required_delegated")
_REFUSALS = dict.fromkeys(_UNSUPPORTED, "is unsupported")


def load_suite(path: Path, consent: Consent = NO_CONSENT) -> Suite:
    if path.is_dir():
        from bonsai_eval.suite.harbor.load import load_harbor_suite

        return load_harbor_suite(path)
    if path.suffix == ".py":
        from bonsai_eval.suite.package import load_package

        document, environment = load_package(path, consent, _REFUSALS)
        return _assemble(document, path, document.model_dump_json(exclude_unset=True), environment)
    text = read_text(path)
    _refuse_too_many_tasks(text, path)
    return _assemble(load_text(text, path, SuiteDocument, _REFUSALS), path, text)


def _refuse_too_many_tasks(text: str, path: Path) -> None:
    """Count the tasks in the text, so that a suite over the limit is refused without a slow parse."""
    if (tasks := len(re.findall(r"\n[ \t]*\[\[tasks]]", text))) > MAX_TASKS:
        cause = f"has {tasks:,} tasks, over the limit of {MAX_TASKS:,}"
        raise InputError([Problem(printable(str(path)), None, "tasks", cause, "split the suite")])


def _assemble(
    document: SuiteDocument, path: Path, text: str, environment: "Environment | None" = None
) -> Suite:
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Suite(
        id=document.id,
        seed=document.seed,
        repetitions=document.repetitions,
        tasks=[_inherit(task, document) for task in document.tasks],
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
