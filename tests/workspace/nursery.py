"""A fixture, its seeds and their forks, for the tests of this folder."""

import os
import stat
import tempfile
import traceback
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.pool import WorktreePool
from bonsai_eval.workspace.starting_state import StateSpec, prepare_state
from tests.support.programs import require


def isolation_of(kind):
    if kind == "bwrap":
        require("bwrap")
    return choose_isolation(kind, image=None, mounts=[], hidden=[], limits=Limits(), required=True)


class Nursery:
    def __init__(self, folder):
        self.folder = folder
        self.fixture = folder / "the fixture"
        self.temp = folder / "out/temp"
        self.temp.mkdir(parents=True)
        self.isolation = isolation_of("none")
        self.forks = WorktreePool(self.temp)
        self.lent = []
        self.write({"a.txt": "aaaa", "src/b.txt": "bbbb", "src/deep/c.txt": "cccc"})

    def write(self, files):
        write_files(self.fixture, files)

    def seed(self, setup=None, timeout=60, databases=(), exclude=(), cancel=None):
        spec = StateSpec(self.fixture, setup, timeout, databases, self.folder)
        cancel = cancel or CancelToken()
        return prepare_state(spec, self.temp, self.isolation, cancel, trust_code=False, exclude=exclude)

    def fork(self, seed=None):
        self.lent.append(self.forks.fork(seed or self.seed(), self.isolation, "deny"))
        return self.lent[-1]

    def close(self):
        for workspace in self.lent:
            workspace.end_commands()
        self.forks.close()


def as_an_ordinary_user_too(check):
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    check(Nursery(folder / "as we are"))  # This also loads every module that the other user needs.
    child = os.fork()
    if child == 0:
        try:
            if os.getuid() == 0:
                os.setgid(65534)
                os.setuid(65534)
            check(Nursery(folder / "ordinary"))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    remove_tree(folder)
    assert status == 0


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def sh(workspace, script):
    finished = workspace.run(Command(["/bin/sh", "-ec", script], 60), CancelToken())
    assert finished.exit_code == 0, finished.output
    return finished.output


def state_of(root, times=False):
    """Everything in a folder, found by plain means."""
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        content = None
        if path.is_symlink():
            content = os.readlink(bytes(path))
        elif stat.S_ISREG(status.st_mode):
            content = path.read_bytes()
        name = str(path.relative_to(root))
        found[name] = (stat.filemode(status.st_mode), content)
        if times:
            found[name] += (status.st_mtime_ns, path.is_dir() or status.st_nlink)
    return found


def summary(changes):
    return {change.path: change.action for change in changes}
