"""A run from its plan to its reports: make its folder and store, run the trials, gate and report."""

import fcntl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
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
from bonsai_eval.run.scheduling.scheduler import ProgressListener as ProgressListener
from bonsai_eval.run.scheduling.scheduler import Scheduler
from bonsai_eval.run.staging.prepare import PreparedRun, prepare_run
from bonsai_eval.run.staging.provenance import provenance_of
from bonsai_eval.run.task_digests import task_digests
from bonsai_eval.store.locate import LOCK_FILE, new_run_folder
from bonsai_eval.store.store import Store
from bonsai_eval.tree import remove_tree

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Baseline
    from bonsai_eval.analysis.gate import GateResult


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


def start_run(
    plan: Plan,
    baseline: "Baseline | None",
    listener: ProgressListener,
    shutdown: CancelToken,
    run_budget: RunBudget | None = None,
    folder: Path | None = None,
) -> FinishedRun:
    """Run every trial of the plan, as a new run."""
    with new_run(plan, shutdown, folder=folder) as (prepared, store):
        return run_and_report(prepared, store, range(len(plan)), baseline, listener, shutdown, run_budget)


@contextmanager
def new_run(
    plan: Plan,
    shutdown: CancelToken,
    regrading: Path | None = None,
    check: Callable[[dict[str, Any]], None] = lambda provenance: None,
    folder: Path | None = None,
    rebuilding: Mapping[str, str] | None = None,
) -> Iterator[tuple[PreparedRun, Store]]:
    """Make and lock a run's folder, prepare its starting states, and create its store.

    If that fails, or `check` refuses the run's provenance, the folder is removed.
    """
    folder = folder or new_run_folder(Path(plan.options.out), plan.options.mode, plan.suite.seed)
    with ExitStack() as stack:
        try:
            stack.enter_context(run_lock(folder))
            prepared = stack.enter_context(
                prepare_run(plan, folder, shutdown, regrading, rebuilding=rebuilding)
            )
            provenance = provenance_of(prepared)
            check(provenance)
            store = stack.enter_context(Store.create(folder, run_info(plan, folder.name, provenance)))
        except Cancelled:
            raise  # The folder stays, so that `latest` does not fall back on an earlier run.
        except BaseException:
            remove_tree(folder)
            raise
        try:
            yield prepared, store
        except ClusterUnusable:
            stack.close()
            remove_tree(folder)
            raise


def run_and_report(
    prepared: PreparedRun,
    store: Store,
    positions: Sequence[int],
    baseline: "Baseline | None",
    listener: ProgressListener,
    shutdown: CancelToken,
    run_budget: RunBudget | None = None,
) -> FinishedRun:
    """Run the trials at `positions`, apply the gate and write the reports.

    Pass `run_budget` when several suites share one cost cap.
    """
    options = prepared.plan.options
    run_budget = run_budget or RunBudget(options.max_cost_micros, store.known_spent_micros)
    info = replace(
        store.info,
        # Stored again, so that the next resume keeps a changed flag or a moved suite.
        options=prepared.plan.stored_options(),
        suite_path=str(prepared.plan.suite.path),
        provenance={**store.info.provenance, "tasks": store.info.task_digests or task_digests(prepared)},
    )
    profile = baseline.profile_for(info) if baseline else None

    def begin() -> None:
        """Called once any cluster is connected, so that a wrong address leaves a resumed run untouched."""
        for name in ("report.json", "summary.md"):
            (prepared.folder / name).unlink(missing_ok=True)  # If we are killed, no old report may remain.
        store.update_info(info)

    listener.begin(store.info, len(positions))
    try:
        stopped = Scheduler(prepared, store, run_budget, listener, shutdown).run(positions, profile, begin)
    finally:
        listener.end()
    result = result_of(store)
    gate = None
    if baseline and options.baseline:
        from bonsai_eval.analysis.gate import check_gate

        gate = check_gate(Path(options.baseline), baseline, result)
    if result.complete and not result.inconclusive and not (gate and gate.unfinished):
        stopped = None
    elif shutdown.cancelled:
        stopped = "the run was interrupted"
    write_reports(store, prepared.folder, gate, stopped, result)
    note = None
    if options.record:
        from bonsai_eval.models.replay.folder import release_recordings

        note = release_recordings(Path(options.record), prepared.folder, complete=result.complete)
    return FinishedRun(prepared.folder, result, gate, stopped, options, note)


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


def baseline_for(plan: Plan) -> "Baseline | None":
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
