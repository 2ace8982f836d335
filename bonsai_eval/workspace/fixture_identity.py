"""The digests by which a baseline knows a fixture. Unlike a starting state's, they hold in any checkout."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import lru_cache
from io import FileIO
from pathlib import Path

from bonsai_eval.tree import split
from bonsai_eval.workspace.digests import digest_of
from bonsai_eval.workspace.dotenv import ask_git, is_dotenv
from bonsai_eval.workspace.ignore import is_disposable
from bonsai_eval.workspace.snapshot import Node, Snapshot, chunks_of

MOST_TEXT_BYTES = 2**24  # A larger file counts by its bytes, line endings included.

# What sets up the agent under test is no part of the task.
_AGENTS_OWN = re.compile(
    r"(?:^|/)(?:(?:AGENTS|CLAUDE|GEMINI)\.md$|\.(?:agents|claude|codex|gemini|opencode)/)"
)
_TEST = re.compile(r"(?:^|[/_.-])(?:conftest|specs?|tests?)[/_.-](?!.*\b(?:html|md|toml|xml)$)")


def fixture_identities(fixture: Snapshot, source: Path | None, temp: Path) -> tuple[str, str]:
    """Two digests of a fixture: of the files that git would keep, and of the tests among them.

    The second is for a fixture that is the suite's own folder, which holds the baseline too.
    """
    is_local = local_to_checkout(source, temp) if source else lambda path: False
    with fixture.open_pack() as pack:
        files = [
            (path, node.kind, 0, _node_digest(node, pack))
            for path, node in fixture.nodes.items()
            if node.kind != "folder"
            and not (is_local(path) or fixture.rules.ignores(path, is_folder=False))
            and not (_AGENTS_OWN.search(path) or is_dotenv(split(path)[1]))
        ]
    return digest_of(files), digest_of(file for file in files if _TEST.search(file[0]))


def text_digest(content: bytes) -> str:
    """A digest of text that is the same with LF or CRLF line endings."""
    return hashlib.sha256(content if b"\0" in content else content.replace(b"\r\n", b"\n")).hexdigest()


def local_to_checkout(folder: Path, temp: Path) -> Callable[[str], bool]:
    """Tells which paths in `folder` a fresh clone would lack. `temp` is the run's temporary folder."""
    folder = folder.resolve()
    # Sibling folders share one call of git.
    asked, prefix = (folder, "") if os.path.lexists(folder / ".git") else (folder.parent, f"{folder.name}/")
    ignored = _ignored_in(asked, temp)
    if prefix.rstrip("/") in ignored:
        ignored = frozenset()  # A folder that is ignored whole is generated or fetched, so all of it counts.

    @lru_cache(2**16)
    def is_local(path: str) -> bool:
        parent, name = split(path)
        if name == ".DS_Store" or is_disposable(name) or prefix + path in ignored:
            return True
        return bool(parent) and is_local(parent)

    return is_local


@lru_cache(2**8)
def _ignored_in(folder: Path, temp: Path) -> frozenset[str]:
    """Untracked paths that any of git's rules ignore. `temp` keeps one run's answer from the next."""
    if not any(os.path.lexists(place / ".git") for place in (folder, *folder.parents)):
        return frozenset()
    paths = ask_git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return frozenset(path.rstrip("/") for path in paths or () if path)


def _node_digest(node: Node, pack: FileIO) -> str:
    content = b"".join(chunks_of(node, pack)) if node.size <= MOST_TEXT_BYTES else b""
    return text_digest(content) if b"\r\n" in content else node.digest
