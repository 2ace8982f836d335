"""Loading a suite, running it, and comparing runs."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack, get_args, get_origin, get_type_hints

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.run import DEFAULT_OUT
from bonsai_eval.core.text import suggest
from bonsai_eval.core.trial import Outcome, trial_id
from bonsai_eval.report.comparison import compare_stored
from bonsai_eval.report.plain import inert
from bonsai_eval.run.batch import load_suites, plan_batch, run_batch
from bonsai_eval.run.options import Options, RunOptions, StrPath, split_axes
from bonsai_eval.run.session import FinishedRun, ProgressListener
from bonsai_eval.store.locate import find_run
from bonsai_eval.suite.find import find_suites
from bonsai_eval.suite.model import select_tasks

_WANTED: dict[object, str] = {
    StrPath: "a path",
    Sequence[str]: "a name, or a list of names",
    str: "text",
    bool: "true or false",
    int: "a whole number above 0",
    float: "a number above 0",
}


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    id: str
    task_id: str
    repetition: int
    prompt: str
    tags: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LoadedSuite:
    id: str
    path: Path
    repetitions: int
    trials: tuple[PlannedTrial, ...]


def load_suite(suite: StrPath, **options: Unpack[Options]) -> LoadedSuite:
    """Check a suite, named as for `--suite`, and list its trials. None runs."""
    chosen = run_options(options)
    (loaded,) = load_suites([one_suite(suite)], chosen.consent)
    repetitions = chosen.repetitions or loaded.repetitions
    trials = tuple(
        PlannedTrial(trial_id(task.id, number, repetitions), task.id, number, task.prompt, tuple(task.tags))
        for task in select_tasks(loaded, chosen.task, chosen.tag, chosen.sample)
        for number in range(1, repetitions + 1)
    )
    return LoadedSuite(loaded.id, loaded.path, repetitions, trials)


@dataclass(frozen=True, slots=True)
class TrialResult:
    id: str
    task_id: str
    repetition: int
    outcome: Outcome
    reasons: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


@dataclass(frozen=True, slots=True)
class Run:
    folder: Path
    passed: bool  # It is complete, and either its baseline's gate or, without one, every trial passed.
    trials: tuple[TrialResult, ...]

    def report(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "report.json").read_bytes()))


def run_suite(suite: StrPath, **options: Unpack[Options]) -> Run:
    """Do what `bonsai eval` does, printing nothing."""
    batch = plan_batch([str(one_suite(suite))], run_options(options))
    (finished,) = run_batch(batch, ProgressListener, CancelToken())
    return _run_of(finished.runs[0])


def _run_of(finished: FinishedRun) -> Run:
    result = finished.result
    trials = tuple(TrialResult(t.id, t.task_id, t.repetition, t.outcome, t.reasons) for t in result.trials)
    return Run(finished.folder, finished.ok and (finished.gate is not None or not result.failed), trials)


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    run: Run
    comparison: dict[str, Any] | None  # From the control to this variant, and so None for the control.


@dataclass(frozen=True, slots=True)
class Experiment:
    variants: tuple[Variant, ...]  # The control first.
    conclusion: str


def run_experiment(
    suite: StrPath,
    *,
    agents: Sequence[str] = (),
    models: Sequence[str] = (),
    efforts: Sequence[str] = (),
    tiers: Sequence[str] = (),
    without: Sequence[str] = (),
    until_decided: bool = False,
    **options: Unpack[Options],
) -> Experiment:
    """Do what `bonsai eval` does when its flags make several variants, printing nothing."""
    lists = {"agent": agents, "model": models, "effort": efforts, "tier": tiers, "without": without}
    for name in sorted(name for name in lists.keys() & options.keys() if lists[name]):
        raise UsageError(f"give `{name}` or `{name}s`, but not both")
    fields, axes = split_axes({name: _checked(name, Sequence[str], value) for name, value in lists.items()})
    if not axes:
        raise UsageError(
            "an experiment needs two or more `agents`, `models`, `efforts` or `tiers`, or `without`"
        )
    chosen = replace(run_options(options), until_decided=until_decided, **fields)
    batch = plan_batch([str(one_suite(suite))], chosen, axes)
    ((runs, experiment),) = run_batch(batch, ProgressListener, CancelToken())
    assert experiment
    from bonsai_eval.report.experiment import conclusion

    variants: list[Variant] = []
    for name, run in zip(experiment.variants, runs, strict=True):
        comparison = compare_stored(runs[0].folder, run.folder, len(runs) - 1).to_json() if variants else None
        variants.append(Variant(name, _run_of(run), comparison))
    return Experiment(tuple(variants), conclusion(experiment))


def compare_runs(
    before: Run | StrPath, after: Run | StrPath, *, out: StrPath = DEFAULT_OUT
) -> dict[str, Any]:
    """What `bonsai eval compare --json` prints."""
    a, b = (
        run.folder if isinstance(run, Run) else find_run(os.fspath(run), Path(out)) for run in (before, after)
    )
    return compare_stored(a, b).to_json()


def explanation(result: TrialResult) -> str:
    """A trial's outcome and reasons, as text for another harness to show."""
    return inert("\n".join([f"{result.id}: {result.outcome}", *result.reasons]))


def one_suite(suite: StrPath) -> Path:
    first, *others = find_suites(os.fspath(suite))
    if others:
        raise UsageError(f"{suite} holds several suites; name one, such as {first}")
    return first


def run_options(options: Options) -> RunOptions:
    """Check keyword options as flags are checked, since they may come from another tool's configuration."""
    kinds = get_type_hints(Options)
    fields = {}
    for name, value in {"out": DEFAULT_OUT, **options}.items():
        if name not in kinds:
            raise UsageError(f"unknown option `{name}`; {suggest(name, kinds)}")
        fields[name] = _checked(name, kinds[name], value)
    return RunOptions.from_json({"task": (), "tag": (), "cwd": os.getcwd(), **fields})


def _checked(name: str, kind: object, value: object) -> object:
    if kind == StrPath and isinstance(value, str | os.PathLike):
        return os.path.abspath(value)
    if kind == Sequence[str] and isinstance(value, Sequence) and all(isinstance(each, str) for each in value):
        return (value,) if isinstance(value, str) else tuple(value)
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise UsageError(f"`{name}` cannot be {value!r}; {suggest(str(value), get_args(kind))}")
    if get_origin(kind) is Literal or (kind in (str, bool) and type(value) is kind):
        return value
    if kind in (int, float) and type(value) in (int, kind) and isinstance(value, int | float) and value > 0:
        return value
    raise UsageError(f"`{name}` cannot be {value!r}; give {_WANTED[kind]}")
