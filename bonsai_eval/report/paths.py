"""A run's paths, as they are to be typed where its reports are read."""

import os
from functools import cache
from pathlib import Path

from bonsai_eval.core.run import RunInfo
from bonsai_eval.suite.find import PLAN_FILE, shipped_folder


def short_path(path: str | Path) -> str:
    """A path from the current folder also works in a colleague's checkout."""
    try:
        return _below(Path.cwd(), path) or str(path)
    except OSError:
        return str(path)


def stored_path(info: RunInfo, path: str) -> str:
    """One of the paths that a run was given."""
    return moved_path(info, path) or short_path(path)


def moved_path(info: RunInfo, path: str) -> str | None:
    """For a run from a checkout that is not here, such as a CI job's: the path within that checkout."""
    started = info.options.get("cwd")
    if not started or (os.path.isdir(started) and os.path.exists(info.suite_path)):
        return None
    return _below(Path(started), path)


@cache
def shipped_name(suite_path: str) -> str | None:
    """A shipped suite has another path in every installation."""
    path = Path(suite_path)
    suite = path.parent if path.name == PLAN_FILE else path.with_suffix("") if path.name else path
    if suite.parent == shipped_folder() or suite.parent.parts[-2:] == ("bonsai_eval", "shipped"):
        return suite.name
    return None


def _below(folder: Path, path: str | Path) -> str | None:
    try:
        relative = str(Path(path).relative_to(folder))
    except ValueError:
        return None
    return f"./{relative}" if relative.startswith("-") else relative
