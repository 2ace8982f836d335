"""An agent's libraries are compiled once, since a sandbox cannot keep their bytecode."""

import sysconfig
import venv

import pytest

from tests.support.outside import new_project
from tests.support.project import task

MAIN = "import os, used\nprint(os.path.exists(used.__cached__), os.path.exists(used.needed.__cached__))\n"


@pytest.mark.full
def test_only_the_libraries_that_it_imports_are_compiled_and_none_is_run(tmp_path):
    project, env = new_project(tmp_path / "project"), tmp_path / "env"
    venv.create(env, symlinks=True)
    libraries = env / sysconfig.get_path("purelib", "venv", {"base": "."})
    (libraries / "used").mkdir()
    (libraries / "used/__init__.py").write_text("import needed\n")
    (libraries / "used/never.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    (libraries / "needed.py").write_text("")
    (libraries / "unused.py").write_text("")
    project.write("agent/main.py", MAIN)
    agents = {"mine": {"root": "agent", "command": [str(env / "bin/python"), "{root}/main.py"]}}
    tasks = [task(f"t{number}", agent="mine") for number in range(10)]

    assert project.run(tasks[0], agents=agents).trial["output"] == "False False"
    first, again = (project.run(*tasks, agents=agents) for _ in range(2))
    assert {trial["output"] for trial in first.trials.values()} == {"True True"}
    assert ("Compiling 3 files" in first.stderr, "Compiling" in again.stderr) == (True, False)
    assert not [*libraries.rglob("unused*.pyc"), *tmp_path.glob("ran")]
