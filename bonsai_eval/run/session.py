"""A run from its plan to its reports: open its folder and store, run the trials, gate and report.

Each step takes a list of runs. That is an experiment's variants, the control first, or else the one run.
"""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError, ClusterUnusable
from bonsai_eval.core.run import RunInfo
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.report.write import result_of, write_reports
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.scheduling.scheduler import OpenRun, Scheduler
from bonsai_eval.run.scheduling.scheduler import ProgressListener as ProgressListener
from bonsai_eval.run.staging.git_state import GitState, asking_git
from bonsai_eval.run.staging.prepare import TEMP_PREFIX, PreparedRun, prepare_run, prepare_variants
from bonsai_eval.run.staging.provenance import changed_paths, changed_text, comparable, provenance_of
from bonsai_eval.run.task_digests import task_digests
from bonsai_eval.store.connection import has_tables
from bonsai_eval.store.locate import LOCK_FILE, new_run_folder, store_path
from bonsai_eval.store.store import Store
from bonsai_eval.tree import remove_tree

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Baseline
    from bonsai_eval.analysis.gate import GateResult

EXPERIMENT_REPORT = "experiment.md"  # In the control's folder.
REPORTS = ("report.json", "summary.md", EXPERIMENT_REPORT)


class PlannedRun:
    """A plan that its baseline, if it has one, can judge. Making one raises if it cannot."""

    def __init__(self, plan: Plan, folder: Path | None = None) -> None:
        self.plan, self.baseline = plan, _baseline_for(plan)
        self.folder = folder  # None until it is made. If it holds a run, that run is resumed.

    @property
    def has_begun(self) -> bool:
        return self.folder is not None and has_begun(self.folder)

    def make_folder(self) -> Path:
        options = self.plan.options
        self.folder = self.folder or new_run_folder(Path(options.out), options.mode, self.plan.suite.seed)
        return self.folder


@dataclass(frozen=True, slots=True)
class FinishedRun:
    """The outcome of starting, resuming or regrading a run."""

    folder: Path
    result: RunResult
    gate: "GateResult | None"
    stopped: str | None
    options: RunOptions
    recording_note: str | None = None  # Why new recordings did not replace the earlier ones.

    @property
    def ok(self) -> bool:
        """Whether the command should exit 0."""
        result = self.result
        if not result.complete or result.inconclusive or (self.gate and not self.gate.passed):
            return False
        if self.recording_note:
            return False
        return not (self.options.fail_on_task_failure and result.failed)


@contextmanager
def open_runs(
    planned: Sequence[PlannedRun],
    shutdown: CancelToken,
    regrading: Path | None = None,
    check: Callable[[dict[str, Any]], None] = lambda provenance: None,
    rebuilding: Mapping[str, str] | None = None,
) -> Iterator[list[OpenRun]]:
    """Lock each run's folder, prepare the starting states, and create or reopen each store.

    If that fails, or `check` refuses a new run's provenance, the folders of the new runs are removed.
    """
    places = [(run.plan, run.make_folder()) for run in planned]
    new = [folder for _, folder in places if not has_begun(folder)]
    with ExitStack() as stack:
        try:
            for _, folder in places:
                stack.enter_context(run_lock(folder))
            git = GitState() if regrading else stack.enter_context(asking_git(places[0][0]))
            control = stack.enter_context(prepare_run(*places[0], shutdown, regrading, rebuilding=rebuilding))
            runs = []
            for run, prepared in zip(planned, prepare_variants(control, places[1:], shutdown), strict=True):
                folder, provenance = prepared.folder, provenance_of(prepared)
                if folder in new:
                    check(provenance)
                    info = run_info(run.plan, folder.name, provenance | {"git": git.facts()})
                    info = replace(info, nonce=os.urandom(8).hex())
                    store, due = stack.enter_context(Store.create(folder, info)), list(range(len(run.plan)))
                else:
                    store = stack.enter_context(Store.open(folder, writable=True))
                    due = _still_due(prepared, provenance, store)
                if due and not regrading:
                    git.record_in(store)
                runs.append(OpenRun(prepared, store, due, run.baseline, git))
        except Cancelled:
            raise  # The folders stay, so that `latest` does not fall back on an earlier run.
        except BaseException:
            for folder in new:
                remove_tree(folder)
            raise
        try:
            yield runs
        except ClusterUnusable:
            stack.close()
            for folder in new:
                remove_tree(folder)
            raise


def _still_due(prepared: PreparedRun, provenance: dict[str, Any], store: Store) -> list[int]:
    """The positions of a resumed run's trials that have no final verdict. Raises if its inputs changed."""
    info, plan = store.info, prepared.plan
    before = comparable(info.provenance, provenance, plan)
    if changed := changed_paths(before, provenance, "agents"):
        raise cannot_resume(info, f"the agent `{changed[0]}` changed")
    sections = ("fixtures", "database_sources", "grader_files", "patches", "worlds")
    if changed := changed_paths(before, provenance, *sections):
        raise cannot_resume(info, changed_text(changed))
    settled = {
        trial.position
        for trial in store.summaries()
        if trial.outcome != "inconclusive" or not store.trial(trial.id).retryable
    }
    unsettled = (plan.trial_spec(position) for position in range(len(plan)) if position not in settled)
    due = [trial for trial in unsettled if trial.repetition <= (info.decided_after or info.repetitions)]
    _remove_leftovers(prepared, {trial.id for trial in due})
    return [trial.position for trial in due]


def _remove_leftovers(prepared: PreparedRun, rerun: set[str]) -> None:
    """Remove earlier temporary folders, and the kept worktrees of trials that will run again."""
    temporary = (path for path in prepared.folder.glob(f"{TEMP_PREFIX}*") if path != prepared.temp)
    kept = (path for path in prepared.folder.glob("worktrees/*") if path.name in rerun)
    for leftover in (*temporary, *kept):
        with suppress(OSError):
            remove_tree(leftover)


def run_and_report(
    runs: Sequence[OpenRun],
    listener: ProgressListener,
    shutdown: CancelToken,
    run_budget: RunBudget | None = None,
) -> list[FinishedRun]:
    """Run the trials that are due, apply the gates and write the reports.

    `run_budget` holds what was spent before, by earlier suites or before a resume.
    """
    control = runs[0]
    run_budget = run_budget or RunBudget(control.prepared.plan.options.max_cost_micros)
    digests = control.store.info.task_digests or task_digests(control.prepared)

    def begin() -> None:
        """Called once any cluster is connected, so that a wrong address leaves a resumed run untouched."""
        for prepared, store, *_ in runs:
            for name in REPORTS:  # If we are killed, no old report may remain.
                (prepared.folder / name).unlink(missing_ok=True)
            store.update_info(
                replace(
                    store.info,
                    # Stored again, so that the next resume keeps a changed flag or a moved suite.
                    options=prepared.plan.stored_options(),
                    suite_path=str(prepared.plan.suite.path),
                    provenance={**store.info.provenance, "tasks": digests},
                )
            )

    listener.begin([(run.store.info, len(run.due)) for run in runs])
    try:
        stopped = Scheduler(runs, run_budget, listener, shutdown).run(begin)
    finally:
        listener.end()
    with suppress(BonsaiError):  # Write the reports even if the store can no longer be written.
        control.git.save(wait=not shutdown.cancelled)
    return [_report(run, "the run was interrupted" if shutdown.cancelled else stopped) for run in runs]


def _report(run: OpenRun, stopped: str | None) -> FinishedRun:
    options, folder, result = run.prepared.plan.options, run.prepared.folder, result_of(run.store)
    gate = note = None
    if run.baseline and options.baseline:
        from bonsai_eval.analysis.gate import check_gate

        gate = check_gate(Path(options.baseline), run.baseline, result)
    if result.complete and not result.inconclusive and not (gate and gate.unfinished):
        stopped = None
    write_reports(run.store, folder, gate, stopped, result)
    if options.record:
        from bonsai_eval.models.replay.folder import release_recordings

        note = release_recordings(Path(options.record), folder, complete=result.complete)
    return FinishedRun(folder, result, gate, stopped, options, note)


def run_info(plan: Plan, run_id: str = "", provenance: dict[str, Any] | None = None) -> RunInfo:
    """What the store records about a run of this plan."""
    return RunInfo(
        run_id=run_id,
        identity=plan.identity,
        mode=plan.options.mode,
        suite_path=str(plan.suite.path),
        seed=plan.suite.seed,
        repetitions=plan.repetitions,
        task_ids=tuple(task.id for task in plan.tasks),
        filtered=len(plan.tasks) < len(plan.suite.tasks),
        isolation=plan.isolation.describe(),
        provenance=provenance or {},
        options=plan.stored_options(),
    )


def _baseline_for(plan: Plan) -> "Baseline | None":
    """Load `--baseline`, if given. Raises if it cannot judge this plan, before anything is spent."""
    if not plan.options.baseline:
        return None
    from bonsai_eval.analysis.baseline import load_baseline
    from bonsai_eval.analysis.early_stop import EarlyStop

    baseline, info = load_baseline(Path(plan.options.baseline)), run_info(plan)
    profile = baseline.profile_for(info)
    if plan.options.stop_early:
        EarlyStop(profile, info)  # Raises if this profile cannot stop a run early.
    return baseline


def has_begun(run_folder: Path) -> bool:
    """Whether the run's store has its tables, which a kill during set-up can prevent."""
    return has_tables(store_path(run_folder))


def cannot_resume(info: RunInfo, cause: str) -> BonsaiError:
    return BonsaiError(f"cannot resume run {info.run_id}: {cause}; undo that, or start a new run")


class RunBusy(BonsaiError):
    """Another process holds the run's lock."""


@contextmanager
def run_lock(run_folder: Path, name: str = LOCK_FILE) -> Iterator[None]:
    """Lock a run's folder. Workers do not inherit a POSIX record lock, and it ends with its process."""
    with (run_folder / name).open("ab") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise RunBusy(f"run {run_folder.name} is in use by another runner; wait for it to end") from None
        yield
