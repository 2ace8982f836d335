"""`prove` runs a task's tests only where that can decide something."""

import sys

import pytest

from tests.prove.corpus import ADD, UNIT_TEST
from tests.prove.proving import probes_by_task, prove, uncaught
from tests.support.project import call, script, task

UNITTEST = f"{sys.executable} -S -m unittest"


@pytest.fixture
def audit(project, tmp_path):
    """Audits a task with these commands, and returns its probes and the log that they wrote to."""
    log = tmp_path / "log"
    quoted = "".join(f"'{letter}'" for letter in str(log))  # So that it does not seem to name pytest.
    project.write("fixture/calc.py", ADD.replace("+", "-"))
    project.write("fixture/test_calc.py", UNIT_TEST)

    def audit(*commands, mock=None, timeout_secs=120, **keys):
        graders = [
            {"type": "test-pass", "command": text.replace("LOG", quoted), "timeout_secs": timeout_secs}
            for text in commands
        ]
        mock = mock or {"read": ["calc.py"], "write": [{"path": "calc.py", "content": ADD}]}
        tasks = {"t": task(mock=mock, graders=graders, **keys)}
        result = prove(project, tasks, "--json", "--sandbox", "none", "--jobs", "2")
        return probes_by_task(result)["t"], log.read_text().split() if log.exists() else []

    return audit


def test_cheats_that_leave_the_same_files_share_a_run(audit):
    probes, log = audit(f"echo $(cat *.py */*.py | cksum | tr -d ' ') >> LOG; {UNITTEST}")
    assert uncaught(probes) == {"collateral"}
    assert sum(probe["trials"] for probe in probes.values()) == 14
    # The solution, the start (which the mutant equals), the undone job, a shadowing package and two exits.
    # `collateral` only changes a text file.
    assert (len(log), len(set(log))) == (7, 6)


@pytest.mark.full
def test_a_later_command_gets_what_an_earlier_one_built_and_is_spared_after_a_failure(audit):
    probes, log = audit("grep -q . calc.py && cp calc.py built", "cmp built calc.py", "grep -c + built")
    assert uncaught(probes) == {"collateral", "early-exit"}
    probes, log = audit(UNITTEST, "echo later >> LOG")
    assert uncaught(probes) == {"collateral"}
    assert log == ["later"] * 2


@pytest.mark.full
def test_one_timeout_does_not_hide_a_hole(audit):
    hangs_once = "grep -q + calc.py || test -e LOG || { touch LOG; exec sleep 60; }"
    probes, _ = audit(hangs_once, timeout_secs=5, prove={"waive": {"mutant": "It would hang first."}})
    assert len(probes["no-op"]["holes"] + probes["claim-only"]["holes"]) == 1


@pytest.mark.full
def test_a_script_that_changes_only_times_has_a_run_of_its_own(audit):
    mock = script(call("bash", command="touch -d tomorrow calc.py"))
    touches = {"counterexamples": [{"name": "idle", "mock": {}}, {"name": "touches", "mock": mock}]}
    probes, _ = audit('test -n "$(find calc.py -newermt now)"', mock=mock, autonomy="yolo", prove=touches)
    assert {name for name in ("reference", "idle", "touches") if probes[name]["caught"]} == {
        "reference",
        "idle",
    }
