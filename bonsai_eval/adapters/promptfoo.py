"""A suite in promptfoo: tests, a provider, an assertion and an extension hook.

promptfoo calls each in a process of its own, so they meet only through a test's variables.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bonsai_eval.api.runs import explanation, load_suite
from bonsai_eval.api.workbench import Fork, Workbench
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import Json
from bonsai_eval.tree import remove_tree

_FOLDER_PREFIX = "bonsai-promptfoo-"


def create_tests(config: Json) -> list[Json]:
    """One test for each trial of `config["suite"]`. Its other keys are options for the suite."""
    options = dict(config)
    suite, ignore_budgets = options.pop("suite"), options.pop("ignore_budgets", False)
    loaded = load_suite(suite, **options)
    return [
        {
            "description": trial.id,
            # promptfoo reads a variable as a template or a file's name, but leaves metadata alone.
            "vars": {"bonsai_trial": trial.id},
            "metadata": {
                "bonsai": {
                    "suite": str(loaded.path),
                    "options": {**options, "task": trial.task_id},
                    "repetition": trial.repetition,
                    "prompt": trial.prompt,
                    "ignore_budgets": ignore_budgets,
                }
            },
        }
        for trial in loaded.trials
    ]


def call_api(prompt: str, options: Json, context: Json) -> Json:
    """The provider: the task's own agent, in a fork that is gone when it returns."""
    try:
        with _forked(context["test"]) as fork:
            reply, result = fork.run_agent(), fork.grade()
    except BonsaiError as error:
        return {"error": str(error)}
    if result.outcome == "inconclusive":
        return {"error": explanation(result)}
    return {
        "output": reply,
        "metadata": {"bonsai_passed": result.passed, "bonsai_reason": explanation(result)},
    }


def hook(name: str, context: Json) -> Json:
    """For a provider of your own: `vars.bonsai_workspace` is a fork that lasts as long as the test."""
    test = context.get("test", {})
    if "bonsai" not in test.get("metadata", {}):
        return context
    if name == "beforeEach":
        with _forked(test) as fork:
            folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
            shutil.copytree(fork.path, folder, symlinks=True, dirs_exist_ok=True)
        test["vars"]["bonsai_workspace"] = folder
    elif name == "afterEach":
        used = Path(test["vars"].get("bonsai_workspace", ""))
        if used.name.startswith(_FOLDER_PREFIX):
            remove_tree(used)
    return context


def get_assert(output: str, context: Json) -> Json:
    """The task's verdict: on our provider's work, or else on what yours left in the hook's fork."""
    metadata = (context.get("providerResponse") or {}).get("metadata") or {}
    if "bonsai_passed" in metadata:
        passed, reason = metadata["bonsai_passed"], metadata["bonsai_reason"]
    else:
        test = context["test"]
        with _forked(test) as fork:
            for entry in fork.path.iterdir():
                remove_tree(entry)
            shutil.copytree(context["vars"]["bonsai_workspace"], fork.path, symlinks=True, dirs_exist_ok=True)
            result = fork.grade(str(output), ignore_budgets=test["metadata"]["bonsai"]["ignore_budgets"])
        passed, reason = result.passed, explanation(result)
    return {"pass": passed, "score": int(passed), "reason": reason}


@contextmanager
def _forked(test: Json) -> Iterator[Fork]:
    """A fork in a workbench of its own. promptfoo may kill its workers, so nothing outlives a test."""
    trial = test["metadata"]["bonsai"]
    with (
        Workbench(trial["suite"], **trial["options"]) as workbench,
        workbench.fork(trial["options"]["task"], trial["repetition"]) as fork,
    ):
        yield fork
