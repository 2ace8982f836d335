"""Evaluation packages: consent, mistakes, and the frozen environment."""

import json
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.suite.find import find_suites, is_collection
from bonsai_eval.suite.load import load_suite
from bonsai_eval.workspace.user_code import Consent
from tests.support.project import call, script, task

TRUST, UNLOCKED = "--trust-evaluation-code", "--allow-unlocked-evaluation"
HEAD = "from bonsai_eval.authoring import *\n"
PLAN = """PLAN = Plan(id="s", seed=5, tasks=[
    Task(id="t", fixture="fixture", prompt="Do the work.", mock=script(call("read", path="notes.txt")),
         graders=[Grader("assertion", contains=("Done",))], setup=None),
])
"""


def load(project, source):
    return load_suite(project.write("evaluations.py", source), Consent(code=True))


def test_a_plan_is_the_suite_that_its_toml_is(project):
    toml = load_suite(project.suite(task(mock=script(call("read", path="notes.txt")))))
    windows = b"\xef\xbb\xbf" + (HEAD + PLAN).replace("\n", "\r\n").encode()
    assert load(project, windows).tasks == toml.tasks
    assert load(project, HEAD + PLAN.replace("the work", "more")).tasks[0].prompt == "Do more."


@pytest.mark.parametrize(
    ("old", "new", "messages"),
    [
        (
            "contains=",
            "contain=",
            ["evaluations.py:4: tasks[0].graders[0].contain: unknown key; did you mean"],
        ),
        (
            'prompt="Do the work."',
            'promt="x", network="alow"',
            ["py:3: tasks[0].promt", "did you mean `allow`?"],
        ),
        ('"fixture", p', '"fixtures", p', ["evaluations.py:3: tasks[0].fixture: `fixtures` does not exist"]),
        ('("Done",)', '{"Done"}', ["is a set"]),
        ('"assertion", contains=("Done",)', '"python", entry=lambda trial: True', ["top level of a module"]),
        ("PLAN =", "PLANS =", ["has no `PLAN`; did you mean `PLANS`?"]),
        ("PLAN =", "PLAN = 7; _ =", ["PLAN: is a int"]),
        ("seed=5", "seed=1 / 0", ["evaluations.py:2: ZeroDivisionError"]),
        ("seed=5", "seed=(", ["SyntaxError", "evaluations.py"]),
        ("\n])\n", "\n])\nPLAN['tasks'].append(PLAN)", ["nested deeper"]),
    ],
)
def test_mistakes_have_their_place(project, old, new, messages):
    with pytest.raises(BonsaiError) as refusal:
        load(project, HEAD + PLAN.replace(old, new))
    assert all(message in str(refusal.value) for message in messages), refusal.value


def test_a_package_is_one_suite_and_its_parent_a_folder_of_suites(project):
    plan = project.write("all/one/evaluations.py", HEAD + PLAN)
    project.write("all/fixture/evaluations.py", "print('a namesake')")
    for name, collection in ((plan, False), (plan.parent, False), (plan.parent.parent, True)):
        assert find_suites(str(name)) == [plan]
        assert is_collection(str(name), [plan]) == collection


@pytest.mark.full
def test_no_command_imports_code_that_was_not_trusted(project):
    source = f"print('imported'); open('mark', 'w')\n{HEAD}{PLAN}"
    project.write("evaluations.py", source)
    mark = project.root / "mark"
    provenance = project.bonsai("eval", "--suite", ".", "--json", TRUST).report["provenance"]
    assert (list(provenance["evaluation_code"]), provenance["evaluation_lock"]) == (["evaluations.py"], None)
    assert project.bonsai("eval", "--resume", "latest").code == 0
    mark.unlink()
    for command in (
        "--suite .",
        "validate --suite .",
        "prove --suite .",
        "regrade latest",
        "checkout latest t out",
    ):
        result = project.bonsai("eval", *command.split())
        assert (result.code, TRUST in result.stderr) == (1, True), command
    project.write("evaluations.py", f"{source}# edited\n")
    assert "`evaluations.py` changed" in project.bonsai("eval", "--resume", "latest").stderr
    assert not mark.exists()
    assert not list(project.root.rglob("__pycache__"))


class Locked:
    """A package whose only library is a wheel in its own folder, so that uv needs no index."""

    def __init__(self, project):
        self.project = project
        self.env = {"BONSAI_HOME": str(project.root / "home"), "UV_CACHE_DIR": str(project.root / "uv")}

    def depend(self, name, version, source=""):
        wheel = self.project.write(f"wheels/{name}-{version}-py3-none-any.whl", b"")
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}/__init__.py": f"{source}\nVERSION = {version!r}",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in {**files, f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}.items():
                archive.writestr(path, text)
        self.project.write(
            "pyproject.toml",
            f'[project]\nname = "evals"\nversion = "1"\nrequires-python = ">=3.11"\n'
            f'dependencies = ["{name}=={version}"]\n[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n',
        )
        self.project.write("evaluations.py", f"import {name}\n{HEAD}{PLAN}PLAN['id'] = {name}.VERSION\n")

    def lock(self):
        uv = [Path(sys.executable).with_name("uv"), "lock", "--quiet", "--python", sys.executable]
        subprocess.run(uv, cwd=self.project.root, env=self.env, check=True)

    def bonsai(self, *arguments):
        return self.project.bonsai("eval", *arguments, "--suite", ".", "--json", TRUST, env=self.env)


@pytest.mark.full
def test_a_package_runs_with_its_locked_libraries(project):
    package = Locked(project)
    package.depend("tinylib", "1.0")
    assert "uv.lock is missing" in package.bonsai().stderr
    package.lock()
    report = package.bonsai().report
    assert (report["suite"]["id"], report["provenance"]["evaluation_lock"]) == ("1.0", "frozen")
    assert list(report["provenance"]["evaluation_code"]) == ["evaluations.py", "pyproject.toml", "uv.lock"]

    lock = (project.root / "uv.lock").read_bytes()
    package.depend("tinylib", "2.0")
    stale = package.bonsai()
    assert (stale.code, "uv.lock is stale" in stale.stderr, UNLOCKED in stale.stderr) == (1, True, True)
    report = package.bonsai(UNLOCKED).report
    assert (report["suite"]["id"], report["provenance"]["evaluation_lock"]) == ("2.0", "stale")
    assert report["provenance"]["allow_unlocked_evaluation"]
    assert (project.root / "uv.lock").read_bytes() == lock
    assert not (project.root / ".venv").exists()


@pytest.mark.full
def test_the_lock_wins_over_a_library_that_the_runner_has_imported(project):
    package = Locked(project)
    package.depend("platformdirs", "99.0", "user_cache_path = None")
    package.lock()
    assert metadata.version("platformdirs") != "99.0"
    assert json.loads(package.bonsai("validate").stdout)["suites"][0]["id"] == "99.0"
    package.depend("pydantic", "1.0")
    package.lock()
    assert "asks for pydantic 1.0, but bonsai-eval needs" in package.bonsai().stderr
