"""Removing runs, or only their worktrees, from the output folder."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bonsai_eval.run.session import REPORTS, RunBusy, run_lock
from bonsai_eval.run.staging.prepare import TEMP_PREFIX
from bonsai_eval.store.locate import LOCK_FILE, list_runs, variants_of
from bonsai_eval.tree import remove_tree

_BULK = ("worktrees", f"{TEMP_PREFIX}*")
_RECORDS = ("storage", *REPORTS, LOCK_FILE)


@dataclass
class Cleaning:
    cleaned: list[str] = field(default_factory=list)
    in_use: list[str] = field(default_factory=list)


def clean_runs(out: Path, *, keep_latest: int = 0, worktrees_only: bool = False) -> Cleaning:
    """Remove only what bonsai made. A run's folder stays if the user has put a file in it."""
    runs = [run for run in list_runs(out) if not run.is_symlink()] if out.is_dir() else []
    cleaning = Cleaning()
    cut = max(0, len(runs) - keep_latest)
    kept = {variant.name for run in runs[cut:] for variant in variants_of(run).values()}  # Whole experiments.
    for run in (run for run in runs[:cut] if run.name not in kept):
        try:
            with run_lock(run):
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
