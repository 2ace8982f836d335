"""What a trial must not see of an agent's root."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bonsai_eval.agents.outside.root import is_installed
from bonsai_eval.core.errors import InputError
from bonsai_eval.documents.load import parse, read_text
from bonsai_eval.providers.replay.recording import HEADING
from bonsai_eval.workspace.ignore import is_disposable
from bonsai_eval.workspace.sandbox.layout import Mount
from bonsai_eval.workspace.sandbox.view import real

ROOT_INSIDE = "/bonsai/agent"
_RECORDING_NAME = re.compile(r".+-run-\d+\.toml")
_ANSWER_KEYS = ("hidden", "exact_file", "expected")  # Those of a grader that name a path.


def secrets_in(root: Path, known: Collection[Path]) -> set[Path]:
    """The outermost of what must be masked: what is `known`, and what a search finds."""
    found = {path for path in (*known, *_search(root, known)) if root in path.parents}
    found = {path for path in found if path.exists() and not path.is_symlink() and not is_installed(path)}
    return {path for path in found if found.isdisjoint(path.parents)}


def masked_mounts(root: Path, masked: Collection[Path], blanks: Path) -> Iterator[Mount]:
    """The root is at its own path too, since a virtual environment in it knows no other."""
    (blanks / "folder").mkdir(parents=True)
    (blanks / "file").touch()
    for inside in (Path(ROOT_INSIDE), root):
        yield Mount(root, str(inside))
        for path in sorted(masked):
            yield Mount(
                blanks / ("folder" if path.is_dir() else "file"), str(inside / path.relative_to(root))
            )


def _search(root: Path, known: Collection[Path]) -> Iterator[Path]:
    """A repository holds the suite's files too, a `.env` file real keys, and another suite the same tasks."""

    def worth_entering(path: Path) -> bool:
        return not (path in known or path.name == ".git" or is_disposable(path.name) or is_installed(path))

    for name, folders, files in os.walk(root):
        folder = Path(name)
        yield from (folder / each for each in (*folders, *files) if each == ".git" or each.startswith(".env"))
        documents = [folder / file for file in files if file.endswith(".toml")]
        if folder != root and not folders and _are_recordings(documents, files):
            yield folder  # One mount, not one for each trial.
        else:
            yield from (path for document in documents for path in _answers_in(document))
        folders[:] = [each for each in folders if worth_entering(folder / each)]


def _are_recordings(documents: list[Path], files: Iterable[str]) -> bool:
    named_so = bool(documents) and all(_RECORDING_NAME.fullmatch(f) or f.startswith(".") for f in files)
    return named_so and any(_answers_in(documents[0]))


def _answers_in(document: Path) -> Iterator[Path]:
    """A recording, or a suite and what its graders compare with. The agent's own TOML files stay."""
    with suppress(InputError, LookupError, TypeError, AttributeError, ValueError):
        text = read_text(document)
        if text.startswith(HEADING):
            yield document
        elif "graders" in text:
            tasks = [task for task in parse(text, document)["tasks"] if "fixture" in task]
            if graders := [grader for task in tasks for grader in task.get("graders", ())]:
                yield document
                paths = (grader.get(key) for grader in graders for key in _ANSWER_KEYS)
                yield from (real(document.parent / path) for path in paths if isinstance(path, str))
