"""Runs on a real Dask scheduler, with worker processes that cannot see the project's folder."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from bonsai_eval.core.usage import Usage
from tests.support.model_server import Answer, ModelServer
from tests.support.programs import require
from tests.support.project import Project, call, script, task
from tests.support.reports import comparable
from tests.support.waiting import until

pytestmark = pytest.mark.full

DASK = [sys.executable, "-m", "dask"]
PRICES = '[models."m"]\ninput_mtok = 1\noutput_mtok = 1\n'


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Cluster:
    def __init__(self, folder):
        self.folder, self.project = folder, Project(folder / "client/my project")
        self.scheduler_file = folder / "scheduler.json"

    @property
    def flags(self):
        return ["--cluster", json.loads(self.scheduler_file.read_text())["address"], "--sandbox", "none"]

    def worker(self, **env):
        blind = [require("bwrap"), "--dev-bind", "/", "/", "--tmpfs", self.folder / "client"]
        options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        options += ["--scheduler-file", self.scheduler_file, "--local-directory", self.folder / "workers"]
        return started(*blind, *DASK, "worker", *options, env=os.environ | env, cwd=self.folder)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with started(*DASK, "scheduler", *options, "--scheduler-file", cluster.scheduler_file):
        until(lambda: cluster.scheduler_file.exists() and cluster.scheduler_file.read_text().endswith("}"))
        yield cluster


def test_a_worker_dies_and_the_report_equals_a_local_runs(cluster):
    project, seen = cluster.project, cluster.folder / "seen"
    project.write("expected.txt", "second\n")
    seen.mkdir()
    # On the doomed worker the command hangs, so that worker is sure to die with a trial in hand.
    command = (
        f'if echo "$PATH" | grep -q doomed; then touch {seen}/held; sleep 600; fi; echo second > notes.txt'
    )
    graders = [{"type": "file-state", "path": "notes.txt", "exact_file": "expected.txt"}]
    work = task(autonomy="yolo", mock=script(call("bash", command=command, timeout=900)), graders=graders)
    local = project.run(work, task("fails", graders=graders), repetitions=10, flags=["--sandbox", "none"])
    marked = cluster.folder / "doomed"
    marked.mkdir()
    with cluster.worker(PATH=f"{os.environ['PATH']}:{marked}"):
        run = project.start("eval", "--suite", "suite.toml", "--json", *cluster.flags)
        until((seen / "held").exists)
    with cluster.worker():
        remote = project.finish(run)
    assert (remote.code, remote.report["score"]["passed"]) == (0, 10)
    assert comparable(remote.report) == comparable(local.report)
    assert remote.stderr.count("/20] ") == 20


def test_the_cap_holds_across_workers_with_their_own_keys_and_the_run_resumes(cluster):
    project = cluster.project
    project.write("bonsai.toml", PRICES)
    a_dollar = Answer("Done", usage=Usage(999_999, 1), delay=0.3)
    with ModelServer(a_dollar) as server, cluster.worker(**server.env), cluster.worker(**server.env):
        flags = ["--mode", "live", "--provider", "openai", "--model", "m", *cluster.flags]
        capped = project.run(task(), repetitions=8, flags=[*flags, "--max-cost", "2.5"])
        spent = len(server.requests)
        assert (capped.code, capped.report["spent_micros"]) == (1, spent * 10**6)
        assert spent in (3, 4)
        assert "--max-cost" in capped.report["stopped"]
        resumed = project.bonsai("eval", "--resume", "latest", "--json", "--max-cost", "100")
        assert (resumed.code, resumed.report["spent_micros"], len(server.requests)) == (0, 8 * 10**6, 8)


def test_a_worker_without_a_key_stops_the_run_and_says_so(cluster):
    with cluster.worker():
        result = cluster.project.run(task(), flags=["--mode", "live", "--provider", "openai", *cluster.flags])
    assert (result.code, result.report["complete"]) == (1, False)
    assert "OPENAI_API_KEY" in result.report["stopped"]


def test_a_local_cluster_runs_a_shipped_suite_as_the_machine_does(project):
    local, remote = (
        project.bonsai("eval", "--suite", "pass_k", "--json", *more) for more in ([], ["--cluster", "local"])
    )
    assert comparable(remote.report) == comparable(local.report)
    assert [path.name for path in remote.folder.glob("tmp-*")] == []
