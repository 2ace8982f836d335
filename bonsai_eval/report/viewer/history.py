"""The viewer's data on the output folder: its History tab, and the run to compare each run with."""

from collections.abc import Iterable
from functools import cache
from operator import attrgetter
from pathlib import Path

from bonsai_eval.core.history import RunRow, started_ms
from bonsai_eval.core.text import Json
from bonsai_eval.report.history import row_of
from bonsai_eval.report.viewer.trial import shown
from bonsai_eval.store.locate import is_running, run_folders, store_path
from bonsai_eval.store.store import Store

MAX_HISTORY = 100
_LEAST_SCORED = 0.9  # The share of a whole run's trials that have a verdict. An outage can hide a regression.
_identity = attrgetter("provider", "model", "effort", "agent")


class History:
    """The runs of one output folder, each read when it is first needed. Make one for each request."""

    def __init__(self, out: Path) -> None:
        # A run that has a report and no store has lost it. One with neither has yet to begin.
        self._folders = [
            run for run in run_folders(out) if store_path(run).exists() or (run / "report.json").exists()
        ]
        self._task_ids = cache(_task_ids)
        self._row = cache(lambda folder: row_of(folder, check=True))

    def data(self, named: Iterable[Path]) -> Json:
        """The latest runs, and the `named` ones wherever they are."""
        recent = self._folders[-MAX_HISTORY:]
        others = [folder for folder in dict.fromkeys(named) if folder not in recent]
        older = len({*self._folders} - {*recent, *others})
        others.sort(key=lambda folder: started_ms(folder.name))
        return {"runs": list(filter(None, map(self._entry, (*others, *recent)))), "older": older}

    def _entry(self, folder: Path) -> Json | None:
        running = is_running(folder)  # Asked first, so that a run that ends meanwhile is not called killed.
        row = row_of(folder, check=True) if running else self._row(folder)
        if row.damaged and running:
            return None  # Its store is just being made.
        if row.damaged:
            return {"id": row.run_id, "damaged": shown(row.damaged.replace(f"{folder}/", ""))}
        against = self.comparable(folder)
        state = {"id": row.run_id, "running": running, "killed": not running and not row.ended}
        return row._asdict() | state | {"against": against and against.name}

    def comparable(self, run: Path) -> Path | None:
        """The latest earlier whole run of the suite, by the same agent and model if there is one.

        A mock run is compared only with a mock run, and an experiment's variant only with itself. A filtered
        run with no whole one before it is compared with an earlier run of the same tasks.
        """
        row = self._row(run)
        earlier = self._folders[: self._folders.index(run)] if run in self._folders else []
        other_model = filtered = None
        for folder in reversed(earlier[-MAX_HISTORY:]):
            before = self._row(folder)
            if not _is_measure_for(before, row):
                continue
            same = _identity(before) == _identity(row)
            if before.filtered:
                if same and row.filtered and not filtered and self._task_ids(folder) == self._task_ids(run):
                    filtered = folder
            elif same:
                return folder
            elif not (before.variant or row.variant):
                other_model = other_model or folder
        return other_model or filtered


def _task_ids(folder: Path) -> set[str]:
    with Store.open(folder) as store:
        return set(store.info.task_ids)


def _is_measure_for(before: RunRow, row: RunRow) -> bool:
    if before.damaged or before.suite != row.suite or (before.mode == "mock") != (row.mode == "mock"):
        return False
    return not before.missing and before.passed + before.failed >= _LEAST_SCORED * before.planned
