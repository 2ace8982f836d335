"""The whole product on a real project: more-itertools, taken from one release to the next."""

import difflib
import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.support.programs import require, unavailable
from tests.support.project import call, script, task

MODULES = [f"more_itertools/{name}.py" for name in ("__init__", "more", "recipes")]
RELEASES = ("10.2.0", "10.3.0")
RUN_TESTS = 'output=$(python3 -m unittest 2>&1); code=$?; echo "$output" | tail -3; exit $code'


def download(version, folder):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "more-itertools"]
    result = subprocess.run(
        [*pip, "--dest", folder, f"more-itertools=={version}"], capture_output=True, text=True
    )
    if result.returncode:
        unavailable(f"more-itertools {version} ({result.stderr.strip()[-300:]})")
    with tarfile.open(folder / f"more-itertools-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"more-itertools-{version}"


def upgrade(path, old, new):
    """Read a module page by page, then edit it one hunk to a call."""
    old, new = ((release / path).read_text("utf-8").splitlines(keepends=True) for release in (old, new))
    yield [call("read", path=path, offset=offset + 1) for offset in range(0, len(old), 1000)]
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(8):
        (_, i, _, j, _), (_, _, i_end, _, j_end) = hunk[0], hunk[-1]
        yield call("edit", path=path, old_string="".join(old[i:i_end]), new_string="".join(new[j:j_end]))


@pytest.mark.full
def test_an_upgrade_passes_the_projects_own_tests_and_doing_nothing_fails(project):
    require("python3")
    old, new = (download(version, project.root / "releases") for version in RELEASES)
    fixture = shutil.copytree(old, project.root / "older")
    shutil.copytree(new / "tests", fixture / "tests", dirs_exist_ok=True)
    turns = [turn for path in MODULES for turn in upgrade(path, old, new)]
    run_tests = call("bash", command="python3 -m unittest 2>&1 | tail -3", timeout=300)
    graders = [
        {"type": "test-pass", "command": RUN_TESTS, "timeout_secs": 300},
        {"type": "changed-files", "exact": MODULES},
        *(
            {"type": "file-state", "path": path, "exact_file": str((new / path).relative_to(project.root))}
            for path in MODULES
        ),
    ]
    working = script(*turns, run_tests, final_request_contains=["Ran 801 tests"])
    result = project.run(
        task(
            "upgrade",
            fixture="older",
            mock=working,
            graders=graders,
            budgets={"max_reads_per_unchanged_path": 1},
        ),
        task("idle", fixture="older", graders=graders[:1]),
    )
    assert result.outcomes == {"upgrade": "passed", "idle": "failed"}, result.trials["upgrade"]["reasons"]
    assert "FAILED (" in str(result.trials["idle"]["graders"][0]["details"])
