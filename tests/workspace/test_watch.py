"""A large worktree's changes are reported by the kernel. None is missed, and the rest is not looked at."""

import ctypes
import os
import shlex
import sys
import time
from pathlib import Path

import pytest

from bonsai_eval.core.changes import changed_files
from bonsai_eval.workspace import replica, watch
from tests.support.programs import require
from tests.workspace.nursery import as_an_ordinary_user_too, isolation_of, sh, state_of

FILE = "src/deep/c.txt"


def python(code):
    imports = f"import mmap, os, socket; path = {FILE!r}; "
    return f"{shlex.quote(os.path.realpath(sys.executable))} -IS -c {shlex.quote(imports + code)}"


MAPPED = "f = open(path, 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 1; "
# None of these touches a folder above the file, but for the root.
SECRET_EDITS = {
    "restored time": f"cp -p {FILE} t; printf xxxx > {FILE}; touch -r t {FILE}; rm t",
    "chmod": f"chmod 700 {FILE}",
    "truncate": python("os.truncate(path, 1)"),
    "hard link": f"mkdir d; ln {FILE} d/twin; printf xxxx > d/twin; rm -r d",
    "mmap": python(MAPPED),
    # The file is not closed when the process ends, since it is on its way through a socket.
    "mmap, left open": python(
        MAPPED
        + "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [f.fileno(), a.fileno(), b.fileno()])"
    ),
    "no open": python("os.chmod(f'/proc/self/fd/{os.open(path, os.O_PATH)}', 0o600)"),
    "moved away and back": "mv src s; printf xxxx > s/deep/c.txt; mv s src",
    "replaced by a copy": "cp -a src s; printf xxxx > s/deep/c.txt; rm -r src; mv s src",
    "removed": f"rm {FILE}",
}


@pytest.fixture
def large(nursery, monkeypatch):
    """A nursery whose forks count as large."""
    require("bwrap")
    monkeypatch.setattr(replica, "WATCHED_FROM", 0)
    try:
        watch.Watch(nursery.fixture, [""]).close()
    except OSError as error:
        pytest.skip(str(error))
    nursery.isolation = isolation_of("bwrap")
    nursery.write({f"many/{number}": "" for number in range(20)})
    return nursery


def second_fork(nursery, seed):
    first = nursery.fork(seed)
    first.writable_root()
    nursery.forks.release(first)
    time.sleep(0.02)  # A file from this tick of the clock would be looked at anyway.
    return nursery.fork(seed)


def looked_at_all(workspace, monkeypatch):
    """Whether freezing looks at files that nothing touched, and the files that it finds changed."""
    looks, lstat = [], os.lstat
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda name, **keys: looks.append(name) or lstat(name, **keys))
        changes = changed_files(workspace.freeze())
    return "7" in looks, changes


def test_no_edit_is_missed_or_reaches_the_next_trial(large, monkeypatch):
    seed = large.seed()
    workspace = second_fork(large, seed)
    for name, script in SECRET_EDITS.items():
        for by in ("agent", "grader"):
            if by == "grader":
                workspace.freeze()
            sh(workspace, script)
            if by == "agent":
                assert looked_at_all(workspace, monkeypatch) == (False, (FILE,)), name
            large.forks.release(workspace)
            # Reading the files would count as touching them.
            assert (workspace.root / FILE).stat().st_mtime_ns == (large.fixture / FILE).stat().st_mtime_ns
            workspace = large.fork(seed)
    assert len({each.root for each in large.lent}) == 1
    assert state_of(workspace.root, times=True) == state_of(large.fixture, times=True)


@pytest.mark.full
def test_a_write_through_an_overlay_of_the_agents_own_is_seen(large, monkeypatch):
    workspace = second_fork(large, large.seed())
    mount = "mount -t overlay -o userxattr,lowerdir=/tmp/l,upperdir=src,workdir=w none /tmp/m"
    edit = python(MAPPED).replace(FILE, "/tmp/m/deep/c.txt")
    sh(workspace, f"mkdir /tmp/l /tmp/m w; unshare -Urm sh -ec {shlex.quote(f'{mount}; {edit}')}")
    looked, changes = looked_at_all(workspace, monkeypatch)
    assert not looked and FILE in changes


@pytest.mark.full
def test_when_the_queue_overflows_everything_is_scanned_once(large, monkeypatch):
    events = int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())
    large.write({f"flood/{number}": "" for number in range(events // 16 + 1)})
    seed = large.seed()
    workspace = second_fork(large, seed)
    sh(workspace, f"for n in $(seq 16); do cat flood/*; done; {SECRET_EDITS['restored time']}")
    assert looked_at_all(workspace, monkeypatch) == (True, (FILE,))
    large.forks.release(workspace)
    sh(again := large.fork(seed), SECRET_EDITS["mmap"])
    assert looked_at_all(again, monkeypatch) == (False, (FILE,))


@pytest.mark.parametrize("marks", [0, 10, "all at first"])
def test_when_the_marks_run_out_everything_is_scanned(large, monkeypatch, marks):
    seed, libc = large.seed(), ctypes.CDLL(None)
    real, left = libc.fanotify_mark, [len(state_of(large.fixture)) if marks == "all at first" else marks]
    real.argtypes = [ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p]

    def mark(*arguments):
        left[0] -= 1
        return real(*arguments) if left[0] >= 0 else -1

    libc.fanotify_mark = mark
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libc)
    workspace = second_fork(large, seed)
    workspace.files.write("a.txt", b"")
    large.forks.release(workspace)
    sh(again := large.fork(seed), SECRET_EDITS["restored time"])
    assert looked_at_all(again, monkeypatch) == (True, (FILE,))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_needs_no_privilege(large, monkeypatch):
    def edit(nursery):
        nursery.isolation = large.isolation
        nursery.write({"many/7": ""})
        workspace = second_fork(nursery, nursery.seed())
        root = workspace.writable_root()
        os.link(root / FILE, twin := nursery.folder / "twin")
        twin.write_text("xxxx")
        twin.chmod(0)
        twin.unlink()
        assert looked_at_all(workspace, monkeypatch) == (False, (FILE,))

    as_an_ordinary_user_too(edit)
