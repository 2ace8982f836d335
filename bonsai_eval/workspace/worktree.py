"""A worktree on disk, as it passes from trial to trial.

Its .git holds one commit of the starting state, which is the same on every machine.
"""

import errno
import fcntl
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import IO

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import clip
from bonsai_eval.sandbox.layout import KeptHome, Seed, plant
from bonsai_eval.tree import OwnedTree, change_mode, kind_of, remove_tree, split
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.ignore import CACHE_NAMES, CACHE_SUFFIXES
from bonsai_eval.workspace.replica import Replica
from bonsai_eval.workspace.snapshot import Snapshot, chunks_of

# Worktrees differ in inodes and ctimes; `checkStat` and `trustctime` let one index serve them all.
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
\tprotectNTFS = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
[user]
\tname = bonsai
\temail = bonsai@example.invalid
"""
_SKELETON = {
    "HEAD": "ref: refs/heads/main\n",
    "config": _CONFIG,
    # Bytes are committed as they are, so a fixture's .gitattributes must not convert them.
    "info/attributes": "* -text -filter -ident -working-tree-encoding\n",
    "info/exclude": "".join(f"{name}\n" for name in (*CACHE_NAMES, *(f"*{end}" for end in CACHE_SUFFIXES))),
}
_SEEDED = "seeded"
_COMMIT = b"""\
commit refs/heads/main
committer bonsai <bonsai@example.invalid> 946684800 +0000
data 15
Starting state
"""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough while a child, forked but not yet started, shares the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)


def write_empty_repository(git_dir: Path) -> None:
    """Write a minimal .git without running git, so that git does not find an enclosing repository."""
    for folder in ("info", "objects", "refs/heads"):
        (git_dir / folder).mkdir(parents=True)
    for name, text in _SKELETON.items():
        (git_dir / name).write_text(text)


def repository_of(state: Snapshot, folder: Path) -> Snapshot:
    """The snapshot of a starting state's repository, which is kept in `folder`."""

    def fill(git_dir: Path) -> None:
        write_empty_repository(git_dir)
        if _git_works():
            _commit(state, git_dir)

    return _made_once(folder / "repository", fill)


def _made_once(finished: Path, fill: Callable[[Path], None]) -> Snapshot:
    """The snapshot of a folder that the first trial to need it fills."""
    draft = finished.with_suffix(".draft")
    finished.parent.mkdir(parents=True, exist_ok=True)
    with locked(finished.with_suffix(".lock")):
        if not finished.exists():
            remove_tree(draft)
            (made := draft / "made").mkdir(parents=True)
            fill(made)
            Snapshot.take(made, survey(made), draft)
            remove_tree(made)
            draft.rename(finished)
    return Snapshot.load(finished)


def invalidate_index(git_dir: Path) -> None:
    """Make git compare contents, as it does for every file that is no older than the index."""
    with suppress(FileNotFoundError):  # Without git there is none.
        os.utime(git_dir / "index", (1, 1))


def _git_works() -> bool:
    """Whether git really runs: macOS has a `git` that only offers to install the real one."""
    try:
        return subprocess.run(["git", "--version"], env=_environment(), capture_output=True).returncode == 0
    except OSError:
        return False


def _environment() -> dict[str, str]:
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        # Otherwise glibc hands zlib's buffers back to the kernel after every object.
        "MALLOC_TOP_PAD_": str(2**22),
    }


def _commit(state: Snapshot, git_dir: Path) -> None:
    tracked = state.tracked()

    def git(
        *arguments: str, tree: Path = git_dir.parent, stdin: IO[bytes] | int = subprocess.DEVNULL
    ) -> None:
        # Its own session: Ctrl-C is for the runner, and must not turn into a fault here.
        done = subprocess.run(
            ["git", f"--git-dir={git_dir}", f"--work-tree={tree}", *arguments],
            cwd=tree,
            env=_environment(),
            stdin=stdin,
            capture_output=True,
            start_new_session=True,
        )
        if done.returncode:
            said = clip(done.stderr.decode(errors="replace").strip(), 2000)
            raise Fault(f"git could not commit the starting state: {said}")

    # fast-import writes one pack, where `git add` would write a file for each object.
    with tempfile.TemporaryFile(dir=git_dir.parent) as stream, state.open_pack() as pack:
        _write_import(tracked, pack, stream)
        stream.seek(0)
        options = ("-c", "fastimport.unpackLimit=0", "-c", "core.compression=0", "-c", "core.fsync=none")
        git(*options, "fast-import", "--quiet", "--depth=0", stdin=stream)
    git("read-tree", "HEAD")
    # Only from real files will git fill its index with their sizes and times.
    tree = Replica(tracked, git_dir.with_name("tree")).root
    git("update-index", "-q", "--refresh", tree=tree)
    remove_tree(tree)
    # git trusts the time of a file only if it is older than the index, which must so predate every edit.
    shutil.copystat(state.index, git_dir / "index")


def _write_import(state: Snapshot, pack: FileIO, stream: IO[bytes]) -> None:
    stream.write(_COMMIT)
    for path, node in state.nodes.items():
        if node.kind == "folder":
            continue
        mode = b"120000" if node.kind == "symlink" else b"100755" if node.mode & 0o100 else b"100644"
        quoted = re.sub(rb'["\\\n]', lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
        stream.write(b'M %s inline "%s"\ndata %d\n' % (mode, quoted, node.size))
        stream.writelines(chunks_of(node, pack))
        stream.write(b"\n")


class Worktree:
    """`root` is all that a trial sees. Its .git waits beside it, and is moved in for commands."""

    def __init__(self, state: Snapshot, *, is_watchable: bool = False) -> None:
        self.is_watchable = is_watchable
        # All roots of a run have paths of equal length, so one can replace another even in a binary file.
        self.folder = state.folder.parent / "forks" / secrets.token_hex(8)
        self.root = self.folder / "work"
        self.folder.mkdir(parents=True)
        self._repository: Replica | None = None
        self._has_git = False
        self._copies: dict[str, Replica] = {}  # Of HOME and of builds, by the names of their folders.
        self._lent: list[str] = []  # Folders that were moved in, from `_lender`.
        self._lender = self.folder
        try:
            self.replica = Replica(state, self.root)
        except BaseException:
            with suppress(OSError):
                remove_tree(self.folder)
            raise

    def put_in_git(self) -> None:
        """Move a pristine .git into the worktree, unless it has one."""
        if self._has_git:
            return
        parked = self.folder / "git"
        if self._repository is None or not self._repository.reset():
            remove_tree(parked)
            state = self.replica.snapshot
            kept_in = self.folder if state.shares_pack else state.folder
            self._repository = Replica(repository_of(state, kept_in), parked)
        self._repository.expose()
        self.replica.expose()
        with OwnedTree(self.root) as tree:
            if self.replica.has_disguised_edit(tree):
                invalidate_index(parked)
            root = tree.enter("")
            status = os.fstat(root)
            tree.remove(".git")
            os.rename(parked, ".git", dst_dir_fd=root)
            os.utime(root, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._has_git = True

    def take_out_git(self) -> None:
        """Move .git out of the worktree. It is reset if it is needed again."""
        self.replica.ensure_root()
        if not self._has_git:
            return
        self._has_git = False
        with OwnedTree(self.root) as tree:
            status = tree.status(".git")
            remove_tree(self.folder / "git")
            if status is None or kind_of(status) != "folder":
                self._repository = None
                return
            change_mode(".git", tree.enter(""), 0o700)
            os.rename(".git", self.folder / "git", src_dir_fd=tree.enter(""))

    def seeded_home(self, seeds: Sequence[Seed]) -> KeptHome:
        """A HOME for the next sandbox, which gets it as the seeds alone make it."""

        def fill() -> None:
            if copy := self._copies.get(_SEEDED):
                self.copy_of(copy.snapshot)
            else:
                from bonsai_eval.workspace.caches.store import key_of

                folder = self.replica.snapshot.folder.parent / "homes" / key_of(seeds) / _SEEDED
                self.copy_of(_made_once(folder, partial(plant, seeds, mounted=True)))

        return KeptHome(self.folder / f"copy-{_SEEDED}", fill)

    def copy_of(self, build: Snapshot) -> Path:
        """A pristine copy beside the worktree, for commands to change. It replaces one of that name."""
        name = build.folder.name
        copy = self._copies.get(name)
        if copy is None or copy.snapshot is not build or not copy.reset():
            self._drop_copy(name)
            copy = Replica(build, self.folder / f"copy-{name}")
        if self.is_watchable:
            copy.watch()
        copy.expose()
        return self._copies.setdefault(name, copy).root

    def _drop_copy(self, name: str) -> None:
        if copy := self._copies.pop(name, None):
            copy.stop_watching()
        remove_tree(self.folder / f"copy-{name}")

    def lend(self, build: Snapshot, folders: Iterable[str], without: Iterable[str]) -> None:
        """Move a copy's folders in, to each place that is free, until the reset. It does so once a trial."""
        if self._lent:
            return
        self._lender = self.copy_of(build)
        self.replica.expose()
        with OwnedTree(self.root) as tree, OwnedTree(self._lender) as parked:
            for path in without:
                parked.remove(path)
            for path in folders:
                above = tree.status(split(path)[0])
                if above and kind_of(above) == "folder" and not tree.status(path):
                    _move(path, parked, tree)
                    self._lent.append(path)

    def _take_back(self) -> None:
        lent, self._lent = self._lent, []
        if lent:
            with OwnedTree(self.root) as tree, OwnedTree(self._lender) as parked:
                for path in lent:
                    if (status := tree.status(path)) and kind_of(status) == "folder":
                        _move(path, tree, parked)
        for name, copy in list(self._copies.items()):
            if not copy.reset():
                self._drop_copy(name)

    def reset(self) -> bool:
        try:
            self.take_out_git()
            if self._copies:
                self._take_back()
        except OSError:
            return False
        return self.replica.reset()

    def move_to(self, target: Path) -> None:
        """Move it to where it is kept, with a fresh .git, since the agent's hooks would run on the host."""
        self.take_out_git()
        self.put_in_git()
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and any(target.iterdir()):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        self.root.chmod(self.root.stat().st_mode | 0o700)
        # A folder that is there already may be someone's current one, so it is filled rather than replaced.
        if target.exists() or target.parent.stat().st_dev != self.root.stat().st_dev:
            shutil.copytree(self.root, target, symlinks=True, dirs_exist_ok=True)
        else:
            self.root.rename(target)

    def discard(self) -> None:
        for replica in (self.replica, *self._copies.values()):
            replica.stop_watching()
        # What cannot be removed costs only space, and goes with the run's temporary folder.
        with suppress(OSError):
            remove_tree(self.folder)


def _move(folder: str, source: OwnedTree, target: OwnedTree) -> None:
    parent, name = source.locate(folder)
    if (mode := os.lstat(name, dir_fd=parent).st_mode) & 0o700 != 0o700:
        change_mode(name, parent, mode & 0o777 | 0o700)
    os.rename(name, name, src_dir_fd=parent, dst_dir_fd=target.locate(folder)[0])
