"""`--resume`: running a stored run's missing and inconclusive trials, into the same run."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.report.commands import moved_path
from bonsai_eval.run.options import FLAGS, PROJECT_PATHS, RunOptions
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import FinishedRun, ProgressListener, run_and_report, run_lock
from bonsai_eval.run.staging.prepare import TEMP_PREFIX, prepare_run
from bonsai_eval.run.staging.provenance import (
    changed_paths,
    changed_text,
    comparable,
    edited_code,
    provenance_of,
)
from bonsai_eval.store.store import Store
from bonsai_eval.suite.load import load_suite
from bonsai_eval.tree import remove_tree

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Baseline


def plan_again(info: RunInfo, suite_path: Path | None, flags: dict[str, Any], out: Path) -> Plan:
    """The plan that a run was started with. `flags` are the options given beside `--resume`."""
    info = _in_this_checkout(info, suite_path)
    if source := info.provenance.get("regraded_from"):
        raise BonsaiError(f"run {info.run_id} is a regrading; regrade {source} again, or resume that run")
    return _same_plan(info, suite_path or Path(info.suite_path), replace(_options(info, flags), out=str(out)))


def resume_run(
    folder: Path,
    plan: Plan,
    baseline: "Baseline | None",
    listener: ProgressListener,
    shutdown: CancelToken,
    run_budget: RunBudget,
) -> FinishedRun:
    """Run the trials that have no final verdict, unless the run's inputs have changed."""
    with run_lock(folder), Store.open(folder, writable=True) as store:
        info = store.info
        settled = {
            t.position
            for t in store.summaries()
            if t.outcome != "inconclusive" or not store.trial(t.id).retryable
        }
        with prepare_run(plan, folder, shutdown) as prepared:
            sections = ("fixtures", "database_sources", "grader_files", "patches", "worlds")
            now = provenance_of(prepared)
            before = comparable(info.provenance, now, prepared.plan)
            if changed := changed_paths(before, now, "agents"):
                raise _refusal(info, f"the agent `{changed[0]}` changed")
            if changed := changed_paths(before, now, *sections):
                raise _refusal(info, changed_text(changed))
            positions = [position for position in range(len(plan)) if position not in settled]
            _remove_leftovers(folder, prepared.temp, {plan.trial_spec(position).id for position in positions})
            return run_and_report(prepared, store, positions, baseline, listener, shutdown, run_budget)


def _in_this_checkout(info: RunInfo, suite_path: Path | None) -> RunInfo:
    """The run's info with its paths adjusted, if the project has moved or came from another machine."""
    suite = moved_path(info, info.suite_path) or str(suite_path or info.suite_path)
    if os.path.exists(suite):
        paths = {name: moved_path(info, path) for name in PROJECT_PATHS if (path := info.options.get(name))}
        moved = {name: os.path.abspath(path) for name, path in paths.items() if path}
        return replace(info, suite_path=suite, options=info.options | moved)
    if info.mode != "mock" and not os.path.isdir(started := info.options.get("cwd", ".")):
        raise BonsaiError(f"run {info.run_id} was started in {started}; resume it from where that is now")
    return info


def _options(info: RunInfo, flags: dict[str, Any]) -> RunOptions:
    """The stored options, with the flags that a resume may change. Any other must match."""
    stored = RunOptions.from_json(info.options)
    in_effect = {
        **info.options,
        **{key: getattr(info.identity, key) for key in ("provider", "model", "effort", "agent")},
    }
    changes = {name: value for name, value in flags.items() if FLAGS[name].resume_may_change}
    for name, value in flags.items():
        if name not in changes and value not in (getattr(stored, name), in_effect.get(name)):
            raise _refusal(info, f"--{name.replace('_', '-')} differs from what the run was started with")
    if stored.mode == "live" and not stored.provider and not stored.tier:
        stored = replace(stored, provider=info.identity.provider)  # BONSAI_PROVIDER may no longer be set.
    return replace(stored, **changes)


def _same_plan(info: RunInfo, suite_path: Path, options: RunOptions) -> Plan:
    """Plan the run again, and raise if it would measure anything different."""
    # The stored --trust-evaluation-code covers only the code as it was, so check before importing it.
    if edited := edited_code(info.provenance, suite_path.parent):
        raise _refusal(info, changed_text(edited))
    suite = load_suite(suite_path, options.consent)
    # A suite that never started has no digests, so what kept it from starting may be repaired.
    if suite.digest != info.provenance.get("suite", suite.digest):
        raise _refusal(info, f"the suite {suite.path} changed")
    plan = make_plan(suite, options, pins=info.provenance.get("commits"))
    if plan.identity.agent != info.identity.agent:
        raise _refusal(info, f"the agent changed from `{info.identity.agent}` to `{plan.identity.agent}`")
    if plan.identity != info.identity:
        was, now = (
            f"{who.provider}/{who.model} at effort {who.effort}" for who in (info.identity, plan.identity)
        )
        raise _refusal(info, f"the model changed from {was} to {now}")
    if plan.recordings and info.provenance.get("recordings") not in (None, plan.recordings.digest):
        raise _refusal(info, f"the recordings in {options.replay_dir} changed")
    if plan.isolation.kind != info.isolation["kind"]:
        raise _refusal(info, f"the sandbox changed from {info.isolation['kind']} to {plan.isolation.kind}")
    before, after = _image_ids(info.isolation), _image_ids(plan.isolation.describe())
    if changed := [whose for whose, image_id in before.items() if after.get(whose) != image_id]:
        raise _refusal(info, f"the image of {changed[0]} changed")
    return plan


def _image_ids(isolation: Mapping[str, Any]) -> dict[str, str | None]:
    tasks = {f"task `{task_id}`": facts for task_id, facts in isolation.get("tasks", {}).items()}
    return {whose: facts.get("image_id") for whose, facts in (tasks or {"the suite": isolation}).items()}


def _refusal(info: RunInfo, cause: str) -> BonsaiError:
    return BonsaiError(f"cannot resume run {info.run_id}: {cause}; undo that, or start a new run")


def _remove_leftovers(folder: Path, temp: Path, rerun: set[str]) -> None:
    """Remove earlier temporary folders, and the kept worktrees of trials that will run again."""
    temporary = (path for path in folder.glob(f"{TEMP_PREFIX}*") if path != temp)
    kept = (path for path in folder.glob("worktrees/*") if path.name in rerun)
    for leftover in (*temporary, *kept):
        with suppress(OSError):
            remove_tree(leftover)
