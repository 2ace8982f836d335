"""A full disk is the machine's fault, unless the trial filled one that had room."""

import subprocess

import pytest

from tests.support.programs import require
from tests.support.project import BONSAI, Result, call, script, task

MADE = {"type": "file-state", "path": "made.txt", "exists": True}
UNMADE = MADE | {"exists": False}


def on_disk_of(megabytes, project, *tasks, flags=(), jobs=1):
    """Run the tasks, with the output folder on a file system of that size."""
    project.suite(*tasks)
    out = project.root.parent / "disk"
    out.mkdir(exist_ok=True)
    disk = [require("bwrap"), "--dev-bind", "/", "/", "--size", str(megabytes << 20), "--tmpfs", str(out)]
    run = ["eval", "--suite", "suite.toml", "--json", "--jobs", str(jobs), "--out", str(out), *flags]
    done = subprocess.run([*disk, *BONSAI, *run], cwd=project.root, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def shell(id, command, *more, graders=(MADE,)):
    return task(id, autonomy="yolo", mock=script(call("bash", command=command), *more), graders=list(graders))


def graded(id, command):
    return task(id, graders=[{"type": "test-pass", "command": command}])


def build(folder, megabytes):
    """It hides its error and cleans up, and makes made.txt only if there was room."""
    big = f"{folder}/big"
    return f"head -c {megabytes}M /dev/zero 2>/dev/null >{big} && touch made.txt; s=$?; rm {big}; exit $s"


@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_a_full_disk_is_inconclusive_wherever_it_strikes(project, sandbox):
    places = {"worktree": ".", "home": "$HOME", "tmp": "$TMPDIR"}
    result = on_disk_of(
        12,
        project,
        *(shell(f"agent-{name}", build(folder, 30)) for name, folder in places.items()),
        *(graded(f"grader-{name}", build(folder, 30)) for name, folder in places.items()),
        graded("grader-scratch", build("$HOME/../scratch", 30)),
        shell("exit-hidden", f"({build('.', 30)}); true"),
        shell("fits", build(".", 1)),
        flags=["--sandbox", sandbox, "--keep", "none"],
    )
    outcomes = result.outcomes
    assert outcomes.pop("fits") == "passed"
    assert set(outcomes.values()) == {"inconclusive"}, outcomes
    assert "--out" in str(result.trials["grader-home"])


def test_a_disk_that_fills_only_for_a_moment_is_noticed(project):
    result = on_disk_of(
        200, project, graded("too-big", build(".", 300)), graded("wrong", f"({build('.', 20)}); false")
    )
    assert result.outcomes == {"too-big": "inconclusive", "wrong": "failed"}


def test_a_tool_that_finds_the_disk_full_is_inconclusive(project):
    leave_2_mb = "head -c $(($(df --output=avail -k . | tail -1) - 2000))K /dev/zero >~/ballast"
    insert = "INSERT INTO t VALUES " + ", ".join(["(zeroblob(30000000))"] * 5)
    result = on_disk_of(
        128,
        project,
        shell("write", leave_2_mb, call("write", path="made.txt", content="x" * 3_000_000)),
        task(
            "sql",
            databases=[{"path": "app.db", "sql": "CREATE TABLE t (b);"}],
            autonomy="yolo",
            mock=script(call("sql", path="app.db", statement=insert)),
            graders=[MADE],
        ),
        flags=["--keep", "none"],
    )
    assert result.outcomes == {"write": "inconclusive", "sql": "inconclusive"}
    assert all("a tool could not use" in str(trial) for trial in result.trials.values())


def test_printing_the_error_earns_nothing(project):
    say = "echo 'write error: No space left on device'; echo 'Disk quota exceeded' >&2; exit 1"
    result = project.run(shell("agent", say), graded("grader", say))
    assert result.outcomes == {"agent": "failed", "grader": "failed"}


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_a_trial_that_fills_a_roomy_disk_is_to_blame(project, sandbox):
    fill = "cat /dev/zero 2>/dev/null"
    write = call("write", path="made.txt", content="x" * 100_000)
    result = on_disk_of(
        1400,
        project,
        shell("left-full", f"touch made.txt; {fill} >junk"),
        shell("in-home", f"{fill} >~/junk; true", write),
        shell("cleaned-up", f"{fill} >junk; rm junk; false"),
        shell("deleted-file", f"exec 3>junk; rm junk; {fill} >&3; sleep 1; false"),
        shell("recovered", f"{fill} >junk; rm junk; touch made.txt"),
        shell("expects-an-error", f"{fill} >junk", graders=[UNMADE]) | {"expected_status": "error"},
        graded("in-the-tests", f"{fill} >junk"),
        shell("next", "touch made.txt"),
        flags=["--sandbox", sandbox],
    )
    outcomes = result.outcomes
    assert [outcomes.pop("recovered"), outcomes.pop("next")] == ["passed", "passed"]
    assert set(outcomes.values()) == {"failed"}, outcomes
    assert "filled the disk" in str(result.trials["left-full"])


@pytest.mark.full
def test_a_trial_is_not_blamed_for_what_another_program_wrote(project):
    other = project.root.parent / "disk/other"  # Without a sandbox, a command can play that program.
    command = f"head -c 9M /dev/zero >own; cat /dev/zero >'{other}'; rm '{other}'; false"
    result = on_disk_of(1400, project, shell("t", command), flags=["--sandbox", "none"])
    assert result.outcomes == {"t": "inconclusive"}


def test_a_verdict_is_stored_once_another_trial_gives_the_disk_back(project):
    keep_full = "timeout 2 sh -c 'while :; do cat /dev/zero >>junk; done' 2>/dev/null"
    hog = shell("hog", f"sleep 0.5; {keep_full}; rm junk; false")
    result = on_disk_of(12, project, hog, shell("brief", "sleep 1"), flags=["--keep", "none"], jobs=2)
    assert (sorted(result.outcomes), result.report["complete"]) == (["brief", "hog"], True)
