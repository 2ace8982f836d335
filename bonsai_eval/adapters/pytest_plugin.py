"""A pytest plugin: suites as tests, and a fixture for forks. It imports the product only when one is used."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import bonsai_eval

if TYPE_CHECKING:
    from bonsai_eval import Fork, PlannedTrial, Workbench

_WORKBENCHES = pytest.StashKey["dict[str, Workbench]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "bonsai_suites",
        "Patterns of suite files, or of evaluations.py, to collect.",
        "args",
        ["*.bonsai.toml"],
    )
    parser.getgroup("bonsai").addoption(
        "--bonsai",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="An option for every suite, such as mode=live or repetitions=3. Repeatable.",
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, None]:
    """Collect a suite file, and stop pytest's own collector from importing an untrusted package."""
    outcome = yield
    may_be_suite = file_path.suffix == ".toml" or file_path.name == "evaluations.py"
    if may_be_suite and any(map(file_path.match, parent.config.getini("bonsai_suites"))):
        outcome.force_result([SuiteFile.from_parent(parent, path=file_path)])


def _options(config: pytest.Config) -> Any:
    """A value is JSON if it can be read as such, and otherwise text."""
    options = {}
    for pair in config.getoption("bonsai"):
        name, _, text = pair.partition("=")
        try:
            options[name] = json.loads(text)
        except ValueError:
            options[name] = text
    return options


def _message(error: Exception) -> str:
    """The error's text, with the command's trust flags rewritten as pytest's `--bonsai` options."""
    flags = "--(trust-evaluation-code|allow-unlocked-evaluation)"
    return re.sub(flags, lambda flag: f"--bonsai {flag[1].replace('-', '_')}=true", str(error))


def _workbench(config: pytest.Config, suite: str | Path) -> "Workbench":
    workbenches = config.stash.setdefault(_WORKBENCHES, {})
    if str(suite) not in workbenches:
        workbenches[str(suite)] = bonsai_eval.Workbench(suite, **_options(config))
        config.add_cleanup(workbenches[str(suite)].close)
    return workbenches[str(suite)]


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            trials = bonsai_eval.load_suite(self.path, **_options(self.config)).trials
        except bonsai_eval.BonsaiError as error:
            raise self.CollectError(_message(error)) from None
        for trial in trials:
            yield TrialItem.from_parent(self, name=trial.id, trial=trial)


class TrialItem(pytest.Item):
    def __init__(self, *, trial: "PlannedTrial", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._trial = trial
        self.extra_keyword_matches.update(trial.tags)

    def runtest(self) -> None:
        from bonsai_eval.api.runs import explanation

        try:
            with _workbench(self.config, self.path).fork(self._trial.task_id, self._trial.repetition) as fork:
                fork.run_agent()
                result = fork.grade()
        except bonsai_eval.BonsaiError as error:
            raise pytest.fail.Exception(_message(error), pytrace=False) from None
        self.user_properties.append(("outcome", result.outcome))
        if not result.passed:
            pytest.fail(explanation(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


@pytest.fixture
def bonsai_fork(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Fork"]]:
    """`bonsai_fork(suite, task_id, repetition=1)` gives a fork that lasts until the test ends."""
    with ExitStack() as stack:

        def fork(suite: str | Path, task_id: str, repetition: int = 1) -> "Fork":
            return stack.enter_context(_workbench(request.config, suite).fork(task_id, repetition))

        yield fork
