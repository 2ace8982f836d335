"""`bonsai eval validate`."""

import os
from collections.abc import Iterator
from typing import Any

from bonsai_eval.cli.options import (
    CONSENT_FLAGS,
    JsonOption,
    SuiteOption,
    suites_or_default,
    with_run_flags,
)
from bonsai_eval.cli.output import say_all, say_json
from bonsai_eval.core.errors import BonsaiError, InputError, Problem, Restart
from bonsai_eval.core.text import count
from bonsai_eval.report.plain import one_line
from bonsai_eval.run.options import RunOptions

_MAX_TASKS_SHOWN = 100
_HEADINGS = {
    "behaviour": "asked to",
    "facts": "starts from",
    "abilities": "can",
    "checks": "checked by",
    "target": "target",
}


@with_run_flags(*CONSENT_FLAGS)
def validate(
    suite: SuiteOption = None,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Report every mistake in a suite, or explain what it covers.

    No trial runs.

    Example: bonsai eval validate --suite my.toml
    """
    options = RunOptions("", cwd=os.getcwd(), **flags)
    names = suites_or_default(suite)
    try:
        found = list(_explained(names, options))
    except BonsaiError as error:
        if as_json and not isinstance(error, Restart):
            problems = (
                error.problems
                if isinstance(error, InputError)
                else [Problem(" ".join(names), None, "", str(error))]
            )
            say_json({"valid": False, "suites": [], "problems": problems})
        raise
    if as_json:
        say_json({"valid": True, "suites": found, "problems": []})
        return
    for valid in found:
        say_all(_lines(valid))


def _explained(names: list[str], options: RunOptions) -> Iterator[dict[str, Any]]:
    from bonsai_eval.run.batch import load_suites
    from bonsai_eval.run.planning.agents import select_agents
    from bonsai_eval.run.planning.coverage import coverage_of
    from bonsai_eval.suite.code import check_code
    from bonsai_eval.suite.find import find_suites
    from bonsai_eval.suite.task import GitFixture

    trusted = options.trust_evaluation_code
    suites = load_suites(find_suites(*names), options.consent)
    if harbor := [suite for suite in suites if suite.path.is_dir()]:
        from bonsai_eval.run.planning.harbor import unrunnable

        if problems := [problem for suite in harbor for problem in unrunnable(suite)]:
            raise InputError(problems)
    for suite in suites:
        if any(isinstance(task.fixture, GitFixture) for task in suite.tasks):
            from bonsai_eval.run.planning.commits import check_commits

            check_commits(suite)
        agents = select_agents(suite, suite.tasks, options)
        if trusted:
            check_code(suite, suite.tasks, trust_code=True)
        yield {
            "id": suite.id,
            "path": str(suite.path),
            "tasks": [task.id for task in suite.tasks],
            "coverage": [coverage_of(suite, task, agents, trust_code=trusted) for task in suite.tasks],
        }


def _lines(suite: dict[str, Any]) -> Iterator[str]:
    for coverage in suite["coverage"][:_MAX_TASKS_SHOWN]:
        yield coverage.task
        for key, heading in _HEADINGS.items():
            for index, text in enumerate(getattr(coverage, key)):
                yield f"  {'' if index else heading:<12} {one_line(text, 400)}"
        yield ""
    if (rest := len(suite["tasks"]) - _MAX_TASKS_SHOWN) > 0:
        yield f"--json explains the other {count(rest, 'task')}"
    yield one_line(f"{suite['id']}: valid, {count(len(suite['tasks']), 'task')} ({suite['path']})", 1000)
