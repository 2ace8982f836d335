"""The files that a Harbor task starts with in its working folder."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.graders.harbor_verifier import TESTS
from bonsai_eval.suite.harbor.dockerfile import Recipe
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import Unusable, fixture_digest
from bonsai_eval.workspace.ignore import CACHE_NAMES, is_disposable
from bonsai_eval.workspace.rebuild import lay_over
from bonsai_eval.workspace.sandbox.base import Command
from bonsai_eval.workspace.sandbox.isolation import Isolation
from bonsai_eval.workspace.tree import OwnedTree

_COPY_SECS = 1800
_COPY = 'test ! -e "$1" || cp -a "$1/." .'
_LIST_TESTS = f"test ! -d {TESTS} || find {TESTS}/ ! -type d"


def from_copies(recipe: Recipe, workdir: str, target: Path) -> None:
    for folder in recipe.folders:
        if PurePosixPath(folder).is_relative_to(workdir):
            (target / os.path.relpath(folder, workdir)).mkdir(parents=True, exist_ok=True)
    for inside, source in recipe.copies.items():
        if not source.is_dir():
            shutil.copy(source, target / os.path.relpath(inside, workdir))


def from_image(container: Isolation, workdir: str, uploads: Path | None, tests: Path, target: Path) -> None:
    """`container` has no layout, so nothing of ours covers the image's folders."""
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as temp,
        closing(container.open(target, Path(temp), "deny")) as sandbox,
    ):
        finished = sandbox.run(Command(["/bin/sh", "-c", _COPY, "sh", workdir], _COPY_SECS), CancelToken())
        listed = sandbox.run(Command(["/bin/sh", "-c", _LIST_TESTS], _COPY_SECS), CancelToken())
    if finished.exit_code != 0:
        raise Unusable(f"{workdir} cannot be copied from the image: {finished.output.strip()}")
    for path in listed.output.splitlines():
        if path.startswith(f"{TESTS}/") and not os.path.lexists(tests / os.path.relpath(path, TESTS)):
            raise Unusable(f"its image has {path}, which the verifier's tests would hide; use `harbor run`")
    if uploads:
        with OwnedTree(target) as tree:
            lay_over(tree, uploads)
    if lost := next(dropped_inputs(contents(target, workdir)), None):
        raise Unusable(f"its image has {lost}, which a worktree cannot start with; use `harbor run`")


def contents(folder: Path, inside: str) -> dict[str, Path]:
    """What a folder holds, by the paths that it would have at `inside`."""
    return {f"{inside}/{path.relative_to(folder)}": path for path in folder.rglob("*")}


def dropped_inputs(files: Mapping[str, Path]) -> Iterator[str]:
    """Those that a worktree leaves out and no program would make again: repositories and lone bytecode."""
    for inside in sorted(files):
        path = PurePosixPath(inside)
        if path.parent.name == "__pycache__" and path.suffix == ".pyc":
            if str(path.parent.with_name(f"{path.name.partition('.')[0]}.py")) not in files:
                yield inside
        elif is_disposable(path.name) and path.name not in CACHE_NAMES:
            yield inside


def image_tag(context: Path) -> str:
    """Made from all that the build reads, so that an image of earlier inputs is never used."""
    digest, files = fixture_digest(context), contents(context, "")
    for inside in dropped_inputs(files):
        for file in filter(Path.is_file, (files[inside], *sorted(files[inside].rglob("*")))):
            facts = f"{digest} {file.relative_to(context)} {content_digest(file.resolve())}"
            digest = hashlib.sha256(os.fsencode(facts)).hexdigest()
    return f"localhost/bonsai-harbor:{digest[:16]}"
