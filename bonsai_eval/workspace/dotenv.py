"""The `.env` files in which developers keep their own keys, and which git ignores."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.workspace.ignore import IgnoreRules

_DOTENV = re.compile(r"\.env(rc)?([._-].*)?|.+\.env", re.IGNORECASE)
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist)(\.|$)", re.IGNORECASE)
_GIT_SECS = 60


def is_dotenv(name: str) -> bool:
    """Whether this names a `.env` file. A template such as `.env.example` does not count."""
    return bool(_DOTENV.fullmatch(name)) and not _TEMPLATE.search(f".{name}")


def ignored_among(folder: Path, names: Sequence[str]) -> list[str]:
    """Those of a folder's files that git ignores. A tracked file is never ignored."""
    asked = "".join(f"./{name}\0" for name in names)
    if (answer := ask_git(folder, "check-ignore", "--stdin", "-z", stdin=asked)) is None:
        return _ignored_without_git(folder, names)
    return [name for name in names if f"./{name}" in answer]


def ask_git(folder: Path, *words: str, stdin: str = "") -> set[str] | None:
    """The NUL-separated paths that git prints in a user's folder, or None if it cannot say."""
    # A repository may belong to another user, as in a CI container. Its settings must start no program.
    git = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false"]
    ours = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # Set when we are run by a git hook.
    try:
        answer = subprocess.run(
            [*git, *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in ours},
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=_GIT_SECS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return set(os.fsdecode(answer.stdout).split("\0")) if answer.returncode in (0, 1) else None


def _ignored_without_git(folder: Path, names: Sequence[str]) -> list[str]:
    """Outside a repository, or with no git installed, the .gitignore files in and above the folder decide."""
    places = (folder, *folder.parents)
    top = next((place for place in places if os.path.lexists(place / ".git")), places[-1])
    files = [place / ".gitignore" for place in places if place.is_relative_to(top)]
    readable = [file for file in files if os.path.isfile(file) and os.access(file, os.R_OK)]
    rules = IgnoreRules(lambda path: (top / path).read_bytes(), [str(f.relative_to(top)) for f in readable])
    return [name for name in names if rules.ignores(str((folder / name).relative_to(top)), False)]
