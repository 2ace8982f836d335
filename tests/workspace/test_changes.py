import hashlib
import os
import subprocess
import tracemalloc

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import changed_files
from bonsai_eval.sandbox.base import Command
from bonsai_eval.workspace import changes as record
from bonsai_eval.workspace import snapshot as scan
from tests.support.programs import require
from tests.workspace.nursery import sh, state_of, summary, write_files


def test_nothing_hides_under_a_disposable_name(nursery):
    workspace = nursery.fork()
    sh(workspace, "mkdir __pycache__ x.pyc src/.git; touch __pycache__/conftest.py x.pyc/a src/.git/a .git/a")
    sh(workspace, "ln -s ../src src/.pytest_cache; touch src/b.pyc")
    assert workspace.changes() == ()
    assert (workspace.root / "src/b.pyc").exists()
    assert workspace.freeze() == ()
    assert state_of(workspace.root) == state_of(nursery.fixture)


def test_nor_when_no_command_ran(nursery):
    workspace = nursery.fork()
    for path in ("__pycache__/conftest.py", ".git/config", "src/b.pyc"):
        workspace.files.write(path, b"x")
    assert workspace.freeze() == ()
    assert state_of(workspace.root) == state_of(nursery.fixture)


def test_freezing_kills_what_is_still_running(nursery):
    workspace = nursery.fork()
    os.mkfifo(nursery.folder / "pipe")
    with open(os.open(nursery.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        script = f"exec > '{nursery.folder}/pipe'; touch ready; sleep 60"
        workspace.run(Command(["/bin/sh", "-c", script], None, background=True), CancelToken())
        sh(workspace, "until [ -e ready ]; do sleep 0.01; done")
        assert summary(workspace.changes()) == {"ready": "added"}
        assert pipe.read(1) is None
        assert summary(workspace.freeze()) == {"ready": "added"}
        assert pipe.read(1) == b""


def test_ignored_means_what_git_means_by_the_seeds_rules(nursery):
    rules = {
        ".gitignore": "\ufeff*.log\r\n/top\r\nbuild/\r\n!build/back\r\n"
        "gen/**\r\n!gen/keep\r\n!\r\n[z-a\r\né \r\n",
        "src/.gitignore": "!wanted.log\n!deep/\n/local\n**/tmp/\n",
        "only/.gitignore": "*\n!*/\n!*.py\n",
    }
    nursery.write(rules)
    paths = "x.log top src/top build/back src/build gen/x gen/keep src/wanted.log wanted.log src/deep/x.log é"
    paths += " src/local local src/deep/local src/deep/tmp/x only/a/b.py only/a/b.txt x.log2/y dir.log/y"
    workspace = nursery.fork()
    for path in paths.split():
        workspace.files.write(path, b"")
    require("git")
    by_git = sh(workspace, "git -c core.quotePath=off ls-files --others --exclude-standard").split()
    workspace.files.write(".gitignore", b"*\n")
    assert changed_files(workspace.freeze()) == (".gitignore", *by_git)
    assert len(by_git) == 8


def test_a_name_that_is_not_utf_8(nursery):
    workspace = nursery.fork()
    sh(workspace, r"""touch "$(printf 'a\377')" """)
    assert changed_files(workspace.freeze()) == ("a\\udcff",)


def test_content_is_bounded_and_what_is_left_out_is_reported(nursery, monkeypatch):
    monkeypatch.setattr(record, "MAX_HASHED", 2**27)
    nursery.write({".gitignore": "target/\n"})
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    sh(workspace, "mkdir target; echo small | tee target/small > small; mkfifo pipe")
    for path, size in {"a.txt": 2**26, "sparse": 2**40, "target/big": 2**24}.items():
        with (workspace.root / path).open("wb") as file:
            file.truncate(size)
    tracemalloc.start()
    changes = workspace.freeze()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
    after = {change.path: change.after for change in changes}
    assert after["target/big"].digest == hashlib.sha256(bytes(2**24)).hexdigest()
    assert (after["sparse"].size, after["sparse"].digest) == (2**40, "")

    rebuilt = nursery.fork(seed)
    lost = {change.path: change.ignored for change in rebuilt.apply(changes)}
    assert lost == {"a.txt": False, "pipe": False, "sparse": False, "target/big": True}
    assert rebuilt.files.kind("a.txt") is None
    assert rebuilt.files.read("small", 9) == rebuilt.files.read("target/small", 9) == b"small\n"


def test_a_new_mode_needs_no_content(nursery, monkeypatch):
    monkeypatch.setattr(record, "MAX_CONTENT", 0)
    seed = nursery.seed()
    workspace, rebuilt = nursery.fork(seed), nursery.fork(seed)
    sh(workspace, "chmod 755 a.txt")
    assert rebuilt.apply(workspace.freeze()) == ()
    assert state_of(rebuilt.root) == state_of(workspace.root)


def test_additions_past_the_limit_are_discarded_and_marked(nursery, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ADDITIONS", 2)
    workspace = nursery.fork()
    sh(workspace, "touch 1 2 3 src/conftest.py; echo > src/b.txt")
    assert changed_files(workspace.freeze()) == (record.OVERFLOW.path, "1", "2", "src/b.txt")
    assert workspace.files.kind("src/conftest.py") is None


def test_an_edit_in_the_same_clock_tick_is_seen(nursery, monkeypatch):
    real = os.lstat

    def coarse(*arguments, **keywords):
        status = real(*arguments, **keywords)
        return os.stat_result(status, {"st_ctime_ns": 2**62, "st_mtime_ns": status.st_mtime_ns})

    monkeypatch.setattr(os, "lstat", coarse)
    monkeypatch.setattr(
        os, "fstat", lambda fd, fstat=os.fstat: os.stat_result(fstat(fd), {"st_ctime_ns": 2**62})
    )
    workspace = nursery.fork()
    workspace.worktree.replica.expose()
    subprocess.run("printf xxxx > src/b.txt; touch src/deep/new", shell=True, cwd=workspace.root, check=True)
    assert summary(workspace.freeze()) == {"src/b.txt": "modified", "src/deep/new": "added"}


def test_an_overlay_replaces_whatever_is_there(nursery):
    write_files(nursery.folder, {"outside/t": "mine"})
    hidden = {"linked/t": "1", "link": "2", "src/b.txt": "3", "src/deep": "4", "a.txt/t": "5"}
    write_files(nursery.folder / "hidden", hidden)
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    (workspace.root / "linked").symlink_to(nursery.folder / "outside")
    (workspace.root / "link").symlink_to(nursery.folder / "outside/t")
    workspace.files.write("src/other", b"stays")
    workspace.overlay(nursery.folder / "hidden")
    assert {path: workspace.files.read(path, 9).decode() for path in hidden} == hidden
    assert workspace.files.read("src/other", 9) == b"stays"
    assert (nursery.folder / "outside/t").read_text() == "mine"
    nursery.forks.release(workspace)
    assert state_of(nursery.fork(seed).root) == state_of(nursery.fixture)
