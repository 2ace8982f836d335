"""Answers and keys stay out of the worktree, the agent's root and its `files`. Each holds the word SECRET."""

import os
import py_compile
import shutil
import subprocess
import sys

import pytest

from bonsai_eval.models.replay.recording import HEADING
from tests.support.model_server import Answer, ModelServer
from tests.support.programs import require
from tests.support.project import Project, call, script, task
from tests.support.recording import record

TRUST = "--trust-evaluation-code"
CHECKS = """\
import importlib

def right(trial):  # SECRET
    from lib import late
    return importlib.import_module("tables." + "one").VALUE == late.VALUE
"""
WORLD = """\
from bonsai_eval.authoring import World
from pydantic import BaseModel

class State(BaseModel):
    word: str = "SECRET"

desk = World(State, seed=lambda random: State())

@desk.query
def peek(state: State) -> str:
    "Look."
    import desk_rules
    return state.word
"""
PRIVATE = {
    "checks.py": CHECKS,
    "checks.py~": "SECRET",
    "bonsai.toml": '[agents.other]\ncommand = ["true"]\nenv = { A_TOKEN = "SECRET" }\n',
    "lib/__init__.py": "",
    "lib/late.py": "from .deeper import VALUE  # SECRET\n",
    "lib/deeper.py": "VALUE = 'SECRET'\n",
    "tables/one.py": "VALUE = 'SECRET'\n",
    "desk.py": WORLD,
    "desk_rules.py": "# SECRET\n",
    "seeding.py": "def fill(db):\n    db.execute('CREATE TABLE t(a)')  # SECRET\n",
    "judging.py": "class Judge: ...  # SECRET\n",
    "hidden/check.sh": "true # SECRET\n",
    "more/want.txt": "SECRET",
    "more/other_checks.py": "import other_helper  # SECRET\n",
    "more/other_helper.py": "# SECRET\n",
    "more/tape.toml": f"{HEADING}# SECRET\n",
    "more/gate.toml": 'schema_version = 1\n[[profiles]]\nsuite = "SECRET"\nscore_percent = 1\n',
    "skills/pdf/SKILL.md": "",
    "skills/pdf/evals/evals.json": "SECRET",
    "generated/evaluations.py": "from bonsai_eval.authoring import Plan\nPLAN = 'SECRET'\n",
}
ONLY_IN_ROOT = {
    "more/start/solved.txt": "SECRET",
    "generated/data.txt": "SECRET",
    "bench/a/task.toml": "",
    "bench/a/instruction.md": "Do it.",
    "bench/a/solution/solve.sh": "# SECRET\n",
    ".hg/store/data": "SECRET",
    ".mypy_cache/checks.json": "SECRET",
    "__pycache__/deleted.cpython-312.pyc": "SECRET",
}
OWN = ["main.py", "lib/shared.py", "config.json", "more/settings.toml", "node_modules/a/index.js"]
SEARCH = "grep -rlE --exclude-dir=.git 'SECRET|OWN' . | cut -c3- | sort"


def looking(id, line=SEARCH, **keys):
    """Its findings come back as the content of a file."""
    return task(
        id, autonomy="yolo", mock=script(call("bash", command=f"({line}) > /tmp/s; mv /tmp/s seen")), **keys
    )


def seen(result, id):
    return (result.folder / "worktrees" / id / "seen").read_text().split()


def git(folder, *arguments):
    subprocess.run([require("git"), *arguments], cwd=folder, check=True, capture_output=True)


def suite_with_answers(project, *tasks, **keys):
    for name, text in PRIVATE.items():
        project.write(name, text)
    for name in OWN:
        project.write(name, "# OWN\n")
    for name in ("checks.py", "lib/deeper.py"):
        py_compile.compile(project.root / name)
    py_compile.compile(project.root / "checks.py", project.root / "checks.pyc")
    other = [
        {"type": "file-state", "path": "a", "exact_file": "want.txt", "misspelt": True},
        {"type": "python", "entry": "other_checks:right"},
    ]
    project.suite(task(fixture="start", prompt="SECRET", graders=other), file="more/suite.toml")
    earlier = project.run(
        task(prompt="SECRET", mock={"final_response": "SECRET"}), flags=["--junit", "j.xml"]
    )
    shutil.copytree(earlier.folder, project.root / "fixture/kept/renamed")
    project.write("copy.json", earlier.stdout)
    graders = [
        {"type": "python", "entry": "checks:right"},
        {"type": "judge", "rubric": "SECRET", "entry": "judging:Judge"},
        {"type": "test-pass", "command": "sh check.sh", "hidden": "hidden"},
    ]
    databases = [{"path": "a.db", "factory": "seeding:fill"}]
    unselected = task("unselected", world={"entry": "desk:desk"}, databases=databases, graders=graders)
    project.suite(unselected, *({**each, "tags": ["look"]} for each in tasks), **keys)
    return project.bonsai("eval", "--suite", "suite.toml", "--json", "--tag", "look", "--keep", "all", TRUST)


def test_a_fixture_that_holds_the_suite_has_only_the_project(project):
    require("bwrap")
    result = suite_with_answers(project, looking("whole", fixture="."), looking("part"))
    assert (seen(result, "whole"), seen(result, "part")) == (sorted(OWN), [])


def test_the_agents_root_and_files_have_only_its_own(project):
    require("bwrap")
    for name, text in ONLY_IN_ROOT.items():
        project.write(name, text)
    git(project.root, "init", "--bare", "backup.git")
    project.write("backup.git/objects/pack/loose", "SECRET")
    project.write("skills/tidy/SKILL.md", "OWN")
    project.write("skills/tidy/evals/evals.json", "SECRET")
    project.write("../elsewhere/SKILL.md", "OWN")
    project.write("../elsewhere/evals/evals.json", "SECRET")
    (project.root / "skills/shared").symlink_to(project.root.parent / "elsewhere")
    (project.root / "skills/tidy/linked.sh").symlink_to("../../hidden/check.sh")

    def searching(folder, **keys):
        return {"command": ["sh", "-c", f'cd "{folder}"; {SEARCH}'], **keys}

    agents = {
        "plain": searching("{root}", root="."),
        "own-path": searching(project.root, root="."),
        "set-up": searching("{root}", root=".", setup="true"),
        "files": searching("{home}/all", files={"all": "."}),
        "skills": searching("{home}", files={"skills": "skills"}),
    }
    result = suite_with_answers(project, *(task(name, agent=name) for name in agents), agents=agents)
    found = {name: trial["output"].split() for name, trial in result.trials.items()}
    own = sorted([*OWN, "skills/tidy/SKILL.md"])
    assert found == {
        **dict.fromkeys(("plain", "own-path"), own),
        "files": sorted([*own, "skills/shared/SKILL.md"]),
        "set-up": [name for name in own if "node_modules" not in name],
        "skills": ["skills/shared/SKILL.md", "skills/tidy/SKILL.md"],
    }


def test_checks_may_use_the_fixtures_code_and_another_suite_may_start_from_the_agents(project):
    require("bwrap")
    project.write("checks.py", "from fixture.shop import RATE\n\ndef right(trial):\n    return RATE == 2\n")
    project.write("fixture/shop.py", "RATE = 2\n")
    project.write("main.py", "import agent.loop, library\n")
    project.write("agent/loop.py", "print(open('shop.py').read())\n")
    project.write("src/library.py", "")
    project.suite(task("a", fixture="agent"), task("b", fixture="src"), file="about_the_agent.toml")
    command = [sys.executable, "{root}/main.py"]
    agents = {"mine": {"root": ".", "command": command, "env": {"PYTHONPATH": "{root}/src"}}}
    checked = task(
        agent="mine", graders=[{"type": "python", "entry": "checks:right"}], mock={"expects_prompt": False}
    )
    trial = project.run(checked, agents=agents, flags=[TRUST]).trial
    assert (trial["outcome"], trial["output"]) == ("passed", "RATE = 2")


DOTENVS = {
    # Ignored by the repository, by the fixture, or by the developer alone.
    "a/.env": False,
    "a/deep/er/.env.local": False,
    "a/prod.env": False,
    "a/.envrc": False,
    "a/.env.example": True,
    "a/.env.test": True,  # Tracked.
    "a/.env.shared": True,  # Not ignored.
    "a/venv/.env/lib.py": True,
    "a/.environment": True,
}


def with_dotenvs(project):
    for name in DOTENVS:
        project.write(name, "KEY=1\n")
    project.write(".gitignore", "\ufeff.env*\r\n!.env.shared\r\n!.envrc\r\n")
    project.write("a/.gitignore", "prod.env\n.envrc\n")
    (project.root / "a/deep/.env").symlink_to(project.write("keys", "KEY=1\n"))
    git(project.root, "init")
    git(project.root, "add", "-f", "a/.env.test")
    return looking("t", "find . -name .git -prune -o ! -type d -print | cut -c3-", fixture="a")


KEPT = {".gitignore", *(name[2:] for name, stays in DOTENVS.items() if stays)}


@pytest.mark.full
def test_ignored_dotenv_files_stay_out_and_may_change_between_invocations(project):
    require("bwrap")
    result = project.run(with_dotenvs(project), flags=["--keep", "all"])
    assert set(seen(result, "t")) == KEPT
    project.write("a/.env", "KEY=2\n")
    assert project.bonsai("eval", "--resume", "latest").code == 0
    assert project.bonsai("eval", "checkout", "latest", "t", "../out").code == 0
    assert ".env" not in os.listdir(project.root.parent / "out")


def test_without_a_repository_the_ignore_files_decide(project):
    require("bwrap")
    look = with_dotenvs(project)
    shutil.rmtree(project.root / ".git")
    assert set(seen(project.run(look, flags=["--keep", "all"]), "t")) == KEPT - {".env.test"}


def test_a_task_that_counts_on_an_ignored_dotenv_is_told_how_to_keep_it(project):
    with_dotenvs(project)
    unchanged = [{"type": "file-state", "path": "deep/er/.env.local", "contains": ["KEY=1"]}]
    for keys in ({"mock": {"read": [".env.test", ".env"]}}, {"graders": unchanged}):
        result = project.run(task(fixture="a", **keys))
        assert (result.code, result.stderr.count("`git add -f`")) == (1, 1)
    made = task(
        "made", fixture="a", setup="mkdir -p deep/er; cp .env.example deep/er/.env.local", graders=unchanged
    )
    absent = task("absent", fixture="a", graders=[{"type": "file-state", "path": ".env", "exists": False}])
    assert project.run(made, absent).outcomes == {"made": "passed", "absent": "passed"}


@pytest.mark.full
def test_a_run_that_recorded_into_its_fixture_is_regraded_and_checked_out(project):
    server = ModelServer(Answer("Done"))
    assert record(project, server, task(fixture="."), flags=["--sandbox", "none"]).code == 0
    assert project.bonsai("eval", "checkout", "latest", "t", "../out").code == 0
    assert project.bonsai("eval", "regrade", "latest", "--json").outcomes == {"t": "passed"}


def test_an_earlier_run_in_the_fixture_may_hold_any_link(tmp_path):
    project = Project(tmp_path / "p")
    links = task(fixture=".", autonomy="yolo", mock=script(call("bash", command="ln -s /bin/sh sh")))
    for out in ("runs/a", "runs/b"):
        assert project.run(links, flags=["--keep", "all", "--out", out]).outcomes == {"t": "passed"}
