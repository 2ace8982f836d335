"""Harbor tasks that cannot be read, or that need what we do not have."""

from pathlib import Path

import pytest

from bonsai_eval.suite.harbor.dockerfile import read_dockerfile
from tests.support.harbor_tasks import OFFLINE, harbor_task
from tests.support.programs import require
from tests.support.project import Project


def dockerfile(text):
    return {"files": {"environment/Dockerfile": text, "environment/x": ""}}


NEEDS = {
    "built": (dockerfile("FROM debian\nRUN make\n"), "an image (its Dockerfile has `RUN make`)"),
    "based": (dockerfile("FROM localhost/tools\n"), "has `FROM localhost/tools`"),
    "copied": (dockerfile("FROM debian\nCOPY x /etc/\n"), "copies to /etc/x, outside /app"),
    "system": (dockerfile("FROM debian\nWORKDIR /usr/src/app\n"), "in the way of /usr/src/app"),
    "lacking": ({"test": "no-such-runner /tests"}, "its verifier runs `no-such-runner`"),
    "installing": ({"test": "apt-get update"}, "its verifier runs `apt-get`"),
    "entered": (dockerfile('FROM debian\nENTRYPOINT ["serve"]\n'), "ENTRYPOINT"),
    "published": ({"config": '[environment]\ndocker_image = "localhost/none:1"'}, "`docker_image`"),
    "composed": ({"files": {"environment/docker-compose.yaml": ""}}, "Docker Compose"),
    "stepped": ({"config": '[[steps]]\nname = "a"', "files": {"instruction.md": None}}, "several steps"),
    "keyed": ({"config": '[verifier.env]\nK = "${OPENAI_API_KEY}"'}, "your variable `OPENAI_API_KEY`"),
    "listed": ({"config": '[agent]\nnetwork_mode = "allowlist"'}, "allowed hosts"),
    "inheriting": (
        dockerfile("FROM debian AS a\nUSER app\nFROM debian\nUSER 0\nFROM A\n"),
        "other than root",
    ),
    "staged": (dockerfile("FROM debian AS a\nUSER app\nFROM debian\nCOPY --from=a /y .\n"), "`COPY --from"),
    "heredoc": (dockerfile("FROM debian\nCOPY <<-'A B' y\nUSER app\n\tA B\n"), "`COPY <<-'A B' y`"),
    "spread": (dockerfile("FROM debian\nWORKDIR /data\nWORKDIR /app\n"), "makes /data, outside /app"),
    "incomplete": (dockerfile("FROM debian\nRUN make\nCOPY --chown=0 x y ./\n"), "copies y in its"),
    "compiled": ({"files": {"environment/lib/__pycache__/m.cpython-312.pyc": ""}}, "/app/lib/__pycache__/m."),
    "versioned": ({"files": {"environment/repo/.git/HEAD": ""}}, "needs /app/repo/.git, which"),
    "compiled-check": ({"files": {"tests/answers.pyc": ""}}, "needs /tests/answers.pyc"),
    "misnamed": ({"files": {"environment/Containerfile": "FROM debian\n"}}, "not named Dockerfile"),
    "misplaced": ({"config": '[environment]\nworkdir = "/tests"'}, "works in /tests"),
}
# With the right image or programs, these could run.
RUNNABLE = {
    "built",
    "based",
    "copied",
    "system",
    "lacking",
    "published",
    "staged",
    "heredoc",
    "spread",
    "entered",
}
BROKEN = {
    "untested": ({"files": {"tests/test.sh": None}}, "tests/test.sh: is missing"),
    "unconfigured": ({"files": {"task.toml": None}}, "task.toml: cannot be read"),
    "blank": ({"instruction": "# canary\n\n"}, "instruction.md: is blank"),
    "baseless": (dockerfile("# Old line endings.\rFROM debian\rCOPY x /app/\r"), "has no FROM line"),
    "windows": ({"files": {"tests/test.sh": "#!/bin/sh\r\n"}}, "CRLF"),
    "mistyped": ({"config": '[agent]\ntimeout_sec = "long"'}, "task.toml:3: agent.timeout_sec"),
    "linked": ({"files": {"instruction.md": None}}, "leads out of the task"),
}


def written(folder, cases):
    project = Project(folder)
    for name, (parts, _) in cases.items():
        harbor_task(project, name, **parts)
    harbor_task(project, "plain", config=f'{OFFLINE}[metadata]\ntags = ["easy", 3]\nauthor = "x"')
    return project


@pytest.mark.full
def test_each_need_is_named_and_the_other_tasks_still_run(tmp_path):
    require("bwrap")
    project = written(tmp_path, NEEDS)
    refused = project.bonsai("eval", "--suite", "tasks", "--sandbox", "bwrap")
    assert refused.code == 1
    lines = {line.split("`")[1]: line for line in refused.stderr.splitlines() if "task `" in line}
    assert lines.keys() == NEEDS.keys()
    assert not [lines[name] for name, (_, words) in NEEDS.items() if words not in lines[name]]
    assert project.bonsai("eval", "--suite", "tasks", "--tag", "easy", "--json").outcomes == {
        "plain": "passed"
    }
    assert "need a sandbox" in project.bonsai("eval", "--suite", "tasks/plain", "--sandbox", "none").stderr


def test_validate_reports_the_tasks_that_no_machine_could_run(tmp_path):
    result = written(tmp_path, NEEDS).bonsai("eval", "validate", "--suite", "tasks", "--json")
    causes = {Path(problem["file"]).name: problem["cause"] for problem in result.report["problems"]}
    assert (result.code, causes.keys()) == (1, NEEDS.keys() - RUNNABLE)
    assert not [cause for name, cause in causes.items() if NEEDS[name][1] not in cause]


@pytest.mark.parametrize(
    ("text", "root"),
    [
        ("RUN cat <<A > a && cat << 'B' > b\nUSER x\nA\nENTRYPOINT y\nB\n", True),
        ("RUN <<EOF\n\tEOF\nUSER x\nEOF\n", True),
        ("USER x\nRUN <<EOF\nfrom os import path\nuser root\nEOF\n", False),
        ("RUN <<EOF\n# ends with \\\nEOF\nUSER x\n", False),
        ('RUN echo "a <<EOF b"\nUSER x\nRUN <<EOF\nEOF\n', False),
        ("RUN echo $((1 << 2))\nUSER x\n", False),
        ("RUN echo \\\n\n# A comment.\n  user x\n", True),
        ("USER x\nENTRYPOINT y\nFROM debian\n", True),
        ("USER x\nFROM --platform=linux/amd64 $FIRST\n", False),
        ("USER x \\", False),
    ],
)
def test_only_the_final_stages_own_instructions_count(project, text, root):
    file = project.write("Dockerfile", f"ARG FIRST=one\nFROM debian as one\n{text}")
    assert read_dockerfile(file).unsupported == ([] if root else ["a user other than root"])


@pytest.fixture(scope="module")
def mistakes(tmp_path_factory):
    project = written(tmp_path_factory.mktemp("broken"), BROKEN)
    (project.root / "tasks/linked/instruction.md").symlink_to(project.root / "fixture/notes.txt")
    return project.bonsai("eval", "validate", "--suite", "tasks").stderr.splitlines()


@pytest.mark.parametrize("name", BROKEN)
def test_every_mistake_is_reported_at_once(mistakes, name):
    (line,) = (line for line in mistakes if f"/tasks/{name}/" in line)
    assert BROKEN[name][1] in line
