"""A batch: the suites of one command, which share filters, a cost cap and rate limits, and resume together.

All are checked before any starts, and each becomes a run of its own. The first run's `storage/batch.json`
lists them all, and every run's `storage/batch-member.json` names that first run.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, InputError, Problem, UsageError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.report.commands import moved_path
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import FinishedRun, ProgressListener, baseline_for, run_info, run_lock, start_run
from bonsai_eval.run.staging.prepare import TEMP_PREFIX
from bonsai_eval.run.staging.provenance import file_digests
from bonsai_eval.store.connection import has_tables
from bonsai_eval.store.locate import LOCK_FILE, new_run_folder, run_folders, store_path
from bonsai_eval.store.store import Store
from bonsai_eval.suite.code import code_files
from bonsai_eval.suite.find import PLAN_FILE, find_suites, is_collection
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import Suite, select_across
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Baseline


_MANIFEST, _MEMBER = "storage/batch.json", "storage/batch-member.json"
_FILTERS = ("task", "tag")
_Record = TypeVar("_Record")


@dataclass
class _Manifest:
    suites: list[RunInfo]  # As planned, with no tasks or run id.
    filters: dict[str, tuple[str, ...]]
    folders: list[str]  # Those that `--suite` named.
    ids: dict[str, str]  # Each suite's id by its path, including suites that the filters left out.


@dataclass
class _Member:
    first: str  # The id of the batch's first run.
    index: int


@dataclass
class Batch:
    plans: "list[tuple[Plan, Baseline | None]]"
    manifest: _Manifest | None = None  # None where the command names just one suite.
    runs: dict[int, Path] = field(default_factory=dict)  # The folders that exist so far, by plan.
    spent_micros: int = 0

    def has_begun(self, index: int) -> bool:
        return index in self.runs and _has_begun(self.runs[index])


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


def plan_suites(paths: Sequence[Path], options: RunOptions) -> "list[tuple[Plan, Baseline | None]]":
    return _plans(load_suites(paths, options.consent), options)


def plan_batch(names: Sequence[str], options: RunOptions) -> Batch:
    """Load and plan the suites. `names` are the values of `--suite`."""
    suites = load_suites(find_suites(*names), options.consent)
    plans, folders = _plans(suites, options), _folders(names)
    if len(names) == 1 and not folders:
        return Batch(plans)
    filters = {name: getattr(options, name) for name in _FILTERS}
    return _checked(plans, _Manifest([], filters, folders, {str(suite.path): suite.id for suite in suites}))


def _plans(suites: Sequence[Suite], options: RunOptions) -> "list[tuple[Plan, Baseline | None]]":
    if len(suites) == 1:
        plans = [make_plan(suites[0], options)]
    else:
        plans = [make_plan(suite, own) for suite, own in _with_own_filters(suites, options)]
    return [(plan, baseline_for(plan)) for plan in plans]


def _with_own_filters(suites: Sequence[Suite], options: RunOptions) -> Iterator[tuple[Suite, RunOptions]]:
    """Each suite that the filters match, with only the `--task` and `--tag` values that match in it."""
    for suite, tasks in select_across(suites, options.task, options.tag):
        ids = tuple(name for name in options.task if any(task.id == name for task in tasks))
        tags = tuple(name for name in options.tag if any(name in task.tags for task in tasks))
        yield suite, replace(options, task=ids, tag=tags)


def _folders(names: Sequence[str]) -> list[str]:
    return [
        str(Path(name).expanduser().resolve()) for name in names if is_collection(name, find_suites(name))
    ]


def _checked(plans: "list[tuple[Plan, Baseline | None]]", manifest: _Manifest) -> Batch:
    """Make the batch. Raises if a suite that the baseline gates has gone from one of the folders."""
    first, baseline = plans[0]
    if baseline:
        from bonsai_eval.run.gated_folder import refuse_missing_suites

        ids = {Path(path): id for path, id in manifest.ids.items()}
        for folder in manifest.folders:
            refuse_missing_suites(Path(folder), ids, baseline, first.options)
    return Batch(plans, replace(manifest, suites=[_as_planned(plan) for plan, _ in plans]))


def _as_planned(plan: Plan) -> RunInfo:
    code = file_digests(code_files(plan.suite) if plan.options.consent.code else (), plan.suite.folder)
    return replace(run_info(plan, provenance={"evaluation_code": code}), task_ids=())


def run_batch(
    batch: Batch, new_listener: Callable[[], ProgressListener], shutdown: CancelToken
) -> Iterator[FinishedRun]:
    """Start or resume each suite in turn."""
    run_budget = RunBudget(batch.plans[0][0].options.max_cost_micros, batch.spent_micros)
    with ExitStack() as stack:
        for index, (plan, baseline) in enumerate(batch.plans):
            if shutdown.cancelled:
                return
            folder = batch.runs.get(index)
            if not (begun := batch.has_begun(index)) and (reason := run_budget.closed_because):
                raise BonsaiError(f"suite `{plan.suite.id}` was not started: {reason}")
            if batch.manifest and folder is None:
                folder = new_run_folder(Path(plan.options.out), plan.options.mode, plan.suite.seed)
                batch.runs[index] = folder
                (folder / _MEMBER).parent.mkdir()
                if index == 0:
                    (folder / LOCK_FILE).touch()  # Makes this run `latest`, even if its set-up is killed.
                    stack.enter_context(_batch_lock(folder))
            if batch.manifest and folder:
                if index == 0:
                    _write(folder / _MANIFEST, batch.manifest)
                _write(folder / _MEMBER, _Member(batch.runs[0].name, index))
            if folder and begun:
                from bonsai_eval.run.resume import resume_run

                yield resume_run(folder, plan, baseline, new_listener(), shutdown, run_budget)
            else:
                yield start_run(plan, baseline, new_listener(), shutdown, run_budget, folder)


def runs_with(folder: Path) -> list[Path]:
    """The runs of this run's batch, in order. Raises if one of its suites has no run."""
    if not (folder / _MEMBER).exists():
        return [folder]
    runs = _members(folder.parent, _read(folder / _MEMBER, _Member).first)
    alone = "or name one run by its id"
    if 0 not in runs:
        raise BonsaiError(f"the runs before {folder.name} are gone; run its suites again, {alone}")
    for index, info in enumerate(_read(runs[0] / _MANIFEST, _Manifest).suites):
        if index not in runs or not _has_begun(runs[index]):
            cause = f"the suite `{info.identity.suite}` of that command has no run"
            raise BonsaiError(f"{cause}; finish it with --resume {folder.name}, {alone}")
    return [runs[index] for index in sorted(runs)]


def stopped_in_setup(out: Path) -> Path | None:
    """The latest run's folder, if it is part of a batch and has no store yet."""
    newest = run_folders(out)[-1:]
    return next((run for run in newest if (run / _MEMBER).exists() and not store_path(run).exists()), None)


@contextmanager
def reopened(folder: Path, names: Sequence[str], flags: dict[str, Any]) -> Iterator[Batch]:
    """The batch that `--resume` continues: the run's whole batch, or that run if `names` is one suite."""
    from bonsai_eval.run.resume import plan_again

    folder = folder.resolve()
    paths, folders = find_suites(*names), _folders(names)
    member = _read(folder / _MEMBER, _Member) if (folder / _MEMBER).exists() else None
    if member is None and len(paths) > 1:
        raise UsageError("that run had one suite, so --suite must name one suite, or be left out")
    with ExitStack() as stack:
        runs = {0: folder}
        if member:
            if (folder.with_name(member.first) / _MANIFEST).exists():
                stack.enter_context(_batch_lock(folder.with_name(member.first)))
            runs = _members(folder.parent, member.first)
        for run in runs.values():
            _clear_if_unbegun(run)
        spent = sum(map(_spent_by, filter(_has_begun, runs.values())))
        if member is None or (len(paths) == 1 and not folders):
            with Store.open(folder) as store:
                plan = plan_again(store.info, next(iter(paths), None), flags, folder.parent)
            batch = Batch([(plan, baseline_for(plan))], runs={0: folder})
        else:
            batch = _whole_batch(folder, runs, paths, folders, flags)
        yield replace(batch, spent_micros=spent)


def _whole_batch(
    folder: Path, runs: dict[int, Path], paths: Sequence[Path], folders: list[str], flags: dict[str, Any]
) -> Batch:
    from bonsai_eval.run.resume import plan_again

    refusal = f"cannot resume run {folder.name}"
    if runs.keys() != set(range(len(runs))) or not runs:
        raise BonsaiError(
            f"{refusal}: it is one of several suites, and an earlier one's run is no longer beside it; "
            "put that back, or pass --suite FILE to finish this run alone"
        )
    manifest = _read(runs[0] / _MANIFEST, _Manifest)
    for name in _FILTERS:
        if name in flags and flags[name] != manifest.filters[name]:
            raise BonsaiError(f"{refusal}: --{name} differs from what it was started with; leave it out")
    flags = {name: value for name, value in flags.items() if name not in _FILTERS}
    moved = _new_places([Path(path) for path in manifest.ids], paths, refusal) if paths else {}
    plans = []
    for index, info in enumerate(manifest.suites):
        if index in runs and _has_begun(runs[index]):
            with Store.open(runs[index]) as store:
                info = replace(store.info, options=info.options, suite_path=info.suite_path)
        else:
            code = {} if flags.get("trust_evaluation_code") else info.provenance["evaluation_code"]
            info = replace(info, run_id=folder.name, provenance={"evaluation_code": code})
        plan = plan_again(info, moved.get(Path(info.suite_path)), flags, folder.parent)
        plans.append((plan, baseline_for(plan)))

    def here(path: str) -> str:
        found = moved.get(Path(path)) or Path(moved_path(manifest.suites[0], path) or path)
        return str(found.parent.resolve() / found.name)

    ids = {here(path): id for path, id in manifest.ids.items()}
    folders = folders if paths else list(map(here, manifest.folders))
    return replace(_checked(plans, replace(manifest, ids=ids, folders=folders)), runs=runs)


def _new_places(before: Sequence[Path], now: Sequence[Path], refusal: str) -> dict[Path, Path]:
    """Each suite's new path by its old one. `--suite` must name the same suites in the same order."""

    def names(paths: Sequence[Path]) -> list[str]:
        return [path.resolve().parent.name if path.name == PLAN_FILE else path.name for path in paths]

    if names(before) != names(now):
        cause = f"it had the suites {', '.join(names(before))}, and --suite names others"
        raise BonsaiError(f"{refusal}: {cause}; leave out --suite, or start a new run")
    return dict(zip(before, now, strict=True))


def _members(out: Path, first: str) -> dict[int, Path]:
    found = ((file.parents[1], _read(file, _Member)) for file in sorted(out.glob(f"*/{_MEMBER}")))
    return {member.index: run for run, member in found if member.first == first}


def _spent_by(run: Path) -> int:
    with Store.open(run) as store:
        return store.known_spent_micros


def _clear_if_unbegun(run: Path) -> None:
    """Remove what a kill during a suite's set-up left, so that it can start again in the same folder."""
    with run_lock(run):
        if (run / _MEMBER).exists() and not _has_begun(run):
            for leftover in (*run.glob(f"{TEMP_PREFIX}*"), *run.glob(f"{store_path(Path())}*")):
                remove_tree(leftover)


def _has_begun(run: Path) -> bool:
    """Whether the run's store has its tables, which a kill during set-up can prevent."""
    return has_tables(store_path(run))


def _batch_lock(first: Path) -> AbstractContextManager[None]:
    """Lock the batch. Unlike a run's lock, this is also held between one suite and the next."""
    return run_lock(first, "storage/batch.lock")


def _write(file: Path, record: _Manifest | _Member) -> None:
    write_atomically(file, [json.dumps(asdict(record))])


def _read(file: Path, kind: type[_Record]) -> _Record:
    try:
        return TypeAdapter(kind).validate_python(json.loads(file.read_bytes()))
    except ValueError as error:
        raise BonsaiError(f"{file} is damaged; restore it, or start a new run") from error
