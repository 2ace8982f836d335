"""A batch: all the runs of one command. They share filters, a cost cap and a pace, and resume together.

It has a run for each suite, or in an experiment for each variant of each suite. All are planned before any
starts. Suites then run one after another, and a suite's variants together.

Where there are several runs, the first one's folder holds the `Manifest`, and each holds a `Member`.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pydantic import TypeAdapter

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, InputError, Problem, UsageError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.options import Axes, RunOptions
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import (
    EXPERIMENT_REPORT,
    FinishedRun,
    PlannedRun,
    ProgressListener,
    has_begun,
    open_runs,
    run_and_report,
    run_info,
    run_lock,
)
from bonsai_eval.run.staging.provenance import file_digests
from bonsai_eval.store.locate import VARIANTS_FILE
from bonsai_eval.suite.code import code_files
from bonsai_eval.suite.find import find_suites, is_collection
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import Suite, select_across
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent

if TYPE_CHECKING:
    from bonsai_eval.analysis.experiment import Experiment

MANIFEST, MEMBER = "storage/batch.json", "storage/batch-member.json"
_Record = TypeVar("_Record")


@dataclass
class Manifest:
    """What `--resume` needs to plan the runs that never started."""

    suites: list[RunInfo]  # Each run as planned, with no tasks or run id.
    filters: dict[str, tuple[str, ...]]  # The flags that chose them: `--task`, `--tag` and an experiment's.
    folders: list[str]  # Those that `--suite` named.
    ids: dict[str, str]  # Each suite's id by its path, including suites that the filters left out.
    one_suite: bool = False  # The command named just one, so the batch is a single experiment.


@dataclass
class Member:
    """A run's place in its batch."""

    first: str  # The id of the batch's first run.
    index: int


class Batch(NamedTuple):
    runs: list[PlannedRun]  # By suite, then by variant.
    manifest: Manifest | None = None
    spent_micros: int = 0  # Before a resume.

    @property
    def by_suite(self) -> list[list[PlannedRun]]:
        return [list(runs) for _, runs in groupby(self.runs, lambda run: run.plan.suite.path)]

    @property
    def names_several_suites(self) -> bool:
        """Whether `--suite` was repeated or named a folder, however many suites that came to."""
        return self.manifest is not None and not self.manifest.one_suite


class FinishedSuite(NamedTuple):
    runs: list[FinishedRun]  # One, unless it was an experiment.
    experiment: "Experiment | None" = None


# Planning.


def plan_batch(names: Sequence[str], options: RunOptions, axes: Axes | None = None) -> Batch:
    """Load and plan the suites. `names` are the values of `--suite`, and `axes` make an experiment."""
    if options.until_decided and not axes:
        raise UsageError("--until-decided needs variants; repeat --agent or --model, or add --without")
    suites = load_suites(find_suites(*names), options.consent)
    plans = [plan for suite, own in _with_own_filters(suites, options) for plan in _plans(suite, own, axes)]
    runs = [PlannedRun(plan) for plan in plans]
    folders = folders_among(names)
    one_suite = len(names) == 1 and not folders
    if one_suite and not axes:
        return Batch(runs)
    filters = {"task": options.task, "tag": options.tag, **(axes or {})}
    ids = {str(suite.path): suite.id for suite in suites}
    return batch_of(runs, Manifest(suites=[], filters=filters, folders=folders, ids=ids, one_suite=one_suite))


def load_suites(paths: Sequence[Path], consent: Consent = NO_CONSENT) -> list[Suite]:
    """Load every suite, and report all their mistakes together."""
    suites: list[Suite] = []
    problems: list[Problem] = []
    for path in paths:
        try:
            suites.append(load_suite(path, consent))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(problems)
    return suites


def _with_own_filters(suites: Sequence[Suite], options: RunOptions) -> Iterator[tuple[Suite, RunOptions]]:
    """Each suite that the filters match, with only the `--task` and `--tag` values that match in it."""
    if len(suites) == 1:
        yield suites[0], options
        return
    for suite, tasks in select_across(suites, options.task, options.tag):
        ids = tuple(name for name in options.task if any(task.id == name for task in tasks))
        tags = tuple(name for name in options.tag if any(name in task.tags for task in tasks))
        yield suite, replace(options, task=ids, tag=tags)


def _plans(suite: Suite, options: RunOptions, axes: Axes | None) -> list[Plan]:
    if not axes:
        return [make_plan(suite, options)]
    from bonsai_eval.run.planning.variants import plan_variants

    return plan_variants(suite, options, axes)


def folders_among(names: Sequence[str]) -> list[str]:
    return [
        str(Path(name).expanduser().resolve()) for name in names if is_collection(name, find_suites(name))
    ]


def batch_of(runs: list[PlannedRun], manifest: Manifest) -> Batch:
    """List the runs in the manifest. Raises if a suite that the baseline gates has gone from a folder."""
    for run in Batch(runs).by_suite[0]:  # Every suite has the same variants.
        if run.baseline:
            from bonsai_eval.run.gated_folder import refuse_missing_suites

            ids = {Path(path): id for path, id in manifest.ids.items()}
            for folder in manifest.folders:
                refuse_missing_suites(Path(folder), ids, run.baseline, run.plan.options)
    return Batch(runs, replace(manifest, suites=[_as_planned(run.plan) for run in runs]))


def _as_planned(plan: Plan) -> RunInfo:
    code = file_digests(code_files(plan.suite) if plan.options.consent.code else (), plan.suite.folder)
    return replace(run_info(plan, provenance={"evaluation_code": code}), task_ids=())


# Running.


def run_batch(
    batch: Batch, new_listener: Callable[[], ProgressListener], shutdown: CancelToken
) -> Iterator[FinishedSuite]:
    """Start or resume each suite in turn."""
    run_budget = RunBudget(batch.runs[0].plan.options.max_cost_micros, batch.spent_micros)
    with ExitStack() as locks:
        for planned in batch.by_suite:
            if shutdown.cancelled:
                return
            if not planned[0].has_begun and (reason := run_budget.closed_because):
                raise BonsaiError(f"suite `{planned[0].plan.suite.id}` was not started: {reason}")
            if batch.manifest:
                _make_folders(planned, batch.runs, batch.manifest, locks)
            with open_runs(planned, shutdown) as runs:
                finished = run_and_report(runs, new_listener(), shutdown, run_budget)
                experiment = _report_experiment(finished[0].folder) if len(runs) > 1 else None
            yield FinishedSuite(finished, experiment)


def _make_folders(
    suite: list[PlannedRun], runs: list[PlannedRun], manifest: Manifest, locks: ExitStack
) -> None:
    """Make the folders of one suite's runs, with the files that tie them to all the batch's `runs`."""
    is_locked = runs[0].folder is not None  # By a resume, or for an earlier suite.
    first = runs[0].make_folder()
    if runs[0] in suite:
        _write(first / MANIFEST, asdict(manifest))
    if not is_locked:
        locks.enter_context(batch_lock(first))
    folders = {run: run.make_folder() for run in suite}
    variants = {run.plan.options.variant: folder.name for run, folder in folders.items()}
    for run, folder in folders.items():
        _write(folder / MEMBER, asdict(Member(first.name, runs.index(run))))
        if len(suite) > 1:
            _write(folder / VARIANTS_FILE, {"variants": variants})


def _report_experiment(control: Path) -> "Experiment":
    from bonsai_eval.report.experiment import experiment_markdown, experiment_of

    experiment = experiment_of(control)
    write_atomically(control / EXPERIMENT_REPORT, [experiment_markdown(experiment)])
    return experiment


# Finding a batch on disk.


def runs_with(folder: Path) -> list[Path]:
    """The runs of this run's batch, in order. Raises if one of them was never made."""
    if not (member := member_in(folder)):
        return [folder]
    runs = members_of(folder.with_name(member.first))
    alone = "or name one run by its id"
    if 0 not in runs:
        raise BonsaiError(f"the runs before {folder.name} are gone; run its suites again, {alone}")
    for index, info in enumerate(manifest_in(runs[0]).suites):
        if index not in runs or not has_begun(runs[index]):
            cause = f"the suite `{info.identity.suite}` of that command has no run"
            raise BonsaiError(f"{cause}; finish it with --resume {folder.name}, {alone}")
    return [runs[index] for index in sorted(runs)]


def members_of(first: Path) -> dict[int, Path]:
    """The folders that exist of the batch that began with this run, by their index."""
    found = ((file.parents[1], _read(file, Member)) for file in sorted(first.parent.glob(f"*/{MEMBER}")))
    return {member.index: run for run, member in found if member.first == first.name}


def member_in(folder: Path) -> Member | None:
    return _read(folder / MEMBER, Member) if (folder / MEMBER).exists() else None


def manifest_in(first: Path) -> Manifest:
    return _read(first / MANIFEST, Manifest)


def batch_lock(first: Path) -> AbstractContextManager[None]:
    """Lock the batch. Unlike a run's lock, this is also held between one suite and the next."""
    return run_lock(first, "storage/batch.lock")


def _write(file: Path, record: Mapping[str, object]) -> None:
    write_atomically(file, [json.dumps(record)])


def _read(file: Path, kind: type[_Record]) -> _Record:
    try:
        return TypeAdapter(kind).validate_python(json.loads(file.read_bytes()))
    except ValueError as error:
        raise BonsaiError(f"{file} is damaged; restore it, or start a new run") from error
