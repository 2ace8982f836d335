"""`history`: which runs are compared, and what is said of them."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from bonsai_eval.cli.main import app
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.report.write import write_reports
from bonsai_eval.store.store import Store
from tests.store.samples import run_info, stored, trial
from tests.support.history import History
from tests.support.project import task

OUTCOMES = {"P": "passed", "F": "failed", "?": "inconclusive"}


def commit(number):
    return f"{number:07}".ljust(40, "0")


class Series:
    def __init__(self, out):
        self.out, self.count = out, 0

    def add(self, *, mode="mock", model="m", git=(), cost=100, version="1", provenance=(), info=(), **tasks):
        """A run at a commit of its own. Each task has a letter for each trial, and `-` is a missing one."""
        self.count += 1
        run_id, repetitions = f"{self.count}-{mode}-5", max(map(len, tasks.values()))
        facts = {"commit": commit(self.count), "dirty": False, "branch": "main", **dict(git)}
        base = run_info(tasks, repetitions, mode)
        fields = {
            "run_id": run_id,
            "identity": replace(base.identity, model=model),
            "provenance": {"git": facts, "tasks": dict.fromkeys(tasks, version), **dict(provenance)},
        }
        letters = [(id, *each) for id, own in tasks.items() for each in enumerate(own, 1)]
        trials = [
            trial(at, f"{id}-{n}", OUTCOMES[letter], task_id=id, repetition=n, totals=Totals(10, 1, cost))
            for at, (id, n, letter) in enumerate(letters)
            if letter != "-"
        ]
        with stored(self.out / run_id, trials, replace(base, **fields, **dict(info))) as store:
            write_reports(store, store.folder, None, None)
        return run_id


@pytest.fixture
def runs(tmp_path):
    return Series(tmp_path)


def printed(runs, *flags):
    words = ["eval", "history", "--out", str(runs.out), *flags]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def history(runs, *flags):
    return json.loads(printed(runs, "--json", *flags))


def statuses(runs, *flags):
    return [
        {each["id"]: (each["status"], each["marks"]) for each in series["tasks"]}
        for series in history(runs, *flags)["series"]
    ]


@pytest.mark.full
def test_real_runs_name_the_commits_between_which_a_task_broke(project):
    repository, commits = History(project.root), []
    for reply in ("Done", "Done", "No"):
        tasks = task("a"), task("b", mock={"final_response": reply})
        project.suite(*tasks)
        repository.git("add", "suite.toml", "fixture")
        commits.append(repository.commit({}))
        report = project.run(*tasks, flags=["--label", "k=v"]).report
    rows = project.bonsai("eval", "history", "--json").report["runs"]
    assert [row["commit"] for row in rows] == commits
    expected = {"run_id": report["run_id"], "suite": "s", "labels": {"k": "v"}, "score_percent": 50}
    expected |= {"total_tokens": report["usage"]["total_tokens"], "cost_micros": None, "gate_passed": None}
    assert expected.items() <= rows[-1].items()
    said = (
        f"  Broke\n    b  PPF  100% to 0% between {commits[1][:7]} and {commits[2][:7]}\n  Passing: 1 task\n"
    )
    assert said in project.bonsai("eval", "history").stdout


@pytest.mark.parametrize(
    "other",
    [
        {"model": "other"},
        {"mode": "replay"},
        {"git": {"branch": "other"}},
        {"git": {"pull_request": 7}},
        {"info": {"options": {"variant": "other"}}},
    ],
)
def test_unlike_runs_are_not_compared(runs, other):
    runs.add(a="P")
    runs.add(a="F", **other)
    assert statuses(runs) == [{"a": ("failing", "F")}, {"a": ("passing", "P")}]


def test_an_edited_task_starts_afresh_and_a_removed_one_is_gone(runs):
    runs.add(a="P", b="F")
    runs.add(a="F", version="2", cost=900)
    assert statuses(runs) == [{"a": ("failing", "~F")}]
    assert "Dearer" not in printed(runs) and "0 of 1 passed, 0%, tasks changed" in printed(runs)


def test_a_run_of_the_first_release_is_compared_only_with_the_very_same_suite(runs):
    for suite, digests in (("old", {"tasks": {}}), ("same", {"tasks": {}}), ("same", {})):
        runs.add(a="F" if not digests else "P", provenance={"suite": suite, "fixtures": {}, **digests})
    assert statuses(runs) == [{"a": ("broke", "~PF")}]


def test_filtered_incomplete_and_unpriced_runs_are_no_drops_or_rises(runs):
    runs.add(a="P", b="P")
    runs.add(a="P", info={"filtered": True})
    runs.add(a="-", b="?")
    runs.add(a="P", b="P", cost=None)
    runs.add(a="P", b="P")
    assert statuses(runs) == [{"a": ("passing", "PP-PP"), "b": ("passing", "P--PP")}]
    figures = [(row["score_percent"], row["cost_micros"]) for row in history(runs)["runs"]]
    assert figures == [(100, 200), (100, 100), (None, None), (100, None), (100, 200)]
    assert "Dearer" not in printed(runs) and "tasks changed" not in printed(runs)


def test_a_regrade_and_a_rerun_take_the_place_of_their_commit(runs):
    first = runs.add(a="F")
    runs.add(a="F")
    runs.add(a="P", git={"commit": commit(1)}, provenance={"first_run": first})
    runs.add(a="P", git={"commit": commit(1)})
    assert statuses(runs) == [{"a": ("broke", "PPF")}]
    assert [row["spent_micros"] for row in history(runs)["runs"]] == [0] * 4


def test_a_pull_request_is_known_by_its_own_commits(runs):
    for letter, head in ("Pa", "Fb"):
        runs.add(a=letter, git={"pull_request": 7, "head_commit": head * 40})
    assert "between aaaaaaa and bbbbbbb" in printed(runs)


def test_new_recordings_start_afresh(runs):
    for letter, recordings in ("Pa", "Pb", "Fb"):
        runs.add(a=letter, mode="replay", provenance={"recordings": recordings})
    assert statuses(runs) == [{"a": ("broke", "~PF")}]


def test_pull_requests_do_not_crowd_out_the_main_branch(runs):
    for number in (None, *range(1, 12)):
        runs.add(a="P", git={"pull_request": number})
    found = history(runs)
    assert [series["pull_request"] for series in found["series"]] == [11, 10, 9, 8, 7, None, 6, 5, 4, 3]
    assert (len(found["runs"]), found["older_series"]) == (12, 2)


def test_the_filters(runs):
    runs.add(a="PP", b="FF", info={"options": {"label": ["os=mac"]}})
    runs.add(a="PF", b="FF", git={"branch": "other"})
    runs.add(b="FF", info={"filtered": True})
    own = [(row["score_percent"], row["cost_micros"]) for row in history(runs, "--task", "a")["runs"]]
    assert own == [(100, 200), (50, 200)]
    chosen = (("--label", "os=mac"), ("--branch", "main"), ("--suite", "s"))
    assert [len(history(runs, *flags)["runs"]) for flags in chosen] == [1, 2, 3]
    for flag in ("--task", "--suite", "--branch"):
        with pytest.raises(BonsaiError, match="`nothing`; choose from"):
            printed(runs, flag, "nothing")


def test_only_the_latest_stores_are_opened_and_a_damaged_one_is_named(runs, monkeypatch):
    ids, seen, real = [runs.add(a="P") for _ in range(4)], [], Store.open
    (runs.out / ids[3] / "storage/bonsai.db").write_text("rubbish" * 100)
    monkeypatch.setattr(Store, "open", lambda folder: seen.append(folder.name) or real(folder))
    found = history(runs, "--last", "2")
    assert (seen, [row["run_id"] for row in found["runs"]]) == (ids[2:], ids[:3])
    assert [each["run_id"] for each in found["damaged"]] == ids[3:]
