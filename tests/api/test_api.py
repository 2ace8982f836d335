import sqlite3
import subprocess
from contextlib import closing

import pytest

import bonsai_eval
from bonsai_eval.run.scheduling.scheduler import Scheduler
from tests.support.project import call, script, task
from tests.support.waiting import until

SECOND = [{"type": "file-state", "path": "notes.txt", "contains": ["second"]}]
REWRITE = {"read": ["notes.txt"], "write": [{"path": "notes.txt", "content": "second\n"}]}


def test_load_run_and_compare(project):
    options = {"out": project.root / "runs", "jobs": 1}
    path = project.suite(task(mock=REWRITE, graders=SECOND), repetitions=2)
    assert [trial.id for trial in bonsai_eval.load_suite(path).trials] == ["t-run-1", "t-run-2"]
    before = bonsai_eval.run_suite(path, **options)
    project.suite(task(graders=SECOND), repetitions=2)
    after = bonsai_eval.run_suite(path, **options)
    assert (before.passed, after.passed, before.report()["score"]["passed"]) == (True, False, 2)
    assert "second" in after.trials[0].reasons[0]
    assert "t" in str(bonsai_eval.compare_runs(before, "latest", out=options["out"])["broken"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mod": "live"}, "did you mean `mode`"),
        ({"keep": "al"}, "did you mean `all`"),
        ({"jobs": 0}, "cannot be 0; give a whole number"),
    ],
)
def test_a_wrong_option_is_named(project, options, message):
    with pytest.raises(bonsai_eval.BonsaiError, match=message):
        bonsai_eval.run_suite(project.suite(task()), **options)


def test_a_fork_is_private_and_goes_away(project):
    with bonsai_eval.Workbench(project.suite(task(mock=REWRITE, graders=SECOND))) as workbench:
        with workbench.fork("t") as fork:
            (fork.path / "notes.txt").write_text("second\n")
            assert fork.grade().passed
        with workbench.fork("t") as fork:
            assert not fork.grade().passed
        with workbench.fork("t") as fork:
            assert (fork.run_agent(), fork.grade().passed) == ("Done.", True)
            path = fork.path
    assert not path.exists()


def test_what_cannot_be_seen_of_other_work_is_not_passed(project):
    suite = project.suite(
        task("budget", budgets={"max_prompt_tokens": 1000}),
        task("effects", graders=[{"type": "tool-effects", "forbidden": ["command-execution"]}]),
    )
    with bonsai_eval.Workbench(suite) as workbench:
        with workbench.fork("budget") as fork:
            assert fork.grade("Done").outcome == "inconclusive"
            assert fork.grade("Done", ignore_budgets=True).passed
        with workbench.fork("effects") as fork:
            assert fork.grade(ignore_budgets=True).outcome == "inconclusive"


def test_hidden_tests_are_neither_graded_as_work_nor_shown_to_the_agent(project):
    project.write("hidden/check.sh", "true")
    graders = [{"type": "test-pass", "command": "sh check.sh", "hidden": "hidden"}]
    with (
        bonsai_eval.Workbench(project.suite(task(graders=graders))) as workbench,
        workbench.fork("t") as fork,
    ):
        assert fork.grade().passed
        for use in (fork.grade, fork.run_agent):
            with pytest.raises(bonsai_eval.BonsaiError, match="already; take another"):
                use()


def test_a_cancelled_fork_raises_a_public_error(project):
    with bonsai_eval.Workbench(project.suite(task())) as workbench, workbench.fork("t") as fork:
        fork.cancel()
        with pytest.raises(bonsai_eval.Cancelled):
            fork.grade("Done")


def test_diff_databases(tmp_path):
    for name, total in (("a.db", 1), ("b.db", 2)):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript(
                f"CREATE TABLE t (id PRIMARY KEY, total); INSERT INTO t VALUES (7, {total});"
            )
    difference = bonsai_eval.diff_databases(tmp_path / "a.db", tmp_path / "b.db")
    assert (difference.equal, "total expected 1, actual 2" in difference.text) == (False, True)
    assert bonsai_eval.diff_databases(tmp_path / "a.db", tmp_path / "b.db", ignore_columns=["total"]).equal
    with pytest.raises(bonsai_eval.BonsaiError, match=r"absent\.db"):
        bonsai_eval.diff_databases(tmp_path / "a.db", tmp_path / "absent.db")


def test_a_lone_name_to_ignore_is_not_read_as_letters(tmp_path):
    paths = [tmp_path / "a.db", tmp_path / "b.db"]
    for number, path in enumerate(paths):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"create table t(x); create table tt(x); insert into t values({number})")
    assert not bonsai_eval.diff_databases(*paths, ignore_tables="tt").equal
    assert bonsai_eval.diff_databases(*paths, ignore_tables="t").equal


@pytest.mark.parametrize(
    "options", [{"baseline": "base.toml"}, {"cluster": "local"}, {"keep": "all"}, {"task": [1]}]
)
def test_a_workbench_refuses_an_option_that_it_cannot_honour(options):
    with pytest.raises(bonsai_eval.BonsaiError, match=f"`{next(iter(options))}`"):
        bonsai_eval.Workbench("pass_k", **options)


def test_an_ended_fork_cannot_reach_the_next_ones_folder(project):
    with bonsai_eval.Workbench(project.suite(task(graders=SECOND))) as workbench:
        with workbench.fork("t") as ended:
            pass
        with workbench.fork("t") as fork:
            (fork.path / "notes.txt").write_text("second")
            for use in (ended.grade, ended.run_agent, lambda: ended.path):
                with pytest.raises(bonsai_eval.BonsaiError, match="has ended"):
                    use()
            assert fork.grade().passed
    with pytest.raises(bonsai_eval.BonsaiError, match="is closed"), workbench.fork("t"):
        pass


def test_a_keyboard_interrupt_ends_the_trials_in_progress(project, monkeypatch):
    def interrupt_once_it_runs(*_):
        if marker.exists():
            raise KeyboardInterrupt

    marker = project.root / "pid"
    command = f"echo $$ > '{marker}.new'; mv '{marker}.new' '{marker}'; exec sleep 600"
    suite = project.suite(task(autonomy="yolo", mock=script(call("bash", command=command, timeout=900))))
    monkeypatch.setattr(Scheduler, "_save_spend", interrupt_once_it_runs)
    with pytest.raises(KeyboardInterrupt):
        bonsai_eval.run_suite(suite, out=project.root / "runs", sandbox="none")
    until(lambda: subprocess.run(["ps", "-p", marker.read_text().strip()], capture_output=True).returncode)
