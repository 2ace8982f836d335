"""The product as users get it."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import require
from tests.support.project import REPOSITORY


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_default_suite_passes_in_an_empty_folder(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", REPOSITORY)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        require("git")
        package = f"git+{REPOSITORY.as_uri()}"
    uv = (sys.executable, "-m", "uv")
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", tmp_path / "env/bin/python", package)
    (tmp_path / "empty").mkdir()
    report = json.loads(
        run(tmp_path / "env/bin/bonsai", "eval", "--mode", "mock", "--json", cwd=tmp_path / "empty")
    )
    assert (report["score"]["passed"], report["score"]["total"]) == (20, 20)
    assert report["suite"]["path"].startswith(str(tmp_path / "env"))

    # The migrations are installed too: resuming a released run upgrades its store.
    old = shutil.copytree(REPOSITORY / "tests/released/gate", tmp_path / "old")
    (folder,) = old.glob("runs/*")
    bonsai = (tmp_path / "env/bin/bonsai", "eval")
    subprocess.run(
        [*bonsai, "--resume", folder, "--suite", "suite.toml", "--baseline", "baseline.toml"], cwd=old
    )
    endings = run(*bonsai, "sql", folder, "SELECT gate_passed FROM endings", "--json")
    assert json.loads(endings) == [{"gate_passed": 0}]
