"""A run that is stopped loses nothing that had finished, and never looks green."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.project import BONSAI, call, script, task
from tests.support.soak import soak
from tests.support.waiting import until

RESUME = ("eval", "--resume", "latest", "--json")


def processes_naming(text):
    found = subprocess.run(
        ["ps", "-ww", "-eo", "pid=,args="], capture_output=True, text=True, check=True
    ).stdout
    return [line for line in found.splitlines() if text in line]


class Stuck:
    """A run whose first trial passes and second fails, and whose third waits until it is released."""

    def __init__(self, project, *flags, sandbox="auto"):
        self.project = project
        self.gate = project.write("gate/held", "").parent
        wait = f"while [ -e '{self.gate}/held' ]; do sleep 0.05; done"
        project.suite(
            task("passes"),
            task("fails", mock={"final_response": "No."}),
            task("waits", autonomy="yolo", mock=script(call("bash", command=wait, timeout=300))),
            mounts=["gate"],
        )
        self.process = project.start("eval", "--suite", "suite.toml", "--json", "--sandbox", sandbox, *flags)
        while "[2/3]" not in (line := self.process.stderr.readline()):
            assert line
        until(self.commands)

    def commands(self):
        return processes_naming(f"{self.gate}/held")

    def release(self):
        (self.gate / "held").unlink()


@pytest.mark.parametrize(("number", "code", "jobs"), [(signal.SIGINT, 130, 2), (signal.SIGTERM, 143, 1)])
def test_a_signal_keeps_what_finished_and_resume_runs_the_rest(project, number, code, jobs):
    run = Stuck(project, "--jobs", jobs)
    os.killpg(run.process.pid, number)
    stopped = project.finish(run.process)
    assert (stopped.code, stopped.report["complete"], stopped.report["score"]["total"]) == (code, False, 3)
    assert stopped.outcomes == {"passes": "passed", "fails": "failed"}
    assert not run.commands()
    run.release()
    resumed = project.bonsai(*RESUME)
    assert (resumed.code, resumed.report["run_id"]) == (0, stopped.report["run_id"])
    assert resumed.outcomes == {"passes": "passed", "fails": "failed", "waits": "passed"}
    assert "1 trial on" in resumed.stderr


@pytest.mark.parametrize("sandbox", ["auto", "none"])
def test_kill_9_twice_counts_each_trial_once_and_keeps_the_flags(project, sandbox):
    run = Stuck(project, "--fail-on-task-failure", sandbox=sandbox)
    run.process.kill()
    project.finish(run.process)
    until(lambda: not run.commands())
    again = project.start(*RESUME)
    again.stderr.readline()
    again.kill()
    project.finish(again)
    run.release()
    final = project.bonsai(*RESUME)
    assert (final.code, final.report["complete"]) == (1, True)
    assert final.query("SELECT count(*) FROM trials") == [(3,)]
    assert final.report["usage"]["total_tokens"] == sum(
        t["usage"]["total_tokens"] for t in final.trials.values()
    )
    assert sorted(path.name for path in final.folder.glob("[!.]*")) == [
        "report.json",
        "storage",
        "summary.md",
        "worktrees",
    ]


@pytest.mark.skipif(
    not Path("/proc/self/task").exists() or os.cpu_count() < 2, reason="needs /proc and workers"
)
def test_a_dead_worker_leaves_the_run_incomplete(project):
    run = Stuck(project, "--jobs", 2)
    pid = run.process.pid
    for worker in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        os.kill(int(worker), signal.SIGKILL)
    result = project.finish(run.process)
    assert (result.code, result.report["complete"], len(result.trials)) == (1, False, 2)
    assert "a worker process died" in result.stderr


@pytest.mark.full
def test_a_running_run_can_be_neither_resumed_nor_cleaned(project):
    run = Stuck(project)
    second = project.bonsai(*RESUME)
    cleaning = json.loads(project.bonsai("eval", "clean", "--json").stdout)
    run.release()
    assert (second.code, "in use by another runner" in second.stderr) == (1, True)
    assert (cleaning["cleaned"], len(cleaning["in_use"])) == ([], 1)
    assert project.finish(run.process).report["complete"]


def test_resume_refuses_whatever_would_change_the_measurement(project):
    project.write("expected.txt", "first\n")
    project.run(task(graders=[{"type": "file-state", "path": "notes.txt", "exact_file": "expected.txt"}]))
    for name, blamed in [
        ("suite.toml", "suite.toml"),
        ("fixture/notes.txt", "`fixture`"),
        ("expected.txt",) * 2,
    ]:
        before = (project.root / name).read_text()
        project.write(name, before + "# more\n")
        refused = project.bonsai(*RESUME)
        assert (refused.code, f"{blamed}" in refused.stderr, "cannot resume" in refused.stderr) == (
            1,
            True,
            True,
        )
        project.write(name, before)
    assert "--repetitions differs" in project.bonsai(*RESUME, "--repetitions", 2).stderr
    assert project.bonsai(*RESUME, "--jobs", 1).code == 0


@pytest.mark.full
def test_a_full_disk_keeps_what_was_committed(project):
    """The disk is a small tmpfs in a mount namespace; its content is copied out before that ends."""
    big = [task(f"t{n}", mock={"final_response": f"Done {n} " * 6000}) for n in range(60)]
    slow = script(call("bash", command="sleep 0.3"))
    project.suite(task("first"), task("pause", mock=slow), *big)
    disk = project.write("disk/.keep", "").parent
    inside = '"$@"; code=$?; cp -a disk/. saved; exit $code'
    announcing_all = "from bonsai_eval.cli import progress as p; p._SHORT_RUN = 62; import runpy; "
    bonsai = [BONSAI[0], "-c", announcing_all + "runpy.run_module('bonsai_eval', run_name='__main__')"]
    full = subprocess.run(
        [
            *(require("bwrap"), "--dev-bind", "/", "/", "--size", "2000000", "--tmpfs", disk),
            *("sh", "-c", inside, "-", *bonsai, "eval", "--suite", "suite.toml", "--out", "disk"),
            *("--sandbox", "none", "--jobs", "1"),
        ],
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    announced = full.stderr.count("] passed ")
    assert 0 < announced < 62
    shutil.copytree(project.root / "saved", disk, dirs_exist_ok=True)
    resumed = project.bonsai(*RESUME, "--out", "disk")
    assert (resumed.code, resumed.report["score"]["passed"]) == (0, 62)
    assert f"s: {62 - announced} trials on" in resumed.stderr


@pytest.mark.full
def test_a_short_soak(project):
    assert soak(project, kills=6, trials=200) >= 1
