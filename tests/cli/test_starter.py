"""Plain `bonsai eval init`."""

import json
import os
import shlex
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from bonsai_eval.cli.schema import schema_text
from bonsai_eval.scaffolds.projects import BASELINE, SUITE, WORKFLOW, starter_files
from tests.support.history import History
from tests.support.programs import require

JOBS = yaml.safe_load(starter_files("")[WORKFLOW])["jobs"]
STEPS = {step.get("name"): step for job in JOBS.values() for step in job["steps"]}


def test_the_suite_passes_its_baseline_which_is_what_a_run_records(project):
    made = project.bonsai("eval", "init", "new folder", "--json").report
    folder = project.root / "new folder"
    assert sorted(made["files"]) == sorted(f"new folder/{name}" for name in starter_files(""))
    pointer = (folder / SUITE).read_text().splitlines()[0].removeprefix("#:schema ")
    assert json.loads((folder / "evals" / pointer).read_text()) == json.loads(schema_text("suite"))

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


def test_a_baseline_without_a_suite_is_kept(project):
    baseline = project.write(BASELINE, "# mine\n")
    made = project.bonsai("eval", "init")
    assert (made.code, baseline.read_text(), (project.root / SUITE).exists()) == (0, "# mine\n", True)
    assert f"bonsai eval baseline latest --write {BASELINE}" in made.stdout


def test_a_package_gets_a_workflow_that_may_import_it(project):
    project.write("evals/evaluations.py", "PLAN = {}\n")
    assert project.bonsai("eval", "init", "--json").report["files"] == ["bonsai.toml", WORKFLOW]
    assert (project.root / WORKFLOW).read_text().count("--suite evals --trust-evaluation-code ") == 2


@pytest.mark.full
def test_mined_tasks_get_a_workflow_that_gates_them(project):
    require("bwrap")
    history, test = History(project.root), "import unittest, calc\nclass T(unittest.TestCase):\n"
    history.commit({"calc.py": "ONE = 2\n"})
    history.commit({"calc.py": "ONE = 1\n", "test_calc.py": f"{test}  def test(_): assert calc.ONE == 1\n"})
    project.bonsai("eval", "mine", ".", "--write", "evals/history.toml", "--test", "python3 -m unittest")
    mined = {path: path.read_bytes() for path in (project.root / "evals").iterdir()}
    made = project.bonsai("eval", "init")
    assert {path: path.read_bytes() for path in (project.root / "evals").iterdir()} == mined
    steps = yaml.safe_load((project.root / WORKFLOW).read_text())["jobs"]["evals"]["steps"]
    assert steps[0]["with"]["fetch-depth"] == 0 and (project.root / "bonsai.toml").exists()
    lines = [*made.stdout.splitlines(), *(step.get("run", "") for step in steps)]
    commands = [shlex.split(line)[1:] for line in lines if line.lstrip().startswith("bonsai ")]
    assert [project.bonsai(*words).code for words in commands] == [0] * 5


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


class Comments(BaseHTTPRequestHandler):
    """GitHub's API for the comments on pull request 7, one to a page."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        assert path == "/repos/o/r/issues/7/comments"
        page, comments = int(query[5:]) if query.startswith("page=") else 0, self.server.comments
        link = f'<{self.server.url}{path}?page={page + 1}>; rel="next"' if page + 1 < len(comments) else ""
        self.answer(comments[page : page + 1], link)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        comments = self.server.comments
        if self.command not in self.server.refused and len(body) <= 65_536:
            if (self.command, self.path) == ("POST", "/repos/o/r/issues/7/comments"):
                comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}, "body": body})
            else:
                comments[int(self.path.removeprefix("/repos/o/r/issues/comments/"))]["body"] = body
        self.answer({})

    do_PATCH = do_POST

    def answer(self, value, link=""):
        refused = self.command in self.server.refused
        self.send_response(403 if refused else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(json.dumps({"message": "Resource not accessible"} if refused else value).encode())


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), Comments) as server:
        server.url, server.refused = f"http://127.0.0.1:{server.server_port}", ()
        server.comments = [
            {"id": 0, "user": {"login": "someone"}, "body": "<!-- bonsai-eval --> quoted"},
            {"id": 1, "user": {"login": "github-actions[bot]"}, "body": "Another workflow's."},
        ]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.full
def test_the_workflow_keeps_one_comment_up_to_date(project, github):
    require("gh")
    step, theirs = STEPS["Comment on the pull request"], json.dumps(github.comments)
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(project.root),
        "GH_TOKEN": "made-up",
        "GH_TELEMETRY": "false",
    }
    env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GITHUB_API_URL": github.url, "GITHUB_SERVER_URL": github.url}
    env |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "9", "NUMBER": "7", "MARK": step["env"]["MARK"]}

    def comment(commit):
        command = [require("bash"), "-eo", "pipefail", "-c", step["run"]]
        variables = env | {"COMMIT": commit, "RESULT": "failure"}
        done = subprocess.run(command, cwd=project.root, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert json.dumps(github.comments[:2]) == theirs
        (ours,) = github.comments[2:]
        return ours["body"], done.stdout

    assert "/o/r/actions/runs/9) of first: failure" in comment("first")[0]
    text = "# `s`: failed\n\n`$(touch made)` \"; touch made; ' ${{ github.token }} {owner} \u00e9\n"
    project.write("results/eval/1/summary.md", text)
    project.write("results/eval/2/summary.md", "long\n" * 20_000)
    body, said = comment("second")
    assert text in body and "of second" in body and body.endswith("More is on the run's page.\n")
    assert (said, (project.root / "made").exists()) == ("", False)
    for github.refused in ["POST", "PATCH"], ["GET"]:
        unchanged, said = comment("third")
        assert unchanged == body and said.startswith("::warning::")


def test_only_a_job_without_the_projects_code_may_write():
    assert {name: job.get("permissions") for name, job in JOBS.items()} == {
        "evals": None,
        "comment": {"pull-requests": "write"},
    }
    assert "checkout" not in str(JOBS["comment"])
    assert not [name for name, step in STEPS.items() if "${{" in step.get("run", "")]
