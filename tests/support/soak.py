"""Kill a run at seeded random moments and resume it; the result must equal an unbroken run's.

Usage: python -m tests.support.soak [KILLS]
"""

import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.project import Project, call, script, task
from tests.support.reports import comparable


def _tasks(trials):
    for number in range(trials):
        turns = [call("read", path="notes.txt"), call("write", path="notes.txt", content=f"{number}\n")]
        turns += [call("bash", command="cat notes.txt")] * (number % 5 == 0)
        wanted = "never" if number % 7 == 0 else str(number)
        graders = [{"type": "file-state", "path": "notes.txt", "contains": [wanted]}]
        yield task(f"t{number}", mock=script(*turns), graders=graders)


def soak(project, kills, trials, seed=1):
    """Returns how many runs it took to land that many kills."""
    chance = random.Random(seed)
    project.suite(*_tasks(trials))
    # The doomed runs print no JSON: unread, it would hold them at their end, and every kill would land there.
    start = ["eval", "--suite", "suite.toml"]
    unbroken = project.bonsai(*start, "--json", "--out", "unbroken")
    assert unbroken.report["complete"]
    seconds = unbroken.report["duration_ms"] / 1000
    for runs in range(1, kills * 10):
        out = ["--out", f"broken-{runs}"]
        command = [*start, *out]
        while kills and _killed_midway(project, command, chance.uniform(0, seconds), chance.random() < 0.5):
            kills -= 1
            command = ["eval", "--resume", "latest", *out]
        final = project.bonsai("eval", "--resume", "latest", "--json", *out)
        assert final.code == 0, final.stderr
        assert comparable(final.report) == comparable(unbroken.report)
        assert final.query("PRAGMA integrity_check") == [("ok",)]
        if not kills:
            return runs
    raise AssertionError("the runs end before they can be killed")


def _killed_midway(project, command, seconds, whole_group):
    """The clock starts at the first line of progress, by when the run has a store."""
    process = project.start(*command)
    process.stderr.readline()
    time.sleep(seconds)
    with suppress(ProcessLookupError):
        (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    return project.finish(process).code == -signal.SIGKILL


if __name__ == "__main__":
    kills, trials = int(sys.argv[1]) if sys.argv[1:] else 100, 200
    with tempfile.TemporaryDirectory() as folder:
        runs = soak(Project(Path(folder)), kills, trials)
    print(f"{kills} kills over {runs} runs of {trials} trials: every final report equals the unbroken one")
