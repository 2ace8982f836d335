import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bonsai_eval.workspace.pool import WorktreePool
from tests.support.programs import require
from tests.workspace.nursery import sh, summary, write_files


@pytest.fixture(autouse=True)
def needs_git():
    require("git")


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
    environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    return subprocess.run(
        command, cwd=folder, env=environment, check=True, capture_output=True, text=True
    ).stdout


def commit_an_answer(folder):
    git(folder, "init", "-b", "solved")
    write_files(folder, {"answer": "forty-two"})
    git(folder, "add", "answer")
    git(folder, "commit", "-m", "Solve")
    git(folder, "switch", "--orphan", "main")
    assert "forty-two" in git(folder, "log", "--all", "-p")


def test_no_other_history_is_in_reach(nursery):
    for folder in (nursery.fixture / "src", nursery.fixture, nursery.folder):
        commit_an_answer(folder)
    (nursery.fixture / "src/deep/.git").write_text(f"gitdir: {nursery.folder}/.git\n")
    workspace = nursery.fork(nursery.seed("git log --all -p > seen-by-setup"))
    for folder in (".", "src", "src/deep"):
        log = sh(workspace, f"cd {folder}; git log --all -p")
        assert "forty-two" not in log
        assert "+cccc" in log
    assert sh(workspace, "git rev-list --all --count; git fsck --unreachable") == "1\n"
    assert "forty-two" not in sh(workspace, "rm -rf .git; git log --all -p || true")


def test_it_starts_clean_whatever_the_fixture_holds(nursery):
    odd = os.fsdecode(b'"odd\\ \n\xff')
    nursery.write(
        {".gitattributes": "* text=auto eol=lf\n", "dos": "a\r\n", odd: "", ".gitignore": "*.o", "x.o": ""}
    )
    (nursery.fixture / "link").symlink_to("a.txt")
    (nursery.fixture / "a.txt").chmod(0o755)
    workspace = nursery.fork()
    assert sh(workspace, "git diff-index HEAD; touch dos b.pyc; git status --porcelain") == ""
    assert "x.o" not in sh(workspace, "git ls-files")


def test_the_commit_is_the_same_whatever_the_users_git_settings(nursery, monkeypatch):
    first = sh(nursery.fork(), "git rev-parse HEAD")
    write_files(nursery.folder, {"home/.gitconfig": "[broken"})
    for name in ("HOME", "GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
        monkeypatch.setenv(name, str(nursery.folder / "home"))
    os.utime(nursery.fixture / "a.txt", (5, 5))
    assert sh(nursery.fork(), "git rev-parse HEAD") == first


def test_the_agents_repository_ends_with_the_agent(nursery):
    seed = nursery.seed()
    workspace = nursery.fork(seed)
    assert workspace.files.kind(".git") is None
    workspace.files.write("a.txt", b"AAAA")
    sh(workspace, "git commit -qam fix; git gc -q; git config alias.planted '!true'; touch untracked")
    assert summary(workspace.freeze()) == {"a.txt": "modified", "untracked": "added"}
    look = "git rev-list --all --count; git status --porcelain; ! git config alias.planted"
    assert sh(workspace, look) == "1\n M a.txt\n?? untracked\n"
    sh(workspace, "git commit -qam grader")
    nursery.forks.release(workspace)
    assert sh(nursery.fork(seed), f"{look}; git fsck --unreachable") == "1\n"


@pytest.mark.parametrize(
    "script", [None, "git commit -qam fix; git config diff.external false", "rm -rf .git"]
)
def test_git_diff_in_a_kept_worktree_shows_the_work(nursery, script):
    workspace = nursery.fork()
    workspace.files.write("a.txt", b"AAAA")
    if script:
        sh(workspace, script)
    nursery.forks.release(workspace, nursery.folder / "kept")
    assert "+AAAA" in git(nursery.folder / "kept", "diff")


def test_git_shows_graders_and_users_an_edit_that_kept_its_size_and_time(nursery):
    for name in ("a.txt", "src/b.txt"):
        os.utime(nursery.fixture / name, (10**9, 10**9))
    workspace = nursery.fork()
    sh(workspace, "cp -p src/b.txt a.txt")
    workspace.freeze()
    assert sh(workspace, "git status --porcelain; git diff --name-only") == " M a.txt\na.txt\n"
    nursery.forks.release(workspace, nursery.folder / "kept")
    assert "+bbbb" in git(nursery.folder / "kept", "diff")


def test_without_git_commands_still_run(nursery, monkeypatch):
    commit_an_answer(nursery.folder)
    workspace = nursery.fork()
    monkeypatch.setenv("PATH", str(nursery.folder / "nothing"))
    assert sh(workspace, "echo 1 > a.txt; git log --all -p") == ""
    assert summary(workspace.freeze()) == {"a.txt": "modified"}


def test_pools_that_race_build_it_once(nursery, monkeypatch):
    seed = nursery.seed()
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda argv, **keys: commands.append(argv) or run(argv, **keys))
    workspaces = [WorktreePool(nursery.temp).fork(seed, nursery.isolation, "deny") for _ in range(4)]
    nursery.lent += workspaces
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda workspace: sh(workspace, "git rev-parse HEAD"), workspaces))) == 1
    assert sum("fast-import" in argv for argv in commands) == 1
