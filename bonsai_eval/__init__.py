"""A test runner for agents. The names below are the public API, described in docs/reference/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bonsai_eval.api.databases import DatabaseDiff as DatabaseDiff
    from bonsai_eval.api.databases import diff_databases as diff_databases
    from bonsai_eval.api.runs import Experiment as Experiment
    from bonsai_eval.api.runs import LoadedSuite as LoadedSuite
    from bonsai_eval.api.runs import PlannedTrial as PlannedTrial
    from bonsai_eval.api.runs import Run as Run
    from bonsai_eval.api.runs import TrialResult as TrialResult
    from bonsai_eval.api.runs import Variant as Variant
    from bonsai_eval.api.runs import compare_runs as compare_runs
    from bonsai_eval.api.runs import load_suite as load_suite
    from bonsai_eval.api.runs import run_experiment as run_experiment
    from bonsai_eval.api.runs import run_suite as run_suite
    from bonsai_eval.api.workbench import Fork as Fork
    from bonsai_eval.api.workbench import Workbench as Workbench
    from bonsai_eval.core.cancel import Cancelled as Cancelled
    from bonsai_eval.core.errors import BonsaiError as BonsaiError

# Each is imported when first used, so that the command and the pytest plugin start quickly.
_MODULES = {
    "BonsaiError": "core.errors",
    "Cancelled": "core.cancel",
    "DatabaseDiff": "api.databases",
    "Experiment": "api.runs",
    "Fork": "api.workbench",
    "LoadedSuite": "api.runs",
    "PlannedTrial": "api.runs",
    "Run": "api.runs",
    "TrialResult": "api.runs",
    "Variant": "api.runs",
    "Workbench": "api.workbench",
    "compare_runs": "api.runs",
    "diff_databases": "api.databases",
    "load_suite": "api.runs",
    "run_experiment": "api.runs",
    "run_suite": "api.runs",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
