"""Removing what runs made, and nothing else."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bonsai_eval.run.lock import RunBusy, owning
from bonsai_eval.run.staging.stage import TEMP_PREFIX
from bonsai_eval.store.locate import LOCK_FILE
from bonsai_eval.workspace.tree import remove_tree

_RUN_ID = re.compile(r"[0-9]+-[a-z]+-[0-9]+")
_BULK = ("worktrees", f"{TEMP_PREFIX}*")
_RECORDS = ("storage", "report.json", "summary.md", LOCK_FILE)


@dataclass
class Cleaning:
    cleaned: list[str] = field(default_factory=list)
    in_use: list[str] = field(default_factory=list)


def clean_runs(out: Path, *, keep_latest: int = 0, worktrees_only: bool = False) -> Cleaning:
    """A file that the user put into a run's folder stays, and the folder with it."""
    runs = [path for path in out.glob("*") if _made_by_a_run(path)]
    runs.sort(key=lambda run: int(run.name.partition("-")[0]))
    cleaning = Cleaning()
    for run in runs[: max(0, len(runs) - keep_latest)]:
        try:
            with owning(run):
                for pattern in _BULK if worktrees_only else _BULK + _RECORDS:
                    for path in run.glob(pattern):
                        remove_tree(path)
        except RunBusy:
            cleaning.in_use.append(run.name)
            continue
        with suppress(OSError):
            run.rmdir()
        cleaning.cleaned.append(run.name)
    return cleaning


def _made_by_a_run(path: Path) -> bool:
    marks = (path / LOCK_FILE, path / "storage" / "bonsai.db")
    return bool(_RUN_ID.fullmatch(path.name)) and not path.is_symlink() and any(map(Path.is_file, marks))
