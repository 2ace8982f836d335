"""The live gate runs a suspect again, until it passes or its drop is established."""

import re
from collections import Counter
from itertools import product
from math import prod

import pytest

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.confirmation import Confirmation
from bonsai_eval.analysis.significance import CheckpointLevels
from bonsai_eval.core.messages import Usage
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.report.viewer.views import run_data
from bonsai_eval.store.store import Store
from tests.analysis.runs import judge, many, profile, recorded, run, save, spent
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, task

LIVE = [*live_flags("openai-chat", "mine"), "--sandbox", "none", "--jobs", 1]
GATED = ["--baseline", "baseline.toml"]
OUTAGE = Answer(status=503, error={"message": "overloaded"}, headers={"x-should-retry": "false"})
NAMES = "abcd"


class Model(ModelServer):
    """Answers each task by its marks, repeating the last: `P` rightly, `F` wrongly, `I` not at all."""

    def __init__(self, **marks):
        super().__init__(respond=self.reply)
        self.marks, self.asked = marks, Counter()

    def reply(self, request):
        name = re.search(r"Do job (\w)", request.text)[1]
        self.asked[name] += 1
        mark = self.marks.get(name, "P")[: self.asked[name]][-1]
        return OUTAGE if mark == "I" else Answer("Done" if mark == "P" else "No", usage=Usage(1000, 1000))


def live(project, *flags, **marks):
    """Each request costs a dollar."""
    suite = [] if "--resume" in flags else ["--suite", "suite.toml", *LIVE]
    with Model(**marks) as model:
        result = project.bonsai("eval", *suite, "--json", *flags, env=model.env)
    result.asked = model.asked
    return result


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """Four tasks at one repetition, which all passed in the baseline."""
    project = Project(tmp_path_factory.mktemp("gated") / "my project")
    project.write("bonsai.toml", "[models.mine]\ninput_mtok = 500\noutput_mtok = 500\n")
    project.suite(*(task(name, prompt=f"Do job {name}.", mock=None) for name in NAMES))
    assert live(project).code == 0
    assert project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml").code == 0
    return project


@pytest.fixture(scope="module")
def unlucky(gated):
    return live(gated, *GATED, "--record", "tapes", b="FFP")


def test_a_suspect_that_passes_again_is_cleared(unlucky):
    gate = unlucky.report["baseline"]
    assert (unlucky.code, unlucky.asked) == (0, {"a": 1, "b": 3, "c": 1, "d": 1})
    assert gate["confirmation"]["suspects"] == [{"id": "b", "trials": 2, "passed": True}]
    assert gate["notes"][-1].endswith("a task that always passed (4 of 4) no longer passing")


def test_confirmation_trials_are_money_spent_and_in_no_other_figure(unlucky):
    report = unlucky.report
    assert unlucky.outcomes == {"a": "passed", "b": "failed", "c": "passed", "d": "passed"}
    assert (report["score"]["passed"], report["score"]["total"], report["complete"]) == (3, 4, True)
    assert (report["usage"]["total_tokens"], report["baseline"]["actual"]["total_tokens"]) == (8000, 8000)
    costs = report["cost_micros"], report["confirmation_usage"]["cost_micros"], report["spent_micros"]
    assert costs == (4_000_000, 2_000_000, 6_000_000)


def test_confirmation_trials_are_stored_and_shown(gated, unlucky):
    extra = [("b@confirm-1", "failed"), ("b@confirm-2", "passed")]
    assert [(trial["id"], trial["outcome"]) for trial in unlucky.report["confirmation_trials"]] == extra
    assert (
        unlucky.query("SELECT trial_id, outcome FROM trials WHERE position >= 4 ORDER BY position") == extra
    )
    shown = gated.bonsai("eval", "show", unlucky.folder).stdout
    for text in (unlucky.stderr, shown, (unlucky.folder / "summary.md").read_text()):
        assert "2 confirmation trials" in text and "b: 1 failed, 1 passed" in text
    assert "b@confirm-2" in shown and "at most 30 more times: b" in unlucky.stderr
    with Store.open(unlucky.folder) as store:
        (viewed,) = run_data(store)["confirmation"]["tasks"]
    assert [(trial["id"], trial["outcome"]) for trial in viewed["trials"]] == extra


def test_a_replay_plays_the_planned_trials_and_allows_for_no_noise(gated, unlucky):
    flags = ["--mode", "replay", "--replay-dir", "tapes", "--sandbox", "none", "--json", *GATED]
    replayed = gated.bonsai("eval", "--suite", "suite.toml", *flags)
    assert (replayed.code, replayed.outcomes) == (1, unlucky.outcomes)
    assert "b passed 0/1 (was 1/1)" in replayed.report["baseline"]["violations"][0]
    assert "confirmation_trials" not in replayed.report


def test_a_baseline_of_a_confirmed_run_has_only_its_planned_trials(gated, unlucky):
    written = gated.bonsai("eval", "baseline", unlucky.folder, "--write", "other.toml", "--json").report
    assert (written["profile"]["tasks"]["b"]["passed"], written["profile"]["total_tokens"]) == (0, 8000)


def test_the_cost_cap_leaves_the_gate_red_until_a_resume_has_decided(gated):
    capped = live(gated, *GATED, "--max-cost", 7, a="F", b="F")
    assert (capped.code, capped.asked.total(), capped.report["complete"]) == (1, 7, True)
    assert "--max-cost" in capped.report["stopped"] and "--resume" in capped.stderr
    assert "neither confirmed nor cleared" in capped.report["baseline"]["violations"][0]
    resumed = live(gated, "--resume", capped.folder, "--max-cost", 100, a="F", b="F")
    (violation,) = resumed.report["baseline"]["violations"]
    assert resumed.code == 1 and "confirmed by further trials" in violation and "a passed 0/11" in violation
    assert (resumed.asked, resumed.report["spent_micros"]) == ({"a": 8, "b": 8}, 23_000_000)
    assert (resumed.report["stopped"], resumed.report["duration_ms"]) == (None, capped.report["duration_ms"])


def test_an_outage_while_confirming_is_neither_a_pass_nor_a_drop(gated):
    cut_short = live(gated, *GATED, c="FFI")
    assert (cut_short.code, cut_short.report["baseline"]["confirmation"]["status"]) == (1, "unfinished")
    assert "c: 1 failed, 1 inconclusive" in cut_short.stderr
    resumed = live(gated, "--resume", cut_short.folder)
    assert (resumed.code, resumed.asked) == (0, {"c": 1})
    assert [trial["outcome"] for trial in resumed.report["confirmation_trials"]] == ["failed", "passed"]


@pytest.mark.full
def test_a_regrading_judges_the_stored_confirmation_trials(gated, unlucky):
    regraded = gated.bonsai("eval", "regrade", unlucky.folder, "--json", *GATED)
    assert (regraded.code, len(regraded.report["confirmation_trials"])) == (0, 2)
    ungated = live(gated, b="F")
    regraded = gated.bonsai("eval", "regrade", ungated.folder, "--json", *GATED)
    assert regraded.code == 1 and "runs no agent" in regraded.report["baseline"]["violations"][0]


@pytest.mark.full
def test_stopping_early_confirms_too(gated):
    result = live(gated, *GATED, "--stop-early", d="F")
    assert (result.code, result.asked["d"]) == (1, 31)
    assert "no pass within the bound of 30" in result.report["baseline"]["violations"][0]


@pytest.mark.full
def test_a_cluster_runs_and_records_confirmation_trials(gated):
    result = live(gated, *GATED, "--cluster", "local", "--record", "cluster-tapes", a="FFP")
    assert (result.code, result.asked["a"], result.report["spent_micros"]) == (0, 3, 6_000_000)
    assert len(list(gated.root.glob("cluster-tapes/s/a-run-*.toml"))) == 3


AGENT = """
import json, os, sys, urllib.request
messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": sys.stdin.read()}]
body = {"model": "any", "messages": messages, "stream": True}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
chunks = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
print("".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"]))
"""


@pytest.mark.full
def test_an_outside_agent_is_confirmed(project):
    agents = {"mine": {"command": ["python3", "-c", AGENT]}}
    project.suite(task("a", prompt="Do job a.", mock=None), agent="mine", agents=agents)
    assert live(project).outcomes == {"a": "passed"}
    assert project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml").stderr == ""
    result = live(project, *GATED, a="FFP")
    assert (result.code, result.asked) == (0, {"a": 3})


WORLD = """
from bonsai_eval.authoring import World

world = World(dict[str, float], lambda random: {"drawn": random.random()})

@world.query
def look(state: dict[str, float]) -> float:
    "Say what was drawn."
    return state["drawn"]
"""


@pytest.mark.full
def test_a_confirmation_trial_gets_a_world_that_the_baseline_saw(project):
    project.write("dice.py", WORLD)
    project.suite(task("a", prompt="Do job a.", mock=None, world={"entry": "dice:world"}), repetitions=2)
    trust = "--trust-evaluation-code"
    assert live(project, trust).code == 0
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    result = live(project, trust, *GATED, a="FFFP")
    query = "SELECT json_extract(evidence, '$.conduct.world') FROM trial_records ORDER BY position"
    first, second, *extra = result.query(query)
    assert first != second and extra == [first, second]


def confirming(before, now, passing=(), jobs=8):
    """The state once nothing more is due. Only the tasks in `passing` ever pass again."""
    repetitions = len(next(iter(before.values())))
    levels = CheckpointLevels.plan(0.05, repetitions, stop_early=False, confirming=True)
    passes = {id: marks.count("P") for id, marks in (before | now).items()}
    state = Confirmation.of(Profile(**profile(tasks=recorded(before))), levels, passes)
    extra = []
    while due := state.due(jobs):
        for id, repetition in due:
            extra.append(
                TrialSummary(0, "", id, repetition, "passed" if id in passing else "failed", (), **spent())
            )
        state = state.after(extra)
    return state.status, Counter(trial.task_id for trial in extra)


@pytest.mark.parametrize("jobs", [1, 8, 64])
def test_no_more_is_run_than_the_evidence_needs(jobs):
    noisy = many(29, "PPFPP") | {"x": "PPPPP", "y": "PPPPP"}
    assert confirming(noisy, {"x": "FFFFF", "y": "FFFFF"}, ["y"], jobs) == ("established", {"x": 5, "y": 1})
    assert confirming(noisy, {"x": "FFFFP", "t0": "FFFFF"}, jobs=jobs) == ("cleared", {})


@pytest.mark.parametrize(("failing", "bound"), [(0, 30), (24, 100), (400, 1000)])
def test_the_bound_grows_with_the_chance_of_a_lucky_pass(failing, bound):
    assert confirming(many(failing, "F") | {"x": "P"}, {"x": "F"}) == ("exhausted", {"x": bound})


@pytest.mark.parametrize(("now", "status"), [("FFFF", "exhausted"), ("FFFP", "cleared")])
def test_a_baseline_too_small_for_any_test_still_sees_a_collapse(now, status):
    assert confirming({"x": "PPFF", "y": "FFFF"}, {"x": now})[0] == status


@pytest.mark.parametrize("rates", [(0.5, 0.5, 0.5), (0.1, 0.1, 0.1), (0.1, 1, 1), (0.2, 0.05, 0.9)])
def test_an_unchanged_agent_has_a_drop_established_no_more_often_than_the_level(rates):
    """Summed exactly over every baseline at two repetitions, and every set of tasks that keeps failing."""
    chance = 0.0
    for steady in product((True, False), repeat=3):
        before = {str(n): "PP" if passed else "FF" for n, passed in enumerate(steady)}
        of_baseline = prod(p**2 if passed else 1 - p**2 for p, passed in zip(rates, steady, strict=True))
        for failing in product(*[(True, False) if passed else (False,) for passed in steady]):
            status, extra = confirming(before, {str(n): "FF" for n in range(3) if failing[n]}, jobs=1)
            if status == "established":
                chance += of_baseline * prod((1 - rates[int(id)]) ** (2 + n) for id, n in extra.items())
    assert 0 < chance <= 0.01


@pytest.mark.parametrize(
    ("now", "info"),
    [
        (many(20, "F"), {}),
        ({"t0": "F", "t1": "I"}, {}),
        ({"t0": "F"}, {"options": {"imported_by": ["adapter"]}}),
    ],
)
def test_nothing_is_confirmed_where_it_could_not_help(tmp_path, now, info):
    path = save(tmp_path, profile(significance=0.05, tasks=recorded(many(20, "P"))))
    assert judge(path, run(many(20, "P") | {"t0": "F"}, mode="live")).unfinished
    assert judge(path, run(many(20, "P") | now, mode="live", **info)).confirmation is None
