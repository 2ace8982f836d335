"""Running altered copies of the shipped tasks."""

import shutil
import tomllib

from bonsai_eval.suite.find import shipped_folder
from tests.support.project import Result


def shipped_task(suite, id):
    """A fresh copy, free to alter."""
    return next(task for task in shipped_suite(suite)["tasks"] if task["id"] == id)


def shipped_suite(suite):
    return tomllib.loads((shipped_folder() / f"{suite}.toml").read_text(encoding="utf-8"))


def run_in_place_of(project, suite, tasks):
    """Run these tasks, given by id, with the shipped suite's fixtures and settings."""
    shutil.copytree(shipped_folder() / "fixtures", project.root / "fixtures")
    settings = {key: value for key, value in shipped_suite(suite).items() if key != "tasks"}
    project.suite(*({**task, "id": id} for id, task in tasks.items()), **settings)
    # Not `project.run`, which would take a failing Python test's quoted traceback for a crash.
    with project.start("eval", "--suite", "suite.toml", "--json") as process:
        stdout, stderr = process.communicate()
    return Result(process.returncode, stdout, stderr)


def run_shipped(project, suite):
    return project.bonsai("eval", "--suite", suite, "--json", "--fail-on-task-failure")


def failures(result):
    return {id: trial["reasons"] for id, trial in result.trials.items() if trial["outcome"] != "passed"}
