"""Rebuilding a trial's final state from its fixture and the store."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.regrade import stored_plan
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.staging.provenance import provenance_of
from bonsai_eval.store.store import Store
from bonsai_eval.workspace.pool import WorktreePool


def check_out(
    run: Path, trial_id: str, target: Path, suite_path: Path | None, flags: dict[str, Any]
) -> list[str]:
    """Rebuild the trial's worktree in `target`. Returns the paths that the store lacks."""
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise BonsaiError(f"{target} is in the way; name a folder that is new or empty")
    with Store.open(run) as store:
        info, trial = store.info, store.trial(trial_id)
    plan = stored_plan(info, suite_path, flags)
    (task,) = (task for task in plan.tasks if task.id == trial.task_id)
    fixtures = info.provenance["fixtures"]
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".bonsai-", dir=target.parent) as beside,
        prepare_run(
            replace(plan, tasks=[task]), Path(beside), CancelToken(), rebuilding=fixtures
        ) as prepared,
        closing(WorktreePool(prepared.temp)) as pool,
    ):
        now = provenance_of(prepared)
        for section in ("fixtures", "database_sources"):
            for path, digest in now[section].items():
                if info.provenance[section].get(path) != digest:
                    raise BonsaiError(f"`{path}` changed since run {info.run_id}; restore it, then check out")
        workspace = pool.fork(prepared.starting_states[task.id], plan.isolation, task.network)
        lost = workspace.apply(trial.agent_result.changes)
        pool.release(workspace, target)
    return [change.name for change in lost]
