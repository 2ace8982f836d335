"""The summary, closing lines, JUnit file and step summary, from stores built by hand."""

import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from bonsai_eval.analysis.baseline import load_baseline
from bonsai_eval.analysis.gate import check_gate
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.trial import Grade, UserRecord
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.comparison import compare_stored, comparison_lines
from bonsai_eval.report.junit import write_junit
from bonsai_eval.report.run_json import SavedEnding, saved_ending
from bonsai_eval.report.summary import append_step_summary
from bonsai_eval.report.terminal import closing_lines, run_lines
from bonsai_eval.report.trial_view import figures
from bonsai_eval.report.viewer.views import run_data
from bonsai_eval.report.write import result_of, write_reports
from bonsai_eval.store.store import Store
from tests.report.hostile import HOSTILE, assert_inert
from tests.store.samples import packed, run_info, stored, trial

BASELINE = """schema_version = 1
[[profiles]]
suite = "s"
provider = "mock-eval"
model = "mock-eval-v0"
effort = "default"
score_percent = 90.0
total_tokens = 1
duration_ms = 1
repair_turns = 0
"""


class Outputs:
    def __init__(self, folder, trials, info=None, *, gated=False, stopped=None):
        with stored(folder, trials, info) as store:
            gate = None
            if gated:
                path = folder / "baseline.toml"
                path.write_text(BASELINE)
                gate = check_gate(path, load_baseline(path), result_of(store))
            self.result = write_reports(store, folder, gate, stopped)
            write_junit([(self.result, gate)], folder / "ci/junit.xml")
        self.report = json.loads((folder / "report.json").read_text())
        self.summary = (folder / "summary.md").read_text()
        self.terminal = "\n".join(closing_lines(self.result, self.report.get("baseline"), stopped))
        self.junit = ElementTree.parse(folder / "ci/junit.xml").getroot()
        self.cases = {
            case.get("name"): [(problem.tag, problem.get("type")) for problem in case]
            for case in self.junit.iter("testcase")
        }


def trials_with(*outcomes):
    return [trial(n, f"t{n}", outcome, events=()) for n, outcome in enumerate(outcomes)]


def test_a_clean_run_is_green_everywhere(tmp_path):
    run = Outputs(tmp_path, [trial(0, "a"), trial(1, "b")], gated=True)
    assert run.summary.startswith("# `s`: passed\n\n**2 of 2 passed (100%)**\n\n## Gate passed")
    assert run.terminal.endswith("s: 2 of 2 passed (100%)")
    assert run.cases == {"baseline gate": [], "a": [], "b": []}
    assert (run.report["usage"]["total_tokens"], run.report["tokens_per_dollar"]) == (220, 220e6 / 14)
    assert run.report["baseline"]["passed"] and "finished_usage" not in run.report


def test_inconclusive_trials_give_a_range_and_fail_the_gate(tmp_path):
    run = Outputs(tmp_path, trials_with("passed", *["inconclusive"] * 3), gated=True)
    for text in (run.summary, run.terminal):
        assert "1 of 4 scored, between 25% and 100%" in text
        assert "t1, t2, t3" in text
    assert "## Gate failed" in run.summary and "Gate FAILED" in run.terminal
    assert run.cases["baseline gate"] == [("failure", "gate")]
    assert run.cases["t3"] == [("error", "inconclusive")]
    assert [run.junit.get(name) for name in ("tests", "failures", "errors")] == ["5", "1", "3"]


@pytest.mark.parametrize("finished", [0, 1])
def test_an_incomplete_run_shows_no_total_as_whole(tmp_path, finished):
    run = Outputs(tmp_path, [trial(0, "a")][:finished], run_info(["a", "b"]), stopped="Ctrl-C")
    report = run.report
    assert (report["complete"], report["score"]["total"], report["score"]["missing"]) == (
        False,
        2,
        2 - finished,
    )
    assert {*report["usage"].values(), report["cost_micros"], report["repair_turns"]} == {None}
    assert report["finished_usage"]["total_tokens"] == (110 if finished else None)
    assert run.summary.startswith("# `s`: incomplete")
    assert f"bonsai eval --resume {tmp_path}" in run.terminal and "Ctrl-C" in run.terminal
    assert run.cases["b"] == [("error", "missing")]


@pytest.mark.parametrize(("tasks", "word"), [(["t"], "inconclusive"), (["t", "u"], "incomplete")])
def test_a_trial_without_a_verdict_does_not_hide_a_failed_one(tmp_path, tasks, word):
    trials = [
        trial(n, f"t-run-{n + 1}", outcome, task_id="t", repetition=n + 1, reasons=(f"it is {outcome}",))
        for n, outcome in enumerate(["inconclusive", "failed"])
    ]
    with stored(tmp_path, trials, run_info(tasks, repetitions=2)) as store:
        page = run_data(store)
    assert page["verdict"] == f"{word}, 1 trial failed"
    causes = ["it is failed", "the run ended before this task did"]
    assert [task["cause"] for task in page["tasks"]] == causes[: len(tasks)]


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("status: Traceback:\n  File 1\nKeyError: 'k'\n", "status: Traceback: ... KeyError: 'k'"),
        ("status: a.js:1\n\nTypeError: no\n    at f\n\nNode.js v22.1.0", "status: a.js:1 ... TypeError: no"),
        ("test-pass: expected 0; actual: 1\n    output", "test-pass: expected 0; actual: 1"),
    ],
)
def test_the_grid_gives_the_line_of_a_crash_that_names_its_cause(tmp_path, reason, cause):
    with stored(tmp_path, [trial(outcome="failed", reasons=(reason,))]) as store:
        assert run_data(store)["tasks"][0]["cause"] == cause


def test_one_unknown_cost_makes_the_total_unknown(tmp_path):
    trials = [trial(0, "a"), trial(1, "b", totals=Totals(5, 5, None))]
    run = Outputs(tmp_path, trials, run_info(["a", "b"], mode="live"))
    assert (run.report["cost_micros"], run.report["tokens_per_dollar"]) == (None, None)
    assert "cost unknown" in run.summary


@pytest.mark.parametrize(
    ("mode", "options", "users_cost", "costs"),
    [
        ("live", {}, 30_000, ["$0.000007", "$0.25", "$0.03"]),
        ("live", {}, None, ["$0.000007", "$0.25", "unknown"]),
        ("mock", {"ask_judges": True}, None, [None, "$0.25", None]),
        ("mock", {}, None, [None, None, None]),
    ],
)
def test_the_costs_of_agent_judge_and_simulated_user_are_apart(tmp_path, mode, options, users_cost, costs):
    judged = trial(grades=(Grade("judge", "passed", "", usage=Totals(9, 1, 250_000)),))
    judged.agent_result.user = UserRecord("goal_met", 1, Totals(4, 1, users_cost))
    info = run_info(mode=mode, options=options)
    run = Outputs(tmp_path, [judged], info)
    for text in (run.terminal, run.summary):
        of_run = dict(re.findall(r"(agent|judge|simulated user) cost ([^,]+)", text))
        assert [of_run.get(name) for name in ("agent", "judge", "simulated user")] == costs
    of_trial = dict(figures(info, judged))
    assert [of_trial.get(name) for name in ("cost", "judge's cost", "simulated user's cost")] == costs


def test_repetitions_get_a_table_with_flaky_tasks_marked(tmp_path):
    outcomes = {"steady": "pppp", "flaky": "ppfp", "broken": "ffff", "unsure": "pppi"}
    names = {"p": "passed", "f": "failed", "i": "inconclusive"}
    trials = [
        trial(
            4 * n + r, f"{task}-run-{r + 1}", names[letter], task_id=task, repetition=r + 1, reasons=("why",)
        )
        for n, (task, letters) in enumerate(outcomes.items())
        for r, letter in enumerate(letters)
    ]
    run = Outputs(tmp_path, trials, run_info(outcomes, repetitions=4))
    lines = [" ".join(line.split()) for line in run.terminal.splitlines()]
    assert "steady 4/4 1.00 1.00 1.00 PASS" in lines
    assert "flaky 3/4 0.75 1.00 0.00 FAIL, flaky" in lines
    assert "unsure 3/4 0.75 1.00 0.00 UNDECIDED, 1 inconclusive" in lines
    assert "FAILED 5 trials, such as flaky-run-3: why" in lines
    assert "| `flaky` | 3/4 | 0.75 | 1.00 | 0.00 | FAIL, flaky |" in run.summary
    assert run.report["reliability"]["tasks"][1]["pass_hat"] == [0.75, 0.5, 0.25, 0]


@pytest.mark.full
def test_ten_thousand_failures_fit_a_pull_request(tmp_path):
    reasons = ("\x1b" * 3000, "`" * 900)
    trials = [
        trial(n, f"t{n}", "failed", events=(), **({"reasons": reasons} if n < 60 else {}))
        for n in range(9999)
    ]
    trials.append(trial(9999, "cheat", "failed", tampered=("conftest.py",)))
    run = Outputs(tmp_path, trials, gated=True)
    assert len(run.summary.encode()) < 65_536
    assert "1 trial changed protected files, such as `cheat`: `conftest.py`" in run.summary
    assert "## 10,000 trials did not pass, with 3 causes" in run.summary
    assert len(run.terminal.splitlines()) < 40
    assert len(run.cases) == 10_001


def test_many_causes_fit_a_screen_and_a_comment(tmp_path):
    names = [first + second for first in "abcdefghij" for second in "abcdef"]
    long = "\n".join(["\x1b`" * 200] * 12)
    trials = [trial(n, f"t{n}", "failed", reasons=(f"{name} {long}",) * 3) for n, name in enumerate(names)]
    run = Outputs(tmp_path, trials)
    assert len(run.summary.encode()) < 40_000 and len(run.terminal.splitlines()) <= 30
    assert f"... and {60 - run.summary.count('<details>')} more causes" in run.summary
    assert "... and 52 more causes, of 52 trials: bonsai eval sql" in run.terminal


def test_a_near_miss_never_reads_as_a_full_score(tmp_path):
    run = Outputs(tmp_path, trials_with("failed", *["passed"] * 2499))
    assert "2,499 of 2,500 passed (99.9%)" in run.terminal


def test_hostile_text_stays_text(tmp_path):
    failed = trial(outcome="failed", reasons=(HOSTILE, HOSTILE), tampered=(HOSTILE, "`@admin"))
    run = Outputs(tmp_path, [failed], run_info(["t", "u"], suite=HOSTILE, path=HOSTILE), stopped=HOSTILE)
    for text in (run.summary, run.terminal, "".join(run.junit.itertext())):
        assert_inert(text)
        assert "<script>alert(1)</script>" in text
    assert_inert((tmp_path / "report.json").read_text())
    page = MarkdownIt("commonmark").enable("table").render(run.summary)
    outside_code = re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert not re.search("script|@admin|example|forged", outside_code)
    assert run.cases["t"] == [("failure", "failed")]


def test_hostile_text_stays_text_in_a_comparison(tmp_path):
    Outputs(tmp_path / "a", [trial()])
    Outputs(tmp_path / "b", [trial(outcome="failed", reasons=(HOSTILE, HOSTILE.replace("\n", " ")))])
    text = "\n".join(comparison_lines(compare_stored(tmp_path / "a", tmp_path / "b")))
    assert_inert(text)
    assert "[error]z" in text


def test_the_rerun_command_keeps_what_decides_a_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"sandbox": "none", "repetitions": 1, "trust_evaluation_code": True, "baseline": "b.toml"}
    info = run_info(mode="live", path=str(tmp_path / "it's $HOME/s.toml"), options=flags)
    assert shlex.split(rerun_command(info, "t")) == [
        *("bonsai", "eval", "--suite", "it's $HOME/s.toml", "--task", "t", "--mode", "live"),
        *("--provider", "mock-eval", "--model", "mock-eval-v0", "--repetitions", "1", "--sandbox", "none"),
        "--trust-evaluation-code",
    ]


def test_the_rerun_command_keeps_a_tiers_agent_and_an_effort_that_overrode_the_saved_one():
    info = run_info(mode="live", options={"tier": "smoke", "effort": "default"})
    assert rerun_command(info, "t").endswith("--effort default --tier smoke")


def test_commands_find_a_moved_run(tmp_path):
    folder = tmp_path / "moved here/1-mock-5"
    run = Outputs(folder, [trial(outcome="failed")], run_info(options={"out": "/gone"}))
    assert f"bonsai eval show '{folder}' t" in run.terminal


def test_a_gate_verdict_from_before_the_latest_trials_is_not_shown(tmp_path):
    with stored(tmp_path / "later", [trial(0, "a")], run_info(["a", "b"])) as store:
        run = Outputs(tmp_path, [trial(0, "a")], store.info, gated=True, stopped="Ctrl-C")
        shutil.copy(tmp_path / "report.json", store.folder)
        assert saved_ending(store, run.result) == SavedEnding(run.report["baseline"], "Ctrl-C")
        store.add([packed(trial(1, "b"))], 1500)
        assert saved_ending(store, result_of(store)) == SavedEnding()


def test_the_store_keeps_the_verdict_until_the_next_sitting_begins(tmp_path):
    run = Outputs(tmp_path, [trial(0, "a")], run_info(["a", "b"]), gated=True, stopped="Ctrl-C")
    (tmp_path / "report.json").unlink()
    with Store.open(tmp_path, writable=True) as store:
        assert saved_ending(store, run.result) == SavedEnding(run.report["baseline"], "Ctrl-C")
        store.update_info(store.info)
        assert saved_ending(store, run.result) == SavedEnding()


def test_a_gated_run_that_lost_its_report_does_not_pass_for_ungated(tmp_path):
    with stored(tmp_path, [trial()], run_info(options={"baseline": "b.toml"})) as store:
        result = result_of(store)
        assert list(run_lines(result, saved_ending(store, result)))[-1].endswith("; gate not recorded")
        assert run_data(store)["verdict"] == "gate not recorded"
        assert "--resume" in run_data(store)["resume"]


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    def chunks():
        yield "half"
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "report.json", ["whole"])
    with pytest.raises(BonsaiError, match="No space left"):
        write_atomically(tmp_path / "report.json", chunks())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.json", "whole")]


def test_the_step_summary_is_appended_while_it_fits(tmp_path, monkeypatch, capsys):
    (tmp_path / "summary.md").write_text("# ours\n")
    append_step_summary(tmp_path / "summary.md")
    target = tmp_path / "step.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(target))
    target.write_text("theirs")
    append_step_summary(tmp_path / "summary.md")
    assert (target.read_text(), capsys.readouterr().err) == ("theirs\n# ours\n", "")
    target.write_text("x" * 2**20)
    append_step_summary(tmp_path / "summary.md")
    assert target.stat().st_size == 2**20 and "1 MiB" in capsys.readouterr().err
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "absent/step.md"))
    append_step_summary(tmp_path / "summary.md")
    assert "No such file" in capsys.readouterr().err
