"""A private repository that borrows a workspace's objects, and nothing else of it.

No configuration, attribute, hook, index or replacement ref of the workspace's or the user's applies here.
"""

import hashlib
import os
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.tree import remove_tree

FILE, EXECUTABLE, SYMLINK, SUBMODULE = "100644", "100755", "120000", "160000"


class NoPatch(Exception):
    """No patch can be given. The message says why."""


class Entry(NamedTuple):
    mode: str
    id: str


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoPatch(f"cannot read {error.filename or 'the workspace'}: {error.strerror}") from error


def git(folder: Path, *words: str, stdin: bytes = b"", **variables: str) -> bytes:
    env = {
        "PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        **variables,
    }
    argv = ["git", "-c", "safe.directory=*", "-c", "core.protectNTFS=true", *words]
    try:
        done = subprocess.run(
            argv, cwd=folder, env=env, input=stdin, capture_output=True, start_new_session=True
        )
    except OSError as error:
        raise NoPatch(f"cannot run git: {error.strerror}") from error
    # Git skips a name that it would refuse to check out, and still exits 0.
    if done.returncode or b"Ignoring path" in done.stderr:
        raise NoPatch(f"git: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


class Objects:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._hash = git(workspace, "rev-parse", "--show-object-format").decode().strip()
        borrowed = self.git_path("objects")
        self._folder = Path(tempfile.mkdtemp(prefix="bonsai-patch-"))
        git(self._folder, "init", "--quiet", "--bare", "--template=", f"--object-format={self._hash}")
        (self._folder / "info").mkdir()
        (self._folder / "borrowed").symlink_to(borrowed)
        (self._folder / "objects/info/alternates").write_text("../borrowed\n")

    def close(self) -> None:
        remove_tree(self._folder)

    def head(self) -> list[str]:
        """The commit that is checked out, then its parents, even in a shallow clone."""
        try:
            id = git(self._workspace, "rev-parse", "--verify", "HEAD").decode().strip()
            header = self._git("cat-file", "commit", id).partition(b"\n\n")[0].decode(errors="replace")
        except NoPatch:
            return [""]
        return [id, *(line.split()[1] for line in header.split("\n") if line.startswith("parent "))]

    def tree_of(self, commit: str) -> dict[str, Entry]:
        try:
            listing = self._git("ls-tree", "-r", "-z", f"{commit}^{{commit}}")
        except NoPatch as error:
            raise NoPatch(f"base_commit {commit} cannot be read from {self._workspace} ({error})") from error
        rows = (os.fsdecode(row).split("\t", 1) for row in listing.split(b"\0") if row)
        return {path: Entry(*facts.split()[::2]) for facts, path in rows}

    def dirty(self, commit: str) -> list[str]:
        """What `git status` would list as modified or untracked, were the workspace at this commit."""
        self._git("read-tree", commit)
        exclude = self.git_path("info/exclude")
        words = [
            *(
                "-c",
                f"core.autocrlf={'input' if self._workspace_flag('core.autocrlf', 'false') else 'false'}",
            ),
            *("-c", f"core.fileMode={self._workspace_flag('core.fileMode', 'true')}"),
            *("ls-files", "-z", "--modified", "--others", "--exclude-standard"),
            *([f"--exclude-from={exclude}"] if exclude.is_file() else []),
        ]
        listing = git(self._workspace, *words, GIT_DIR=str(self._folder), GIT_WORK_TREE=".")
        return [os.fsdecode(path) for path in listing.split(b"\0") if path]

    def id_of(self, size: int, chunks: Iterator[bytes]) -> str:
        digest = hashlib.new(self._hash, b"blob %d\0" % size)
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def read(self, id: str) -> bytes:
        return self._git("cat-file", "blob", id)

    def write(self, content: bytes) -> str:
        id = self.id_of(len(content), iter([content]))
        path = self._folder / "objects" / id[:2] / id[2:]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(zlib.compress(b"blob %d\0%b" % (len(content), content), 1))
        return id

    def diff(self, old: Mapping[str, Entry], new: Mapping[str, Entry], *, encoded: bool) -> bytes:
        """The patch between two sets of files. With `encoded`, it is in git's binary patch form."""
        if not old and not new:
            return b""
        trees = self._tree(old), self._tree(new)
        (self._folder / "info/attributes").write_text("* -diff\n" if encoded else "* diff\n")
        return self._git("diff-tree", "-r", "--patch", "--binary", "--no-renames", "--full-index", *trees)

    def _tree(self, entries: Mapping[str, Entry]) -> str:
        (self._folder / "index").unlink(missing_ok=True)
        rows = (os.fsencode(f"{mode} {id}\t{path}\0") for path, (mode, id) in sorted(entries.items()))
        self._git("update-index", "-z", "--index-info", stdin=b"".join(rows))
        return self._git("write-tree").decode().strip()

    def git_path(self, name: str) -> Path:
        """A path in the workspace's own .git folder."""
        return self._workspace / os.fsdecode(git(self._workspace, "rev-parse", "--git-path", name)[:-1])

    def _git(self, *words: str, stdin: bytes = b"") -> bytes:
        return git(self._folder, *words, stdin=stdin, GIT_DIR=str(self._folder))

    def _workspace_flag(self, name: str, default: str) -> bool:
        value = git(self._workspace, "config", "--default", default, "--get", name).decode(errors="replace")
        return value.strip().lower() not in ("false", "no", "off", "0")
