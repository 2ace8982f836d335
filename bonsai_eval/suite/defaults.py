"""`[task_defaults]`: merging it into each task, and tracing a task's mistake back to it."""

from pathlib import Path
from typing import Any

from bonsai_eval.core.spec import Mistake
from bonsai_eval.documents.load import validated
from bonsai_eval.documents.positions import Key
from bonsai_eval.suite.document import SuiteDocument
from bonsai_eval.suite.task import Task

UNSUPPORTED_KEYS = ("goal", "enable_subagents", "subagent_mock", "lsp_condition", "required_delegated")
_ADD_UP = ("graders", "tags")
_PROMPTS = {"prompt", "prompt_file"}


def validated_suite(data: dict[str, Any], folder: Path) -> tuple[SuiteDocument | None, list[Mistake]]:
    """The suite with its defaults in each task, or else its mistakes, each at the key that was written."""
    if not (defaults := _defaults(data)):
        return validated(data, folder, SuiteDocument, UNSUPPORTED_KEYS)
    document, found = validated(with_defaults(data), folder, SuiteDocument, UNSUPPORTED_KEYS)
    mistakes = [mistake._replace(key=as_written(data, mistake.key)) for mistake in found]
    datasets = data["datasets"] if isinstance(data.get("datasets"), list) else []
    tasks = [task for task in (*data["tasks"], *datasets) if isinstance(task, dict)]
    if unused := {key for key in defaults if not any(key in _inherited(defaults, task) for task in tasks)}:
        from bonsai_eval.documents.diagnose import diagnose

        for key in sorted(unused - {"id"}):  # No task takes it, so it is checked alone.
            others = dict.fromkeys(Task.model_fields, ...)  # Not valid, so no rule that needs them runs.
            alone = diagnose(Task, others | {key: defaults[key]}, folder, UNSUPPORTED_KEYS)
            mistakes += [m._replace(key=("task_defaults", *m.key)) for m in alone if m.key[:1] == (key,)]
    if "id" in defaults:
        mistakes.append(Mistake(("task_defaults", "id"), "cannot have a default", "give each task its own"))
    return None if mistakes else document, mistakes


def with_defaults(data: dict[str, Any]) -> dict[str, Any]:
    if not (defaults := _defaults(data)):
        return data

    def merged(task: dict[str, Any]) -> dict[str, Any]:
        taken = _inherited(defaults, task)
        sums = {key: taken[key] + task[key] for key in taken.keys() & task.keys() if type(taken[key]) is list}
        return task | taken | sums

    return data | {"tasks": [merged(task) if isinstance(task, dict) else task for task in data["tasks"]]}


def as_written(data: dict[str, Any], key: Key) -> Key:
    """Where a key of a merged task is in the suite."""
    if len(key) < 3 or key[0] != "tasks" or not (defaults := _defaults(data)):
        return key
    _, index, name, *rest = key
    task = data["tasks"][index]
    if not isinstance(task, dict) or name not in _inherited(defaults, task):
        return key
    if name in task and isinstance(shared := defaults[str(name)], list):
        if not rest:
            return key
        if isinstance(rest[0], int) and rest[0] >= len(shared):
            return "tasks", index, name, rest[0] - len(shared), *rest[1:]
    return "task_defaults", name, *rest


def _defaults(data: dict[str, Any]) -> dict[str, Any]:
    defaults = data.get("task_defaults")
    return defaults if isinstance(defaults, dict) and isinstance(data.get("tasks"), list) else {}


def _inherited(defaults: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    """The defaults that go into this task."""
    own = {"id", *task, *(() if _PROMPTS.isdisjoint(task) else _PROMPTS)}
    own -= {key for key in _ADD_UP if isinstance(task.get(key), list)}
    return {key: value for key, value in defaults.items() if key not in own}
