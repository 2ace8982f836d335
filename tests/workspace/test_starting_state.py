import os
import pickle
import sqlite3
import sys
from contextlib import closing

import pytest

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.workspace import fixture
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from bonsai_eval.workspace.fixture import check_fixture, fixture_digest
from tests.workspace.nursery import isolation_of, sh, state_of, summary

KINDS = ["none", "bwrap"] if sys.platform == "linux" else ["none"]


def test_modes_links_and_empty_folders_survive(nursery):
    (nursery.fixture / "a.txt").chmod(0o755)
    (nursery.fixture / "src/b.txt").chmod(0o444)
    (nursery.fixture / "src/link").symlink_to("../a.txt")
    (nursery.fixture / "empty").mkdir()
    seed = pickle.loads(pickle.dumps(nursery.seed()))
    assert state_of(nursery.fork(seed).root, times=True) == state_of(nursery.fixture, times=True)
    assert seed.digest == fixture_digest(nursery.fixture)


def test_a_read_only_fixture_gives_a_writable_worktree(nursery):
    writable, digest = state_of(nursery.fixture), fixture_digest(nursery.fixture)
    for path in [nursery.fixture, *nursery.fixture.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o200)
    seed = nursery.seed()
    assert state_of(nursery.fork(seed).root) == writable
    assert seed.digest == digest


def test_caches_repositories_and_the_output_are_left_out(nursery):
    before, digest = state_of(nursery.fixture), fixture_digest(nursery.fixture)
    names = ["__pycache__/a.pyc", "src/b.pyc", ".pytest_cache/x", ".git/HEAD", "src/.git", "target/eval/run"]
    nursery.write(dict.fromkeys(names, "x"))
    seed = nursery.seed(exclude=[nursery.fixture / "target/eval"])
    assert state_of(nursery.fork(seed).root) == before
    assert seed.digest == digest


def test_the_digest_follows_content_names_and_the_executable_bit(nursery):
    digests = {fixture_digest(nursery.fixture)}
    file = nursery.fixture / "a.txt"
    for edit in (lambda: file.write_text("aaab"), lambda: file.chmod(0o755), lambda: file.rename(f"{file}x")):
        edit()
        digests.add(fixture_digest(nursery.fixture))
    assert len(digests) == 4


def test_a_seed_outlives_edits_to_its_fixture(nursery):
    seed = nursery.seed()
    nursery.write({"a.txt": "later"})
    assert nursery.fork(seed).files.read("a.txt", 9) == b"aaaa"


@pytest.mark.parametrize("target", ["../..", "{fixture}/a.txt", "../../the fixture/a.txt", "deep/top/.."])
def test_a_symlink_that_leaves_is_refused(nursery, target):
    (nursery.fixture / "src/deep/top").symlink_to("../..")
    assert check_fixture(nursery.fixture) == []
    (nursery.fixture / "src/link").symlink_to(target.format(fixture=nursery.fixture))
    assert check_fixture(nursery.fixture) == [
        "`src/link` is a symlink that is absolute or leads out of the fixture"
    ]
    with pytest.raises(BonsaiError, match="src/link"):
        nursery.seed()


def test_a_pipe_is_refused(nursery):
    os.mkfifo(nursery.fixture / "pipe")
    assert check_fixture(nursery.fixture) == ["`pipe` is a pipe, socket or device, which cannot be copied"]


def test_limits(nursery, monkeypatch):
    with (nursery.fixture / "huge").open("wb") as file:
        file.truncate(fixture.MAX_BYTES)
    assert "more than 8 GiB" in check_fixture(nursery.fixture)[0]
    (nursery.fixture / "huge").unlink()
    nursery.write({"d/" * 99 + "file": ""})
    assert nursery.fork().files.kind("d/" * 99 + "file") == "file"
    nursery.write({"d/" * 100 + "file": ""})
    assert "more than 100 levels" in check_fixture(nursery.fixture)[0]
    monkeypatch.setattr(fixture, "MAX_ENTRIES", 4)
    assert "more than 4 files" in check_fixture(nursery.fixture)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_what_setup_installs_works_in_every_fork(nursery, kind):
    nursery.isolation = isolation_of(kind)
    seed = nursery.seed('echo "cat \'$PWD/a.txt\'" > show; ln -s "$PWD/a.txt" link; echo once >> log')
    first, second = nursery.fork(seed), nursery.fork(seed)
    first.files.write("a.txt", b"mine")
    assert sh(first, "sh show; cat link log; touch show; touch -h link") == "minemineonce\n"
    assert sh(second, "sh show") == "aaaa"
    assert summary(first.freeze()) == {"a.txt": "modified"}
    nursery.forks.release(first)
    assert sh(nursery.fork(seed), "echo new > a.txt; sh show") == "new\n"
    assert seed.digest == fixture_digest(nursery.fixture)


def test_a_failed_setup_shows_its_output(nursery):
    with pytest.raises(BonsaiError, match="exit code 3\nno such package"):
        nursery.seed("echo no such package >&2; exit 3")
    with pytest.raises(BonsaiError, match=r"did not end within 0\.2 s"):
        nursery.seed("sleep 60", timeout=0.2)
    assert not any((nursery.temp / "states/forks").iterdir())


def test_cancelling(nursery):
    cancel = CancelToken()
    cancel.cancel("shutdown")
    with pytest.raises(Cancelled):
        nursery.seed("sleep 60", cancel=cancel)


def test_databases_are_built_before_setup_and_replace_the_fixtures(nursery):
    nursery.write({"old.db": "stale", "old.db-wal": "stale"})
    sql = "create table t (a); insert into t values (7);"
    databases = tuple(DatabaseSpec(path=path, sql=sql) for path in ("old.db", "data/new.db"))
    workspace = nursery.fork(nursery.seed("cp data/new.db copy.db", databases=databases))
    assert workspace.databases == ("old.db", "data/new.db")
    assert workspace.files.kind("old.db-wal") is None
    for path in ("old.db", "copy.db"):
        with closing(sqlite3.connect(workspace.files.touch(path))) as database:
            assert database.execute("select a from t").fetchall() == [(7,)]
    assert workspace.freeze() == ()


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_a_virtual_environment_imports_the_trials_own_code(nursery, kind):
    nursery.isolation = isolation_of(kind)
    nursery.write({"src/answer.py": "print('old')"})
    site = "$(echo .venv/lib/*/site-packages)"
    workspace = nursery.fork(
        nursery.seed(f'python3 -m venv --without-pip .venv && echo "$PWD/src" > {site}/editable.pth')
    )
    workspace.files.write("src/answer.py", b"print('new')")
    assert sh(workspace, ". .venv/bin/activate; python -c 'import answer'") == "new\n"
    assert summary(workspace.freeze()) == {"src/answer.py": "modified"}


def test_only_whole_mentions_of_the_setups_folder_follow_a_fork(nursery):
    nursery.isolation = isolation_of("none")
    halves = 'printf %s "${PWD%/work}" > half1; printf /work > half2'
    workspace = nursery.fork(nursery.seed(f'{halves}; : > nothing; printf %s "$PWD" > whole; ln -s "$PWD" z'))
    assert (workspace.root / "whole").read_text() == os.readlink(workspace.root / "z") == str(workspace.root)
    assert (workspace.root / "half1").read_text() != str(workspace.root.parent)
    assert workspace.freeze() == ()
