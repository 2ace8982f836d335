"""Finding Harbor tasks. It is apart from the loader because every run imports it."""

import os
from pathlib import Path


def is_harbor_task(folder: Path) -> bool:
    """Whether a folder is a task. One that lacks a file still counts, so that the gap is reported."""
    has = {
        name for name in ("task.toml", "instruction.md", "tests/test.sh") if os.path.lexists(folder / name)
    }
    return len(has) > 1 or ("task.toml" in has and os.path.isdir(folder / "environment"))


def harbor_tasks(folder: Path) -> list[Path]:
    """The folder itself, else the tasks in it, else those one level down, where Harbor's cache has them."""
    if is_harbor_task(folder):
        return [folder]
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        candidates = sorted(folder.glob(pattern))
        if any(map(is_harbor_task, candidates)):
            return [
                path for path in candidates if is_harbor_task(path) or os.path.lexists(path / "task.toml")
            ]
    return []
