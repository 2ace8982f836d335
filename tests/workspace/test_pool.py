import os
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.errors import Fault
from bonsai_eval.tree import MAX_DEPTH, remove_tree
from bonsai_eval.workspace import pool
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from bonsai_eval.workspace.databases.statement import run_statement
from bonsai_eval.workspace.databases.storage import locate
from tests.workspace.nursery import Nursery, as_an_ordinary_user_too, sh, state_of, summary, write_files

EVERYTHING = ("a.txt", "src/b.txt", "src/deep/c.txt")


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("cp -p a.txt t; printf xxxx > a.txt; touch -r t a.txt; rm t", ("a.txt",)),
        ("mv src moved; mv moved src", ()),
        ("mv src/deep deep; ln -s ../deep src/deep", ("deep/c.txt", "src/deep", "src/deep/c.txt")),
        ("rm a.txt; mkfifo a.txt", ("a.txt",)),
        ("ln a.txt twin; printf xxxx > twin", ("a.txt", "twin")),
        ('rm -rf "$PWD"', EVERYTHING),
        ("cd ..; mv work gone; ln -s gone work", EVERYTHING),
        ("rm -rf .git; ln -s src .git", ()),
    ],
)
@pytest.mark.parametrize("by", ["agent", "grader"])
def test_the_next_fork_is_pristine(nursery, script, changed, by):
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    if by == "agent":
        sh(workspace, script)
        assert changed_files(workspace.freeze()) == changed
    else:
        workspace.freeze()
        sh(workspace, script)
    nursery.forks.release(workspace)
    again = nursery.fork(seed)
    assert again.root == workspace.root
    assert state_of(again.root, times=True) == state_of(nursery.fixture, times=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs tmpfs")
@pytest.mark.parametrize("by", ["agent", "grader"])
def test_a_write_through_mmap_is_seen_on_tmpfs_which_gives_it_no_stamp(by):
    edit = "import mmap; f = open('a.txt', 'r+b'); mmap.mmap(f.fileno(), 0)[0] += 1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, closing(Nursery(Path(folder))) as nursery:
        seed = nursery.seed()
        workspace = nursery.fork(seed)
        time.sleep(0.02)  # A file from this tick of the clock would be read anyway.
        if by == "grader":
            workspace.freeze()
        sh(workspace, f"'{sys.executable}' -c \"{edit}\"")
        if by == "agent":
            assert changed_files(workspace.freeze()) == ("a.txt",)
        nursery.forks.release(workspace)
        assert state_of(nursery.fork(seed).root) == state_of(nursery.fixture)


def test_a_very_deep_tree(nursery):
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    sh(
        workspace,
        f"'{sys.executable}' -c 'import os\nfor _ in range(3000): os.mkdir(\"d\"); os.chdir(\"d\")'",
    )
    assert len(workspace.freeze()) == MAX_DEPTH
    assert len(state_of(workspace.root)) == len(state_of(nursery.fixture)) + MAX_DEPTH
    nursery.forks.release(workspace)
    assert state_of(nursery.fork(seed).root) == state_of(nursery.fixture)


def close_everything(nursery):
    nursery.write({"sealed/file": ""})
    (nursery.fixture / "sealed").chmod(0o555)
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    workspace.worktree.put_in_git()
    write_files(workspace.root, {"new/in/file": "new", "src/deep/c.txt": "CCCC", "__pycache__/x/y": ""})
    closed = [
        "new/in/file",
        "new/in",
        "new",
        "src/deep/c.txt",
        "src/deep",
        "src",
        "__pycache__/x",
        ".git",
        ".",
    ]
    for path in closed:
        (workspace.root / path).chmod(0)
    so_far = workspace.changes()
    changes = workspace.freeze()
    assert summary(so_far) == summary(changes)
    assert {c.path: c.after.content for c in changes if not c.is_folder} == {
        "new/in/file": b"new",
        "src/deep/c.txt": b"CCCC",
    }
    assert workspace.root.stat().st_mode & 0o777 == 0
    nursery.forks.release(workspace)

    again = nursery.fork(seed)
    assert again.root == workspace.root
    assert state_of(again.root, times=True) == state_of(nursery.fixture, times=True)
    assert again.apply(changes) == ()
    assert again.freeze() == changes
    nursery.forks.release(again, nursery.folder / "kept")
    remove_tree(nursery.folder / "kept")
    assert not (nursery.folder / "kept").exists()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_closed_folders_do_not_stop_an_ordinary_user():
    as_an_ordinary_user_too(close_everything)


@pytest.mark.skipif(sys.platform != "linux", reason="Python reaches extended attributes only on Linux")
def test_a_worktree_that_cannot_be_reset_is_thrown_away(nursery):
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    sh(workspace, "true")
    os.setxattr(workspace.root / "src", "user.answer", b"42")
    workspace.freeze()
    nursery.forks.release(workspace)
    assert not workspace.root.exists()
    assert "user.answer" not in os.listxattr(nursery.fork(seed).root / "src")


def test_a_trial_without_commands_looks_only_at_what_it_wrote(nursery, monkeypatch):
    nursery.write({f"many/{number}": "" for number in range(200)})
    workspace = nursery.fork()
    looks, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda name, **keys: looks.append(name) or lstat(name, **keys))
    workspace.files.write("many/7", b"x")
    assert summary(workspace.freeze()) == {"many/7": "modified"}
    nursery.forks.release(workspace)
    assert {name for name in looks if str(name).isdigit()} == {"7"}


def test_forks_in_many_threads_are_private(nursery):
    seed = nursery.seed()

    def trial(number):
        workspace = nursery.fork(seed)
        assert workspace.files.read("a.txt", 9) == b"aaaa"
        workspace.files.write("a.txt", b"%d" % number)
        (change,) = workspace.freeze()
        nursery.forks.release(workspace)
        return int(change.after.content)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(trial, range(200))) == list(range(200))
    assert len({workspace.root for workspace in nursery.lent}) <= 8


def test_idle_worktrees_are_bounded(nursery):
    for _ in range(pool.MAX_IDLE + 5):
        nursery.forks.release(nursery.fork())
    assert len(list((nursery.temp / "states/forks").iterdir())) == pool.MAX_IDLE
    nursery.forks.close()
    assert not any((nursery.temp / "states/forks").iterdir())


@pytest.mark.parametrize("exists", [False, True])
def test_keeping(nursery, exists):
    kept = nursery.folder / "worktrees/t"
    if exists:
        kept.mkdir(parents=True)
    workspace = nursery.fork()
    workspace.files.write("a.txt", b"mine")
    nursery.forks.release(workspace, kept)
    assert (kept / "a.txt").read_text() == "mine"
    assert not any((nursery.temp / "states/forks").iterdir())


def test_keeping_never_overwrites(nursery):
    write_files(nursery.folder, {"taken/a.txt": "precious"})
    with pytest.raises(Fault, match="not empty"):
        nursery.forks.release(nursery.fork(), nursery.folder / "taken")
    assert (nursery.folder / "taken/a.txt").read_text() == "precious"


def test_a_lost_seed_is_a_fault(nursery):
    seed = nursery.seed()
    shutil.rmtree(seed.folder)
    with pytest.raises(Fault, match="could not copy the starting state"):
        nursery.fork(seed)


def test_the_lock_excludes_once_shared(nursery):
    workspace = nursery.fork()
    entered = threading.Event()

    def enter():
        with workspace.lock():
            entered.set()

    workspace.share()
    with workspace.lock():
        threading.Thread(target=enter).start()
        assert not entered.wait(0.1)
    assert entered.wait(10)
    assert workspace.freeze() == ()


@pytest.mark.parametrize("content", [b"", b"x", b"longer than it was" * 1000])
def test_a_file_that_only_a_tool_wrote_is_put_back_in_place(nursery, content):
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    inode = (workspace.root / "src/deep/c.txt").stat().st_ino
    workspace.files.write("src/deep/c.txt", content)
    assert changed_files(workspace.freeze()) == ("src/deep/c.txt",)
    nursery.forks.release(workspace)
    again = nursery.fork(seed)
    assert (again.root / "src/deep/c.txt").stat().st_ino == inode
    assert state_of(again.root, times=True) == state_of(nursery.fixture, times=True)
    sh(again, "cp -p src/deep/c.txt t; tr a-z A-Z < t > src/deep/c.txt; touch -r t src/deep/c.txt; rm t")
    assert changed_files(again.freeze()) == ("src/deep/c.txt",)


def test_a_journal_gets_its_mode_back_after_sqlite_changed_it(nursery):
    """SQLite gives an empty journal the database's mode, even for a read."""
    to_wal = "import sqlite3; sqlite3.connect('a.db').execute('PRAGMA journal_mode = WAL').connection.close()"
    setup = f"'{sys.executable}' -c \"{to_wal}\"; : > a.db-wal; chmod 644 a.db; chmod 600 a.db-wal"
    seed = nursery.seed(setup, databases=[DatabaseSpec(path="a.db", sql="CREATE TABLE t (a)")])
    workspace = nursery.fork(seed)
    before = state_of(workspace.root)
    run_statement(locate(workspace.files, "a.db"), "SELECT * FROM t", CancelToken(), read_only=True)
    assert state_of(workspace.root)["a.db-wal"] != before["a.db-wal"]
    nursery.forks.release(workspace)
    again = nursery.fork(seed)
    assert again.root == workspace.root
    assert state_of(again.root) == before
