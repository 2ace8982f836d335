"""A run of the first release, whose digests cover files that are now kept from the agent.

Its store was made by that release, in the project that `write_project` writes, with `FLAGS`.
"""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from tests.support.model_server import Answer
from tests.support.project import call, script, task
from tests.support.recording import REPLAY, by_prompt, record, tape

STORE = Path(__file__).parents[1] / "released/private-files/bonsai.db.gz"
RUN = "target/eval/1798750405893-mock-5"
FLAGS = ["--sandbox", "none", "--trust-evaluation-code"]
TRUST = "--trust-evaluation-code"


def write_project(project):
    project.write("fixture/.gitignore", ".env\n")
    project.write("fixture/.env", "MODE=made-up\n")
    project.write("fixture/hidden/check.sh", "grep -q MODE .env\n")
    project.write(
        "checks.py", "def right(trial):\n    import helper\n    return helper.WORD in trial.reply\n"
    )
    project.write("helper.py", "WORD = 'Done'\n")
    project.write("main.sh", "ls -A; echo Done\n")
    project.write("skill/SKILL.md", "Be tidy.\n")
    project.write("skill/evals/evals.json", "{}\n")
    project.write("other/start/a.txt", "a\n")
    project.write("other/want.txt", "b\n")
    other = {"type": "file-state", "path": "a.txt", "exact_file": "want.txt"}
    project.suite(task(fixture="start", graders=[other]), file="other/suite.toml")
    needs_env = {"type": "test-pass", "command": "sh check.sh", "hidden": "fixture/hidden"}
    waits = {"type": "test-pass", "command": "late-tool"}
    project.suite(
        task("finished", mock=script(call("write", path="new.txt", content="new")), graders=[needs_env]),
        task("unfinished", agent="mine", graders=[{"type": "python", "entry": "checks:right"}, waits]),
        agents={"mine": {"root": ".", "command": ["sh", "{root}/main.sh"], "files": {"skill": "skill"}}},
    )


@pytest.fixture
def released(project, tmp_path, monkeypatch):
    write_project(project)
    project.write(f"{RUN}/storage/bonsai.db", gzip.decompress(STORE.read_bytes()))
    project.write("../bin/late-tool", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return project


def test_it_resumes_and_the_new_trial_gets_no_dotenv(released):
    result = released.bonsai("eval", "--resume", RUN, "--suite", "suite.toml", "--json")
    assert result.outcomes == {"finished": "passed", "unfinished": "failed"}
    (reason,) = result.trials["unfinished"]["reasons"]  # Its graders pass, but its agent asks no model.
    assert reason.startswith("the prompt never reached the model")
    listed = result.trials["unfinished"]["output"].split()
    assert ("notes.txt" in listed, ".env" in listed) == (True, False)


@pytest.mark.full
def test_it_regrades_and_checks_out_as_its_trials_were(released):
    regraded = released.bonsai("eval", "regrade", RUN, "--suite", "suite.toml", "--json", TRUST)
    assert regraded.outcomes["finished"] == "passed"
    checkout = released.bonsai("eval", "checkout", RUN, "finished", "../out", "--suite", "suite.toml", TRUST)
    assert checkout.code == 0, checkout.stderr
    assert {"new.txt", ".env"} <= set(os.listdir(released.root.parent / "out"))


@pytest.mark.full
def test_a_recording_replays_from_the_files_that_its_release_gave_the_agent(project):
    """tests/released/listing holds what the first release recorded of the task `then`."""
    project.write("fixture/.gitignore", ".env\n")
    project.write("fixture/.env", "MODE=made-up\n")
    shutil.copytree(STORE.parents[1] / "listing", project.root / "tapes")
    then, now = (task(name, prompt=f"[[{name}]]") for name in ("then", "now"))
    server = by_prompt({"now": [Answer(calls=[call("bash", command="ls -A")]), Answer("Done")]})
    record(project, server, now, flags=["--sandbox", "none"])
    assert [".env" in tape(project, name).read_text() for name in ("then", "now")] == [True, False]
    assert project.run(then, now, flags=[*REPLAY, "--sandbox", "none"]).outcomes == {
        "then": "passed",
        "now": "passed",
    }


@pytest.mark.parametrize(
    ("path", "cause"),
    [("fixture/notes.txt", "`fixture` changed"), ("main.sh", "`mine` changed"), ("skill/SKILL.md", "`mine`")],
)
@pytest.mark.full
def test_a_real_change_is_still_refused(released, path, cause):
    released.write(path, "changed\n")
    result = released.bonsai("eval", "--resume", RUN, "--suite", "suite.toml")
    assert (result.code, cause in result.stderr) == (1, True), result.stderr
