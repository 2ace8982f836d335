"""A run's own copy of its hidden tests, expected files and Python, so that later edits change no verdict."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.suite.code import entries_of
from bonsai_eval.workspace.fixture import Unusable, survey
from bonsai_eval.workspace.sandbox.view import real
from bonsai_eval.workspace.tree import kind_of
from bonsai_eval.workspace.user_code import PinnedCode


def mirrored(mirror: Path, path: str | Path) -> Path:
    """Every input keeps its place relative to the others."""
    return mirror / "root" / os.path.abspath(path).lstrip("/")


def copy_inputs(plan: Plan, temp: Path) -> PinnedCode:
    """The result's `copy` stands for the suite's folder."""
    folder, mirror = plan.suite.folder, temp.resolve() / "inputs"
    entries = {plan.suite.path.stem} if plan.suite.environment else set()
    declared: set[Path] = set()
    files: set[Path] = set()
    for task in plan.tasks:
        entries.update(entries_of(task))
        files.update(file for database in task.databases for file in database.source_files(folder))
        for grader in task.graders:
            if not declared.issuperset(paths := grader.private_paths(folder)):
                declared.update(paths)
                files.update(grader.files(folder))
    modules: dict[str, Path] = {}
    if entries:
        from bonsai_eval.workspace.imports import modules_of

        modules = modules_of(entries, folder)
    _copy([*filter(os.path.isdir, declared), *files, *modules.values()], mirror)
    sources = {name: (file, mirrored(mirror, file).read_bytes()) for name, file in modules.items()}
    return PinnedCode(folder, mirrored(mirror, folder), sources)


def _copy(paths: Iterable[Path], mirror: Path) -> None:
    """A path that is reached through a link becomes a link to the copy of its target."""
    targets = {path: real(path) for path in sorted(paths)}
    path = mirror
    try:
        for path in sorted(set(targets.values())):
            if os.path.isdir(path):
                for name, status in survey(path, [mirror]).items():
                    if kind_of(status) != "special":
                        _copy_entry(path / name, mirrored(mirror, path / name))
            elif os.path.isfile(path):
                _copy_entry(path, mirrored(mirror, path))
        for path, target in targets.items():
            if target != path and not os.path.lexists(link := mirrored(mirror, path)):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(mirrored(mirror, target))
    except Unusable as error:
        raise BonsaiError(f"cannot read {path}: {error}") from error
    except OSError as error:
        raise BonsaiError(f"cannot copy {error.filename or path} for the run: {error.strerror}") from error


def _copy_entry(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        target.mkdir()
        target.chmod(source.stat().st_mode & 0o777 | 0o700)
    else:
        shutil.copy(source, target, follow_symlinks=False)
