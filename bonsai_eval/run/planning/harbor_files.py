"""The files that a Harbor task starts with in its working folder."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.workspace.fixture import Unusable
from bonsai_eval.workspace.rebuild import lay_over
from bonsai_eval.workspace.sandbox.base import Command
from bonsai_eval.workspace.sandbox.isolation import Isolation
from bonsai_eval.workspace.tree import OwnedTree

_COPY_SECS = 1800
_COPY = 'test ! -e "$1" || cp -a "$1/." .'


def from_copies(copies: Mapping[str, Path], workdir: str, target: Path) -> None:
    for inside, source in sorted(copies.items()):
        path = target / os.path.relpath(inside, workdir)
        (path if source.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        if not source.is_dir():
            shutil.copy(source, path)
    _refuse_repositories(target)


def from_image(container: Isolation, workdir: str, uploads: Path | None, target: Path) -> None:
    """`container` has no layout, so the worktree does not cover the image's working folder."""
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as temp,
        closing(container.open(target, Path(temp), "deny")) as sandbox,
    ):
        finished = sandbox.run(Command(["/bin/sh", "-c", _COPY, "sh", workdir], _COPY_SECS), CancelToken())
    if finished.exit_code != 0:
        raise Unusable(f"{workdir} cannot be copied from the image: {finished.output.strip()}")
    _refuse_repositories(target)
    if uploads:
        _refuse_repositories(uploads)
        with OwnedTree(target) as tree:
            lay_over(tree, uploads)


def _refuse_repositories(folder: Path) -> None:
    if any(".git" in (*folders, *files) for _, folders, files in os.walk(folder)):
        raise Unusable("it holds a git repository, which a worktree cannot start with; use `harbor run`")
