"""One sitting of a run: from a plan to its reports."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.baseline import Baseline, load_baseline
from bonsai_eval.analysis.gate import GateResult, check_gate
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.sequential import EarlyStop
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.run import RunInfo
from bonsai_eval.providers.purse import Purse
from bonsai_eval.report.write import result_of, write_reports
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.scheduling.schedule import Scheduler
from bonsai_eval.run.scheduling.schedule import Watcher as Watcher
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.run.task_digests import task_digests
from bonsai_eval.store.store import Store


@immutable
class FinishedRun:
    folder: Path
    result: RunResult
    gate: GateResult | None
    stopped: str | None
    options: RunOptions
    recording_note: str | None = None  # Why new recordings did not replace the earlier ones.

    @property
    def ok(self) -> bool:
        result = self.result
        if not result.complete or result.inconclusive or (self.gate and not self.gate.passed):
            return False
        if self.recording_note:
            return False
        return not (self.options.fail_on_task_failure and result.failed)


def describe(plan: Plan, run_id: str = "", provenance: dict[str, Any] | None = None) -> RunInfo:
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
        options=plan.options.to_json(),
    )


def baseline_for(plan: Plan) -> Baseline | None:
    """Raises unless the baseline that was asked for can judge this plan."""
    if not plan.options.baseline:
        return None
    baseline, info = load_baseline(Path(plan.options.baseline)), describe(plan)
    profile = baseline.profile_for(info)
    if plan.options.stop_early:
        EarlyStop(profile, info)
    return baseline


def run_and_report(
    stage: Stage,
    store: Store,
    positions: Sequence[int],
    baseline: Baseline | None,
    watcher: Watcher,
    shutdown: CancelToken,
    purse: Purse | None = None,
) -> FinishedRun:
    """`purse` is given where several suites share one."""
    options = stage.plan.options
    purse = purse or Purse(options.max_cost_micros, store.known_spent_micros)
    info = replace(
        store.info,
        # A lowered --max-cost, or a move, must hold for later sittings.
        options=options.to_json(),
        suite_path=str(stage.plan.suite.path),
        provenance={**store.info.provenance, "tasks": store.info.task_digests or task_digests(stage)},
    )
    profile = baseline.profile_for(info) if baseline else None

    def commit_to_sitting() -> None:
        """Not before a cluster is joined, so that a wrong address costs a resumed run nothing."""
        for name in ("report.json", "summary.md"):
            (stage.folder / name).unlink(missing_ok=True)  # It must not outlive a kill of this sitting.
        store.begin_sitting(info)

    watcher.begin(store.info, len(positions))
    try:
        stopped = Scheduler(stage, store, purse, watcher, shutdown).run(positions, profile, commit_to_sitting)
    finally:
        watcher.end()
    result = result_of(store)
    gate = check_gate(Path(options.baseline), baseline, result) if baseline and options.baseline else None
    if result.complete and not result.inconclusive and not (gate and gate.unfinished):
        stopped = None
    elif shutdown.cancelled:
        stopped = "the run was interrupted"
    write_reports(store, stage.folder, gate, stopped, result)
    note = None
    if options.record:
        from bonsai_eval.providers.replay.folder import release_recordings

        note = release_recordings(Path(options.record), stage.folder, complete=result.complete)
    return FinishedRun(stage.folder, result, gate, stopped, options, note)
