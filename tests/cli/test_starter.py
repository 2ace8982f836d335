"""Plain `bonsai eval init`."""

import json
import shlex
import subprocess
import tomllib

import pytest
import yaml

from bonsai_eval.scaffolds.projects import BASELINE, SUITE, WORKFLOW, starter_files
from bonsai_eval.suite.schema import schema_text
from tests.support.programs import require

STEPS = {
    step.get("name"): step for step in yaml.safe_load(starter_files("")[WORKFLOW])["jobs"]["evals"]["steps"]
}


def test_the_suite_passes_its_baseline_which_is_what_a_run_records(project):
    made = project.bonsai("eval", "init", "new folder", "--json").report
    folder = project.root / "new folder"
    assert sorted(made["files"]) == sorted(f"new folder/{name}" for name in starter_files(""))
    pointer = (folder / SUITE).read_text().splitlines()[0].removeprefix("#:schema ")
    assert json.loads((folder / "evals" / pointer).read_text()) == json.loads(schema_text())

    run = project.bonsai(*shlex.split(made["command"])[1:], "--json")
    assert (run.code, set(run.outcomes.values()), run.report["baseline"]["passed"]) == (0, {"passed"}, True)
    files = (folder / BASELINE).with_name("fresh.toml"), folder / BASELINE
    assert project.bonsai("eval", "baseline", "latest", "--write", files[0]).code == 0
    (fresh,), (written,) = (tomllib.loads(path.read_text())["profiles"] for path in files)
    assert fresh | {"duration_ms": 0} == written | {"duration_ms": 0}


def test_nothing_is_overwritten_and_settings_are_not_shadowed(project):
    settings = project.write("bonsai.toml", "# mine\n")
    workflow = project.write(WORKFLOW, "# mine\n")
    refused = project.bonsai("eval", "init")
    assert (refused.code, f"`{WORKFLOW}` would be overwritten" in refused.stderr) == (1, True)
    assert (workflow.read_text(), (project.root / "evals").exists()) == ("# mine\n", False)
    assert project.bonsai("eval", "init", "inner").code == 0
    assert (settings.read_text(), (project.root / "inner/bonsai.toml").exists()) == ("# mine\n", False)


def test_a_workflow_that_github_will_not_read_is_warned_of(project):
    subprocess.run(["git", "init", "--quiet", project.root], check=True)
    below = project.bonsai("eval", "init", "services/shop")
    assert below.code == 0 and f"move it to {project.root / WORKFLOW}" in below.stderr
    assert "`working-directory: services/shop`" in below.stderr
    assert project.bonsai("eval", "init").stderr == ""


def test_a_run_without_a_suite_says_that_it_is_not_the_projects(project):
    project.write(SUITE, "")
    for words in (["--task", "absent"], ["prove", "--task", "absent"], ["validate"]):
        assert f"for yours, add --suite {SUITE}" in project.bonsai("eval", *words).stderr


@pytest.mark.parametrize(("source", "code"), [("", 1), ("bonsai-eval", 1), ("./vendor/a b", 0)])
def test_the_workflow_never_installs_by_name(source, code):
    script = f'python() {{ echo "${{@: -1}}"; }}\n{STEPS["Install bonsai-eval"]["run"]}'
    done = subprocess.run(
        [require("bash"), "-ec", script], env={"SOURCE": source}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout == f"{source}\n") == (code, code == 0)


@pytest.mark.full
def test_the_workflow_is_well_formed_and_its_steps_work(project):
    require("bwrap")
    project.bonsai("eval", "init")
    linted = subprocess.run(
        [require("actionlint"), WORKFLOW], cwd=project.root, capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr

    def step(name):
        env = {"GITHUB_STEP_SUMMARY": str(project.root / "summary.md")}
        return project.bonsai(*shlex.split(STEPS[name]["run"])[1:], env=env)

    for name in ("Check the graders", "Run the gate"):
        assert (done := step(name)).code == 0, done.stdout + done.stderr
    suite = project.root / SUITE
    suite.write_text(suite.read_text().replace("price - price", "price * price"))
    assert (step("Run the gate").code, step("Write the page").code) == (1, 0)
    assert "fix_discount" in (project.root / "summary.md").read_text().replace("\\", "")
    uploaded = STEPS["Upload the results"]["with"]["path"].split()
    assert [pattern for pattern in uploaded if not list(project.root.glob(pattern))] == []
