"""The data behind each view, by its address."""

from contextlib import suppress
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import Json
from bonsai_eval.report.viewer.compare import comparison_data, parting_data
from bonsai_eval.report.viewer.history import history_data
from bonsai_eval.report.viewer.run import run_data
from bonsai_eval.report.viewer.trial import trial_data
from bonsai_eval.store.locate import list_runs
from bonsai_eval.store.store import Store

MAX_HISTORY = 50


class Views:
    """Of one run, and of the runs beside it. `against` is the one that it is compared with."""

    def __init__(self, run: Path, against: Path | None = None) -> None:
        self.run = run
        self.against = against or _run_before(run)
        if against and against != run and against.name == run.name:  # Addresses hold only the name.
            raise BonsaiError(f"the page cannot tell {against} from {run} by name; rename one of the folders")

    def at(self, address: str) -> Json:
        match address.split("/"):
            case ["history"]:
                return history_data(self._folders().values())
            case ["run", run]:
                with self._open(run) as store:
                    return run_data(store)
            case ["trial", run, trial]:
                with self._open(run) as store:
                    return trial_data(store, trial)
            case ["compare", a, b]:
                with self._open(a) as before, self._open(b) as after:
                    return comparison_data(before, after)
            case ["parting", a, b, trial_a, trial_b]:
                with self._open(a) as before, self._open(b) as after:
                    return parting_data(before, after, trial_a, trial_b)
        raise BonsaiError("there is no such view")

    def _folders(self) -> dict[str, Path]:
        """Oldest first."""
        recent = {folder.name: folder for folder in list_runs(self.run.parent)[-MAX_HISTORY:]}
        named = {run.name: run for run in (self.against, self.run) if run and run.name not in recent}
        return named | recent

    def _open(self, name: str) -> Store:
        if folder := self._folders().get(name):
            return Store.open(folder)
        raise BonsaiError(f"there is no run `{name}` here")


def _run_before(run: Path) -> Path | None:
    """The last of the same suite. One that reran a few tasks is taken only for want of a whole one."""
    with Store.open(run) as store:
        suite = store.info.identity.suite
    runs = list_runs(run.parent)
    filtered = None
    for folder in reversed(runs[: runs.index(run)][-MAX_HISTORY:] if run in runs else []):
        with suppress(BonsaiError), Store.open(folder) as store:
            if store.info.identity.suite == suite:
                if not store.info.filtered:
                    return folder
                filtered = filtered or folder
    return filtered
