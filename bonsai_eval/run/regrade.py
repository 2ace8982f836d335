"""`regrade`: applying the suite's present graders to a stored run, as a new run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo, parse_labels
from bonsai_eval.core.text import suggest
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.agents import check_secrets
from bonsai_eval.run.planning.plan import Plan, isolation_for, pinned, with_live_judges
from bonsai_eval.run.session import FinishedRun, PlannedRun, ProgressListener, open_runs, run_and_report
from bonsai_eval.run.staging.git_state import UNKNOWN_GIT
from bonsai_eval.run.staging.provenance import GRADING_KEYS, changed_paths, changed_text
from bonsai_eval.run.trials.kept_grades import with_kept_grades
from bonsai_eval.store.store import Store
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task


def stored_plan(info: RunInfo, suite_path: Path | None, flags: dict[str, Any]) -> Plan:
    """A plan of a stored run's tasks, as the suite now defines them.

    The run's baseline and its consent to import code are not inherited; they come only from `flags`.
    """
    stored = RunOptions.from_json(info.options)
    options = RunOptions(
        stored.out,
        mode=stored.mode,
        record=stored.record,  # Nothing is recorded, but the fixture left this folder out.
        replay_dir=stored.replay_dir,
        repetitions=stored.repetitions,
        sandbox=stored.sandbox,
        cwd=os.getcwd(),
        judged_by=stored.judged_by,
        ask_judges="none" if stored.ask_judges else None,
        # No agent acts, but the command that reruns a trial needs these.
        agent=stored.agent,
        tier=stored.tier,
        effort=stored.effort,
        max_cost=stored.max_cost,
        variant=stored.variant,
        until_decided=stored.until_decided and not flags.get("baseline"),  # `compare` allows for it.
    )
    labels = info.labels | parse_labels(flags.get("label", ()))
    flags = flags | {"label": tuple(map("=".join, labels.items()))}
    options = replace(options, **flags)
    suite = load_suite(suite_path or Path(info.suite_path), options.consent)
    # Hidden tests are among the graders, so their branches are read as they are now.
    planned, commits = pinned(
        suite, _tasks_of(info, suite), info.provenance.get("commits", {}) | {"hidden": {}}
    )
    return Plan(
        suite,
        planned,
        info.repetitions,
        options,
        info.identity,
        isolation_for(replace(suite, tasks=planned), options, commits=commits),
        None,
        commits=commits,
    )


def _tasks_of(info: RunInfo, suite: Suite) -> Sequence[Task]:
    """The suite's present version of each of the run's tasks, in the run's order."""
    now = {task.id: task for task in suite.tasks}
    if gone := next((task_id for task_id in info.task_ids if task_id not in now), None):
        raise BonsaiError(f"{suite.path} no longer has the run's task `{gone}`; {suggest(gone, now)}")
    return [now[task_id] for task_id in info.task_ids]


def regrade_run(
    source: Path,
    suite_path: Path | None,
    flags: dict[str, Any],
    listener: ProgressListener,
    shutdown: CancelToken,
    *,
    fresh: bool,
) -> FinishedRun:
    with Store.open(source) as store:
        info, duration_ms = store.info, store.duration_ms
        positions = [trial.position for trial in store.summaries()]
    plan = stored_plan(info, suite_path, flags)
    check_secrets(plan.tasks, plan.agents)
    budget = RunBudget(plan.options.max_cost_micros)
    if flags.get("ask_judges") and (live := (plan := with_live_judges(plan)).live):
        from bonsai_eval.models.formats import maker_of

        budget.pace(maker_of(live.provider), live.requests_per_minute)
    refusal = f"cannot regrade run {info.run_id}"
    if info.decided_after and plan.options.baseline:
        raise BonsaiError(f"{refusal} for a gate: --until-decided skipped trials; leave out --baseline")

    plan = with_kept_grades(plan, fresh=fresh)

    def check(provenance: dict[str, Any]) -> None:
        if provenance["agent_inputs"] != info.provenance["agent_inputs"]:
            keys = ", ".join(f"`{key}`" for key in sorted(GRADING_KEYS))
            raise BonsaiError(
                f"{refusal}: what the agent is given has changed; edit only {keys}, or run again"
            )
        if changed := changed_paths(info.provenance, provenance, "fixtures", "database_sources"):
            raise BonsaiError(f"{refusal}: {changed_text(changed)}; undo that, or run again")

    with open_runs([PlannedRun(plan)], shutdown, source, check, info.provenance["fixtures"]) as (run,):
        # The agent's work is that of the first run, and so is its commit.
        first_run = info.provenance.get("first_run") or info.provenance.get("regraded_from") or info.run_id
        origin = {"git": info.provenance.get("git", UNKNOWN_GIT), "first_run": first_run}
        run.store.update_info(replace(run.store.info, provenance=run.store.info.provenance | origin))
        if info.decided_after:
            run.store.stop_after(info.decided_after)
        run.store.add([], duration_ms)
        return run_and_report([run._replace(due=positions)], listener, shutdown, budget)[0]
