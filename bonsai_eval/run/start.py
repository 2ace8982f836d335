"""Starting a new run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.baseline import Baseline
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import ClusterUnusable
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.lock import owning
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.session import FinishedRun, Watcher, describe, run_and_report
from bonsai_eval.run.staging.provenance import provenance_of
from bonsai_eval.run.staging.stage import Stage, staged
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.store.store import Store
from bonsai_eval.workspace.tree import remove_tree


def start_run(
    plan: Plan,
    baseline: Baseline | None,
    watcher: Watcher,
    shutdown: CancelToken,
    purse: Purse | None = None,
    folder: Path | None = None,
) -> FinishedRun:
    with new_run(plan, shutdown, folder=folder) as (stage, store):
        return run_and_report(stage, store, range(len(plan)), baseline, watcher, shutdown, purse)


@contextmanager
def new_run(
    plan: Plan,
    shutdown: CancelToken,
    regrading: Path | None = None,
    check: Callable[[dict[str, Any]], None] = lambda provenance: None,
    folder: Path | None = None,
    rebuilding: Mapping[str, str] | None = None,
) -> Iterator[tuple[Stage, Store]]:
    """A run that cannot begin, or whose provenance `check` refuses, leaves no folder behind."""
    folder = folder or new_run_folder(Path(plan.options.out), plan.options.mode, plan.suite.seed)
    with ExitStack() as stack:
        try:
            stack.enter_context(owning(folder))
            stage = stack.enter_context(staged(plan, folder, shutdown, regrading, rebuilding=rebuilding))
            provenance = provenance_of(stage)
            check(provenance)
            store = stack.enter_context(Store.create(folder, describe(plan, folder.name, provenance)))
        except Cancelled:
            raise  # The folder stays, so that `latest` does not fall back on an earlier run.
        except BaseException:
            remove_tree(folder)
            raise
        try:
            yield stage, store
        except ClusterUnusable:
            stack.close()
            remove_tree(folder)
            raise
