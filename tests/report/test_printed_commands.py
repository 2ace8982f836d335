"""The commands that reports print must work where they are read."""

import shlex
import shutil

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, task

FAILS = {"final_response": "No."}
UNDECIDED = [{"type": "judge", "rubric": "Is it good?", "severity": "required"}]


def printed(result, label):
    """The words after `bonsai` in the first command with this label."""
    line = next(line for line in result.stdout.splitlines() if label in line)
    return shlex.split(line.partition(label)[2])[1:]


@pytest.mark.full
def test_a_regrade_prints_the_rerun_command_of_the_run_it_graded(project):
    project.write("bonsai.toml", '[tiers.cheap]\nprovider = "anthropic"\n')
    project.suite(task())
    flags = [*live_flags("anthropic"), "--sandbox", "none", "--effort", "default"]
    flags += ["--agent", "builtin", "--tier", "cheap", "--max-cost", "2"]
    with ModelServer(Answer("No.")) as server:
        ran = project.bonsai("eval", "--suite", "suite.toml", *flags, env=server.env)
    command = printed(ran, "rerun:")
    assert {"--agent", "--tier", "--max-cost", "--effort"} <= set(command)
    assert printed(project.bonsai("eval", "regrade", "latest"), "rerun:") == command


@pytest.mark.parametrize("name", ["target/eval/red", "-red", "latest"])
@pytest.mark.full
def test_commands_find_a_renamed_run(project, name):
    project.run(task(mock=FAILS)).folder.rename(project.root / name)
    shown = project.bonsai("eval", "show", f"./{name}")
    assert "FAILED t" in project.bonsai(*printed(shown, "inspect:")).stdout


@pytest.mark.full
def test_commands_work_on_a_run_from_another_machines_checkout(tmp_path):
    runner = Project(tmp_path / "runner")
    runner.run(task("t"), task("u"))
    runner.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    flags = ["--baseline", "baseline.toml", "--junit", "junit.xml"]
    ran = runner.run(task("t", mock=FAILS), task("u", graders=UNDECIDED), flags=flags)
    ran.folder.rename(runner.root / "artifact")
    mine = Project(runner.root.rename(tmp_path / "mine"))

    shown = mine.bonsai("eval", "show", "artifact")
    assert mine.bonsai(*printed(shown, "rerun:"), "--json").outcomes == {"t": "failed"}
    assert printed(mine.bonsai("eval", "show", "artifact", "t"), "rerun:") == printed(shown, "rerun:")
    (mine.root / "junit.xml").unlink()
    resumed = mine.bonsai(*printed(shown, "missing or inconclusive:"), "--json")
    assert (resumed.folder.name, resumed.report["baseline"]["passed"]) == ("artifact", False)
    assert ((mine.root / "junit.xml").exists(), runner.root.exists()) == (True, False)


@pytest.mark.full
def test_a_moved_projects_runs_go_on_with_its_own_settings_and_recordings(tmp_path):
    old = Project(tmp_path / "old")
    old.write("bonsai.toml", "[models.mine]\ninput_mtok = 1\noutput_mtok = 1\n")
    live = [*live_flags("openai-chat", "mine"), "--record", "tapes", "--max-cost", "1"]
    with ModelServer(Answer(status=401), Answer("Done")) as server:
        runs = [
            old.run(task(), flags=[*flags, "--sandbox", "none"], env=server.env).folder.name
            for flags in (live, ["--mode", "replay", "--replay-dir", "tapes"])
        ]
        new = Project(old.root.rename(tmp_path / "new"))
        elsewhere = Project(tmp_path / "elsewhere").bonsai(
            "eval", "--resume", new.root / "target/eval" / runs[0]
        )
        assert "resume it from where that is now" in elsewhere.stderr
        assert new.bonsai("eval", "--resume", runs[1], "--json").outcomes == {"t": "inconclusive"}
        for _ in range(2):
            resumed = new.bonsai("eval", "--resume", runs[0], "--json", env=server.env)
            assert (resumed.outcomes, resumed.report["cost_micros"]) == ({"t": "passed"}, 110)
    assert not old.root.exists()
    assert "Done" in next(new.root.glob("tapes/s/*.toml")).read_text()


def test_a_shipped_suite_is_rerun_by_its_name(project):
    ran = project.bonsai("eval", "--task", "t01_readme_agentic", "--json")
    shutil.move(ran.folder, project.root / "artifact")
    shown = project.bonsai("eval", "show", "artifact", "t01_readme_agentic")
    assert printed(shown, "rerun:") == ["eval", "--suite", "m2_10", "--task", "t01_readme_agentic"]
