"""Baselines, `compare` and `--stop-early`, through the command."""

import tomllib

import pytest

from tests.support.project import Project, call, script, task

READ = call("read", path="notes.txt")
GATED = ["--baseline", "baseline.toml"]


def tasks(broken=0):
    wrong = script(READ, call("glob", pattern="*"), final_response="No.")
    return [task(f"t{n}", mock=wrong if n < broken else script(READ)) for n in range(6)]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A project with a passing run, and a baseline of it."""
    project = Project(tmp_path_factory.mktemp("recorded") / "my project")
    run = project.run(*tasks(), repetitions=4)
    written = project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml", "--json")
    assert written.code == 0, written.stderr
    return project, run, written


@pytest.fixture(scope="module")
def regressed(recorded):
    return recorded[0].run(*tasks(broken=2), repetitions=4, flags=GATED)


def test_a_run_passes_against_its_own_baseline(recorded):
    project, run, written = recorded
    (profile,) = tomllib.loads((project.root / "baseline.toml").read_text())["profiles"]
    assert profile == written.report["profile"]
    assert profile["total_tokens"] == run.report["usage"]["total_tokens"]
    again = project.run(*tasks(), repetitions=4, flags=GATED)
    assert (again.code, again.report["baseline"]["passed"]) == (0, True)


def test_a_regression_fails_and_is_named_in_the_summary(regressed):
    score, tokens = regressed.report["baseline"]["violations"]
    assert regressed.code == 1
    assert "t1 passed 0/4 (was 4/4)" in score and "t1 +" in tokens and "t2" not in score + tokens
    assert "t1 passed 0/4" in (regressed.folder / "summary.md").read_text()


def test_compare_finds_where_the_runs_part(recorded, regressed):
    project, run, _ = recorded
    report = project.bonsai("eval", "compare", run.folder, regressed.report["run_id"], "--json").report
    assert [broken["id"] for broken in report["broken"]] == ["t0", "t1"]
    parted = {"step": 2, "part": "action", "a": "reply: Done.", "b": 'glob {"pattern": "*"}'}
    assert report["broken"][0]["parting"]["divergence"] == parted
    assert (report["score"]["verdict"], report["changes"]["logical_turns"]["rose"]) == ("worse", 2)
    backwards = project.bonsai("eval", "compare", regressed.folder, run.folder)
    assert backwards.code == 0 and "Fixed (2)" in backwards.stdout and "B is better" in backwards.stdout


def test_filtering_out_the_broken_tasks_does_not_pass_or_record(recorded):
    project = recorded[0]
    filtered = project.run(*tasks(broken=2), repetitions=4, flags=[*GATED, "--task", "t5"])
    assert filtered.code == 1 and "filtered" in filtered.report["baseline"]["violations"][0]
    refused = project.bonsai("eval", "baseline", filtered.folder, "--write", "other.toml")
    assert refused.code == 1 and "filtered" in refused.stderr
    assert not (project.root / "other.toml").exists()


def test_another_repetition_count_is_refused_before_any_task(recorded):
    project = recorded[0]
    refused = project.run(*tasks(), repetitions=4, flags=[*GATED, "--repetitions", "2", "--out", "unused"])
    assert refused.code == 1 and "use --repetitions 4" in refused.stderr
    assert not list(project.root.glob("unused/*"))


@pytest.mark.parametrize(("broken", "code", "trials", "level"), [(5, 1, 6, 0.01 / 3), (0, 0, 24, 0.04)])
def test_stop_early_stops_on_a_regression_and_never_passes_early(recorded, broken, code, trials, level):
    project = recorded[0]
    text = (project.root / "baseline.toml").read_text()
    project.write("tested.toml", text.replace("allowed_score_drop_percent = 0.0", "significance = 0.05"))
    run = project.run(*tasks(broken), repetitions=4, flags=["--baseline", "tested.toml", "--stop-early"])
    assert (run.code, len(run.trials), run.report["complete"]) == (code, trials, not broken)
    assert run.report["baseline"]["significance"]["level"] == pytest.approx(level)
