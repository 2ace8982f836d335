"""Mean scores, overall and by tag: in reports, in `compare`, in experiments and at the gate."""

import shutil
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace
from itertools import combinations, product
from statistics import pvariance

import pytest

from bonsai_eval.analysis.baseline_writer import write_profile
from bonsai_eval.analysis.compare import compare_runs
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import ScoreTest
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.store import Store
from tests.analysis.runs import judge, run
from tests.support.project import REPOSITORY, task


def scored(tasks, marks=None, **info):
    """A run from each task's scores. Its trials pass, and a task named `tag.n` has that tag."""
    plain = run({id: (marks or {}).get(id, "P" * len(scores)) for id, scores in tasks.items()}, **info)
    trials = (
        replace(t, mean_score=tasks[t.task_id][t.repetition - 1], tags=tuple(t.task_id.split(".")[:-1]))
        for t in plain.trials
    )
    return RunResult.of(plain.info, trials, 0)


def alike(tag, number, scores):
    return {f"{tag}.{n}": scores for n in range(number)}


def gating(folder, result, *lines):
    """The path of a baseline that is recorded from this run, with these keys."""
    path = folder / "baseline.toml"
    write_profile(path, result)
    path.write_text(path.read_text().replace("[[profiles]]\n", "\n".join(["[[profiles]]", *lines, ""])))
    return path


MEAN, TAGS = "allowed_mean_score_drop = 0.0", 'gated_tags = ["a", "b"]'
USUAL = alike("a", 6, [0.7, 0.8, 0.9]) | alike("b", 30, [0.4, 0.6, 0.8])


def test_the_tests_mean_and_variance_are_those_of_every_shuffle():
    tasks = [([0.1, 0.9], [0.4, 0.45, 1.0]), ([0.0, 0.0], [0.3, 0.0, 0.0]), ([0.5, 0.5], [0.5, 0.5, 0.5])]
    sums = [sum(map(sum, picks)) for picks in product(*(combinations(a + b, 3) for a, b in tasks))]
    test = ScoreTest.of(tasks)
    assert test.gain == pytest.approx(sum(sum(b) for _, b in tasks) - sum(sums) / len(sums))
    assert test.variance == pytest.approx(pvariance(sums))


def test_rounding_error_is_no_drop():
    assert ScoreTest.of([([0.1 + 0.2], [0.3])] * 100).p_of_drop == 1


def test_a_mock_run_is_held_to_a_floor_that_gains_do_not_lift(tmp_path):
    path = gating(tmp_path, scored({"x": [1 / 3], "y": [0.8]}), "allowed_mean_score_drop = 0.05")
    assert judge(path, scored({"x": [1 / 3], "y": [0.7]})).passed
    assert judge(path, scored({"x": [1.0], "y": [0.6], "new": [1.0]})).violations[0] == (
        "mean score fell from 0.567 to 0.467 without its gains (allowed_mean_score_drop = 0.05): "
        "y from 0.800 to 0.600"
    )


def test_a_baseline_that_does_not_ask_gates_no_score(tmp_path):
    gate = judge(gating(tmp_path, scored({"x": [0.9]})), scored({"x": [None]}))
    assert gate.passed and not gate.score_checks


def test_a_live_gate_tells_one_tags_drop_from_noise(tmp_path):
    path = gating(tmp_path, scored(USUAL, mode="live"), MEAN, TAGS)
    noisy = judge(path, scored(USUAL | {"a.0": [0.5, 0.8, 0.8]}, mode="live"))
    assert noisy.passed
    levels = [check.level for check in noisy.score_checks] + [
        noisy.checkpoint.level,
        noisy.confirmation.level,
    ]
    assert sum(levels) == pytest.approx(0.05)

    worse = alike("a", 6, [0.4, 0.5, 0.6]) | alike("b", 30, [0.5, 0.65, 0.85])
    (violation,) = judge(path, scored(worse, mode="live")).violations
    assert violation.startswith("mean score of tag `a` fell from 0.800 to 0.500 (p = ")
    path.write_text(path.read_text().replace(MEAN, "allowed_mean_score_drop = 0.3"))
    assert judge(path, scored(worse, mode="live")).passed


def test_a_tags_pass_rate_is_gated_even_after_its_failing_tasks_lose_the_tag(tmp_path):
    unsteady = dict.fromkeys(alike("b", 30, None), "PFF")
    path = gating(tmp_path, scored(USUAL, unsteady, mode="live"), 'gated_tags = ["a"]')
    marks = dict.fromkeys(unsteady, "PPF") | dict.fromkeys(alike("a", 5, None), "PFF")
    now = scored(USUAL, marks, mode="live")
    untagged = RunResult.of(
        now.info, (replace(t, tags=()) if t.task_id in marks else t for t in now.trials), 0
    )
    for result in now, untagged:
        (violation,) = judge(path, result).violations
        assert violation.startswith("pass rate of tag `a` fell from 100% to 44.4%")


def test_a_gate_that_cannot_measure_fails(tmp_path):
    whole = scored(USUAL)
    path = gating(tmp_path, whole, MEAN, TAGS)
    assert judge(path, whole).passed
    unknown = scored(USUAL | {"a.1": [0.7, None, 0.9]})
    assert judge(path, unknown).violations == [
        f"mean score{scope} could not be measured: a grade has no score in a.1"
        for scope in ("", " of tag `a`")
    ]
    untagged = RunResult.of(whole.info, (replace(trial, tags=("b",)) for trial in whole.trials), 0)
    assert "none of the baseline's tasks has that tag" in judge(path, untagged).violations[0]
    assert not judge(path, scored(USUAL, {"a.0": "PP-"})).passed
    with pytest.raises(BonsaiError, match=r"left unchanged.*no score in a\.1"):
        write_profile(path, unknown)


@pytest.mark.parametrize(
    ("tasks", "line", "message"),
    [
        ({"x": [None]}, MEAN, "needs each task's `scores`"),
        ({"billing.x": [1.0]}, 'gated_tags = ["biling"]', "no recorded task has the tag `biling`.*`billing`"),
        (alike("a", 2, [1.0]) | alike("b", 30, [1.0]), TAGS, "gate on the tag `a` could never fail"),
        (alike("a", 3, [0.5]), MEAN, "gate on the mean score could never fail"),
    ],
)
def test_a_gate_that_could_not_measure_is_refused(tmp_path, tasks, line, message):
    result = scored(tasks, mode="live")
    with pytest.raises(BonsaiError, match=f"(?s){message}"):
        judge(gating(tmp_path, result, line), result)


def test_an_unknown_score_is_no_zero():
    result = scored({"a.0": [0.5, None], "b.0": [0.5, 1.0]})
    assert (result.mean_score, result.by_tag["a"].mean_score, result.by_tag["b"][:3]) == (
        None,
        None,
        (2, 2, 0.75),
    )
    low, high = result.scores.mean_score_interval
    assert low == scored({"a.0": [0.5, 0.0], "b.0": [0.5, 1.0]}).scores.mean_score_interval[0] < high
    unstarted = scored({"a.0": [1.0], "a.1": [1.0]}, {"a.1": "-"})
    assert (unstarted.mean_score, unstarted.by_tag["a"].mean_score) == (None, None)


def test_compare_gives_verdicts_on_the_mean_score_and_on_each_tag():
    def compared(after):
        return compare_runs(scored(USUAL), scored(after), lambda _: (), lambda _: ())

    comparison = compared(alike("a", 6, [0.4, 0.5]) | alike("b", 30, [0.7, 0.9]))
    changes = comparison.mean_score, *comparison.by_tag.values()
    assert [(c.verdict, round(c.change, 3)) for c in changes] == [
        ("better", 0.108),
        ("worse", -0.35),
        ("better", 0.2),
    ]
    assert all(
        c.interval[0] < c.change < c.interval[1] and c.interval[0] * c.interval[1] > 0 for c in changes
    )
    same = compared(USUAL).mean_score
    assert same.verdict == "within-noise" and same.interval[0] < 0 < same.interval[1]
    unknown = compared(USUAL | {"a.0": [None, 0.8, 0.9]})
    assert (unknown.mean_score.change, unknown.by_tag["a"].verdict) == (None, "inconclusive")
    assert unknown.by_tag["b"].verdict == "within-noise"


def half(id, reply="Done", **keys):
    """A task that passes, and has half of the credit unless it says more."""
    graders = [{"type": "assertion", "contains": ["Done"]}]
    graders += [{"type": "assertion", "contains": ["Thanks"], "severity": "advisory"}]
    return task(id, graders=graders, mock={"final_response": reply}, **keys)


@pytest.mark.full
def test_from_a_report_to_a_gate_and_a_comparison(project):
    first = project.run(half("x", "Done. Thanks", tags=["a|b"]), half("y", tags=["a|b", "c"]))
    assert first.report["mean_score"] == 0.75
    figures = {
        tag: [each[key] for key in ("passed", "total", "mean_score")]
        for tag, each in first.report["by_tag"].items()
    }
    assert figures == {"a|b": [2, 2, 0.75], "c": [1, 1, 0.5]}
    assert "| `a\\|b` | 2/2 | 0.750 (" in (first.folder / "summary.md").read_text()
    project.bonsai("eval", "baseline", "latest", "--write", "b.toml")
    text = (project.root / "b.toml").read_text()
    assert tomllib.loads(text)["profiles"][0]["tasks"]["y"]["scores"] == [0.5]
    project.write("b.toml", text.replace("[[profiles]]\n", f"[[profiles]]\n{MEAN}\n"))

    project.suite(half("x", tags=["a|b"]), half("y", tags=["a|b", "c"]))
    second = project.bonsai("eval", "--suite", "suite.toml", "--baseline", "b.toml")
    assert second.code == 1 and "mean score fell from 0.750 to 0.500" in second.stdout
    assert "Mean score 0.500 (95% interval" in second.stdout
    compared = project.bonsai("eval", "compare", first.folder, "latest").stdout
    assert [
        line.split()[2:5] for line in compared.splitlines() if line.startswith(("all tasks", "tag c"))
    ] == [
        ["0.750", "0.500", "-0.250"],
        ["0.500", "0.500", "+0.000"],
    ]


def test_an_experiment_shows_each_variants_mean_score(project):
    project.suite(half("x", tags=["a"]), agents={name: {"preset": "builtin"} for name in ("one", "two")})
    shown = project.bonsai("eval", "--suite", "suite.toml", "--agent", "one", "--agent", "two").stdout
    row = next(line for line in shown.splitlines() if line.startswith("two, tag a"))
    assert "0.500 (" in row and "+0.000 (" in row and row.endswith("within noise")


@pytest.mark.parametrize(("kind", "score"), [("assertion", 0), ("test-pass", None), ("python", None)])
def test_an_older_store_has_only_the_scores_that_its_outcomes_prove(tmp_path, kind, score):
    (folder,) = shutil.copytree(REPOSITORY / "tests/released/gate/runs", tmp_path / "runs").iterdir()
    with closing(sqlite3.connect(folder / "storage/bonsai.db")) as store, store:
        store.execute("UPDATE grader_results SET type = ?", [kind])
    for upgraded in False, True:
        with Store.open(folder, writable=upgraded) as store:
            if upgraded:
                store.set_ending(None, None)
            assert [trial.mean_score for trial in store.summaries()] == [1, score]
            assert [store.trial(id).grades[0].score for id in "ab"] == [1, score]
