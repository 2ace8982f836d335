"""A plan with its starting states prepared: all that a worker is handed."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.immutable import immutable
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.staging.withheld import withheld_paths
from bonsai_eval.suite.code import check_code
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.starting_state import StartingState, StateSpec, prepare_state
from bonsai_eval.workspace.tree import remove_tree

TEMP_PREFIX = "tmp-"


@immutable
class Stage:
    plan: Plan
    folder: Path  # The run's.
    temp: Path
    starting_states: dict[str, StartingState]  # By task id.
    worlds: dict[str, str]  # Their digests, by task id.
    regrading: Path | None = None  # The run whose trials are graded again, instead of being acted.


@contextmanager
def staged(plan: Plan, folder: Path, cancel: CancelToken, regrading: Path | None = None) -> Iterator[Stage]:
    """The temporary folder is new each time, so a straggler from a killed run cannot touch it."""
    worlds = check_code(plan.suite, plan.tasks, trust_code=plan.options.trust_evaluation_code)
    temp = Path(tempfile.mkdtemp(prefix=TEMP_PREFIX, dir=folder))
    try:
        if plan.cast.programs:
            from bonsai_eval.run.staging.installing import with_agents_installed

            plan = with_agents_installed(plan, temp, cancel)
        yield Stage(plan, folder, temp, _starting_states(plan, temp, cancel), worlds, regrading)
    finally:
        with suppress(OSError):
            remove_tree(temp)


def _starting_states(plan: Plan, temp: Path, cancel: CancelToken) -> dict[str, StartingState]:
    suite, folder, options = plan.suite, plan.suite.folder, plan.options
    prepared: dict[Hashable, StartingState] = {}
    withheld = withheld_paths(suite)

    @cache
    def located(fixture: str) -> Path:
        return folder / fixture

    def state_of(task: Task) -> StartingState:
        spec = StateSpec(
            located(task.fixture), task.setup, task.setup_timeout_secs, tuple(task.databases), folder
        )
        if (key := spec.key) not in prepared:
            exclude = (*options.own_folders, suite.path, *withheld.get(task.fixture, ()))
            prepared[key] = prepare_state(
                spec, temp, plan.isolation, cancel, trust_code=options.trust_evaluation_code, exclude=exclude
            )
        return prepared[key]

    return {task.id: state_of(task) for task in plan.tasks}
