"""A suite in promptfoo: tests, a provider, an assertion and an extension hook.

promptfoo calls each in a process of its own, so they meet only through a test's variables.
"""

import json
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
            folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX))
            shutil.copytree(fork.path, folder / "work", symlinks=True)
        test["vars"]["bonsai_workspace"] = str(folder / "work")
        (folder / "test.json").write_text(json.dumps(test))
        (folder / "grade.py").write_text(f"from {__name__} import _grade_first as get_transform\n")
        test.setdefault("options", {}).setdefault("transform", f"file://{folder}/grade.py")
    elif name == "afterEach":
        folder = Path(test["vars"].get("bonsai_workspace", "")).parent
        if folder.name.startswith(_FOLDER_PREFIX):
            remove_tree(folder)
    return context


def get_assert(output: str, context: Json) -> Json:
    """The task's verdict: on our provider's work, or else on what yours left in the hook's fork."""
    metadata = (context.get("providerResponse") or {}).get("metadata") or {}
    if "bonsai_passed" in metadata:
        passed, reason = metadata["bonsai_passed"], metadata["bonsai_reason"]
    else:
        work = Path(context["vars"]["bonsai_workspace"])
        graded = context["test"]["options"]["transform"] == f"file://{work.with_name('grade.py')}"
        passed, reason = (
            json.loads(work.with_name("verdict.json").read_text()) if graded else _verdict(work, output)
        )
    return {"pass": passed, "score": int(passed), "reason": reason}


def _grade_first(output: object, context: Json) -> object:
    """The test's `transform`. promptfoo counts an exception here as an error, but scores one in an
    assertion 0."""
    if "bonsai_passed" not in context.get("metadata", {}):
        work = Path(context["vars"]["bonsai_workspace"])
        work.with_name("verdict.json").write_text(json.dumps(_verdict(work, output)))
    return output


def _verdict(work: Path, output: object) -> tuple[bool, str]:
    """Whether the work passes, and why. Raises if that is inconclusive."""
    test = json.loads(work.with_name("test.json").read_text())
    with _forked(test) as fork:
        for entry in fork.path.iterdir():
            remove_tree(entry)
        shutil.copytree(work, fork.path, symlinks=True, dirs_exist_ok=True)
        result = fork.grade(str(output), ignore_budgets=test["metadata"]["bonsai"]["ignore_budgets"])
    if result.outcome == "inconclusive":
        raise BonsaiError(explanation(result))
    return result.passed, explanation(result)


@contextmanager
def _forked(test: Json) -> Iterator[Fork]:
    """A fork in a workbench of its own. promptfoo may kill its workers, so nothing outlives a test."""
    trial = test["metadata"]["bonsai"]
    with (
        Workbench(trial["suite"], **trial["options"]) as workbench,
        workbench.fork(trial["options"]["task"], trial["repetition"]) as fork,
    ):
        yield fork
