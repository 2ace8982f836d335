"""Runs on a real Dask scheduler, over TLS, with worker processes that cannot see the project's folder."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from bonsai_eval.core.messages import Usage
from tests.models.live.certificate import make_certificate
from tests.run.test_private_files import DOTENVS, with_dotenvs
from tests.suite.test_packages import HEAD, PLAN, Locked
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.outside import PUPPET, puppet, running
from tests.support.programs import require
from tests.support.project import REPOSITORY, Project, call, script, task
from tests.support.reports import comparable
from tests.support.setups import tuned, using_everything
from tests.support.waiting import until

pytestmark = pytest.mark.full

DASK = [sys.executable, "-m", "dask"]
PRICES = '[models."m"]\ninput_mtok = 1\noutput_mtok = 1\n'
LIVE = ["--mode", "live", "--provider", "openai", "--model", "m"]
UNCONFINED = ["--sandbox", "none"]


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def tls_settings(folder):
    """Dask's own settings, for a certificate that is its own authority."""
    folder.mkdir()
    key, certificate = make_certificate(folder)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": certificate}
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.tls = folder, tls_settings(folder / "tls")
        for name in ("client", "home"):
            (folder / name).mkdir()
        self.env = os.environ | self.tls | {"HOME": str(folder / "home")}
        file = folder / "scheduler.json"
        options = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        self.scheduler = stack.enter_context(self._start("scheduler", *options))
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, *arguments, **env):
        blind = [require("bwrap"), "--dev-bind", "/", "/", "--tmpfs", self.folder / "client"]
        loopback = ["--host", "127.0.0.1", "--protocol", "tls", "--no-dashboard"]
        return started(*blind, *DASK, *arguments, *loopback, env=self.env | env, cwd=self.folder)

    def worker(self, threads=1, **env):
        options = ["--nthreads", str(threads), "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        return self._start(
            "worker", self.address, *options, "--local-directory", self.folder / "workers", **env
        )

    def project(self, name):
        return Project(self.folder / "client" / f"{name} é")

    def start(self, project, *flags, suite="suite.toml"):
        return project.start(
            "eval", "--suite", suite, "--json", "--cluster", self.address, *flags, env=self.tls
        )

    def run(self, project, *flags, **keys):
        return project.finish(self.start(project, *flags, **keys))

    def worker_folders(self):
        return list(self.folder.glob("workers/*/worker-*/bonsai-*"))


@pytest.fixture
def bare(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def cluster_with_workers(tmp_path_factory, model):
    """Two workers of two threads, which alone have the model's address and key."""
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        for _ in range(2):
            stack.enter_context(cluster.worker(2, **model.env))
        yield cluster


@pytest.fixture
def remote(cluster_with_workers, model, request):
    """A project that the workers cannot see."""
    model.requests.clear()
    project = cluster_with_workers.project(request.node.name[:30])
    project.write("bonsai.toml", PRICES)
    return project


def test_a_worker_dies_and_the_report_equals_a_local_runs(bare):
    project, seen = bare.project("mine"), bare.folder / "seen"
    project.write("expected.txt", "second\n")
    seen.mkdir()
    # On the doomed worker the command hangs, so that worker is sure to die with a trial in hand.
    command = (
        f'if echo "$PATH" | grep -q doomed; then touch {seen}/held; sleep 600; fi; echo second > notes.txt'
    )
    graders = [{"type": "file-state", "path": "notes.txt", "exact_file": "expected.txt"}]
    work = task(autonomy="yolo", mock=script(call("bash", command=command, timeout=900)), graders=graders)
    local = project.run(work, task("fails", graders=graders), repetitions=10, flags=UNCONFINED)
    marked = bare.folder / "doomed"
    marked.mkdir()
    with bare.worker(PATH=f"{os.environ['PATH']}:{marked}"):
        run = bare.start(project, *UNCONFINED)
        until((seen / "held").exists)
    with bare.worker():
        result = project.finish(run)
        assert (result.code, result.report["score"]["passed"]) == (0, 10)
        assert comparable(result.report) == comparable(local.report)
        assert re.findall(r"\[(\d+)/20] ", result.stderr)[-1] == "20"  # No trial counted twice.
        assert re.search(r"\[20/20] (10 passed, 10 failed|10 failed, 10 passed)\n", result.stderr)
        keyless = bare.run(project, *LIVE)
    assert (keyless.code, keyless.report["complete"]) == (1, False)
    assert "OPENAI_API_KEY" in keyless.report["stopped"]


def test_a_lost_scheduler_ends_the_run_and_its_trials(bare):
    project = bare.project("mine")
    project.suite(task())
    bare.tls["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "3s"
    with ModelServer(Answer(delay=600)) as server, bare.worker(**server.env):
        run = bare.start(project, *LIVE)
        assert server.arrived.acquire(timeout=120)
        os.killpg(bare.scheduler.pid, signal.SIGKILL)
        result = project.finish(run)
        assert server.requests[0].hung_up.wait(60)
    assert (result.code, result.report["complete"]) == (1, False)
    assert "cluster" in result.report["stopped"]
    assert result.report["spent_micros"] is None


def test_a_request_that_is_lost_with_its_worker_leaves_the_spend_unknown(bare):
    project = bare.project("mine")
    project.write("bonsai.toml", PRICES)
    project.suite(task())
    with ModelServer(Answer(delay=600), Answer("Done", usage=Usage(999_999, 1))) as server:
        with bare.worker(**server.env):
            run = bare.start(project, *LIVE)
            assert server.arrived.acquire(timeout=120)
        with bare.worker(**server.env):
            report = project.finish(run).report
    assert (report["score"]["passed"], report["cost_micros"], report["spent_micros"]) == (1, 10**6, None)


def test_trials_that_kill_every_worker_stop_the_run_with_a_cause(project):
    project.write("grading.py", "import os\n\ndef die(*given):\n    os._exit(1)\n")
    env = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    flags = ["--cluster", "local", "--jobs", "1", "--trust-evaluation-code"]
    result = project.run(task(graders=[{"type": "python", "entry": "grading:die"}]), flags=flags, env=env)
    assert (result.code, result.report["complete"]) == (1, False)
    assert result.report["stopped"].startswith("2 workers in turn died")


def test_a_client_with_another_certificate_is_refused(cluster_with_workers, remote, tmp_path):
    env = tls_settings(tmp_path / "tls") | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    result = remote.run(task(), flags=["--cluster", cluster_with_workers.address], env=env)
    assert result.code == 1
    assert f"cannot use the cluster at {cluster_with_workers.address}" in result.stderr
    assert "certificate" in result.stderr.lower()


def test_a_cluster_that_cannot_be_reached_leaves_no_run_and_harms_none(project):
    env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    unsure = task(graders=[{"type": "test-pass", "command": "true", "requires": ["no-such-program"]}])
    earlier = project.run(unsure).folder
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = ["--cluster", f"tcp://127.0.0.1:{closed.getsockname()[1]}"]
        results = [
            project.run(unsure, flags=flags, env=env),
            project.bonsai("eval", "--resume", "latest", *flags, env=env),
        ]
    for result in results:
        assert result.code == 1
        assert "cannot use the cluster" in result.stderr
    assert list(earlier.parent.glob("*-mock-*")) == [earlier]
    assert (earlier / "report.json").exists()
    assert project.bonsai("eval", "--resume", "latest", "--json", env=env).outcomes == {"t": "inconclusive"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_stops_a_local_cluster_in_order(project, number):
    project.write("bonsai.toml", PRICES)
    project.suite(task(), repetitions=3)
    with ModelServer(Answer("Done", usage=Usage(999_999, 1)), Answer(cut=1, ending="hang")) as server:
        flags = ["--json", "--cluster", "local", "--jobs", "1", *LIVE]
        run = project.start("eval", "--suite", "suite.toml", *flags, env=server.env)
        until(lambda: len(server.requests) == 2)
        os.killpg(run.pid, number)
        result = project.finish(run)
    assert (result.code, result.outcomes) == (128 + number, {"t-run-1": "passed"})
    # Only a worker that lived to end its request could report it.
    assert result.query("SELECT 1 FROM spend WHERE micros IS NULL")


def test_a_capped_run_says_all_that_it_spent(cluster_with_workers, remote, model):
    def respond(request):
        delay = 3 if request is model.requests[0] else 0
        return Answer("Done", usage=Usage(999_999, 1), delay=delay)

    model.respond = respond
    remote.suite(task(), repetitions=12)
    result = cluster_with_workers.run(remote, *LIVE, "--max-cost", "2")
    assert result.report["stopped"] == f"--max-cost $2.00 was reached: ${len(model.requests)}.00 spent"


def test_the_cap_holds_across_workers_with_their_own_keys_and_the_run_resumes(
    cluster_with_workers, remote, model
):
    model.respond = lambda request: Answer("Done", usage=Usage(999_999, 1), delay=0.3)
    remote.suite(task(), repetitions=12)
    capped = cluster_with_workers.run(remote, *LIVE, "--max-cost", "2.5")
    spent = len(model.requests)
    assert (capped.code, capped.report["spent_micros"]) == (1, spent * 10**6)
    assert 3 <= spent <= 2 + 4  # Two are under the cap, and each of four threads may have one in flight.
    assert "--max-cost" in capped.report["stopped"]
    resumed = remote.bonsai(
        "eval", "--resume", "latest", "--json", "--max-cost", "100", env=cluster_with_workers.tls
    )
    assert (resumed.code, resumed.report["spent_micros"], len(model.requests)) == (0, 12 * 10**6, 12)
    assert cluster_with_workers.worker_folders() == []


def test_workers_keep_one_pace_and_back_off_together(cluster_with_workers, remote, model):
    arrivals = []

    def respond(request):
        arrivals.append(time.monotonic())
        return Answer(status=429, headers={"retry-after": "3"}) if len(arrivals) == 4 else Answer("Done")

    model.respond = respond
    remote.suite(task(), repetitions=8)
    assert (
        cluster_with_workers.run(remote, *LIVE, "--requests-per-minute", "120").report["score"]["passed"] == 8
    )
    assert arrivals[8] - arrivals[4] > 3 * 0.5
    assert not any(arrivals[3] + 1 < arrival < arrivals[3] + 3 for arrival in arrivals)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_stop_and_tidy_up_when_the_client_does(cluster_with_workers, remote, model, how):
    model.respond = lambda request: Answer(delay=600)
    remote.suite(task(), repetitions=20)
    run = cluster_with_workers.start(remote, *LIVE, "--jobs", "3")
    until(lambda: len(model.requests) == 3)
    assert cluster_with_workers.worker_folders()
    run.send_signal(how)
    assert remote.finish(run).code == (130 if how == signal.SIGINT else -how)
    assert all(request.hung_up.wait(60) for request in model.requests)
    until(lambda: not cluster_with_workers.worker_folders())
    assert len(model.requests) == 3


def test_what_workers_record_replays_on_them_and_here(cluster_with_workers, remote, model):
    edit = Answer(calls=[call("write", path="new.txt", content="é")])
    model.respond = lambda request: Answer("Done") if request.turn else edit
    remote.suite(task(), repetitions=3)
    assert cluster_with_workers.run(remote, *LIVE, "--record", "tapes").report["score"]["passed"] == 3
    assert len(list(remote.root.glob("tapes/s/*.toml"))) == 3
    replay = ["--mode", "replay", "--replay-dir", "tapes"]
    there, here = (
        cluster_with_workers.run(remote, *replay),
        remote.bonsai("eval", "--suite", "suite.toml", "--json", *replay),
    )
    assert (there.report["score"]["passed"], len(model.requests)) == (3, 6)
    assert comparable(there.report) == comparable(here.report)


def test_an_outside_agent_sees_no_more_of_its_root_there_than_here(cluster_with_workers, remote):
    remote.write("main.py", PUPPET)
    remote.write(".env", f"KEY={KEY}\n")
    remote.write("fixture/.env", "of the task\n")
    remote.write("results.xml", "of an earlier run\n")
    look = running("look", "cat .env $BONSAI_TARGET_ROOT/.env $BONSAI_TARGET_ROOT/results.xml 2>/dev/null")
    flags = ["--junit", "results.xml"]
    here = remote.run(look, agent="mine", agents={"mine": puppet(".")}, flags=flags)
    there = cluster_with_workers.run(remote, *flags)
    assert there.trial["output"].startswith("of the task\n")
    assert "<?xml" not in there.stdout
    assert comparable(there.report) == comparable(here.report)


def test_a_package_with_a_world_runs_there_as_here(cluster_with_workers, remote):
    shutil.copytree(REPOSITORY / "eval/suites/support_desk", remote.root / "desk")
    here = remote.bonsai("eval", "--suite", "desk", "--json", "--trust-evaluation-code")
    there = cluster_with_workers.run(remote, "--trust-evaluation-code", suite="desk")
    assert there.report["score"]["passed"] == there.report["score"]["total"]
    assert comparable(there.report) == comparable(here.report)


def test_agents_that_do_not_run_need_no_files_on_the_workers(cluster_with_workers, remote):
    remote.write("notes.md", "")
    remote.write("bonsai.toml", '[agents.saved]\npreset = "codex"\nfiles = { "a.md" = "notes.md" }')
    remote.suite(task(), agents={"idle": tuned(remote)})
    assert cluster_with_workers.run(remote).outcomes == {"t": "passed"}


def test_an_agents_file_that_cannot_travel_stops_the_run(cluster_with_workers, remote):
    remote.write("notes.md", "")
    table = {"preset": "builtin", "files": {"a.md": str(remote.root / "notes.md")}}
    remote.suite(task(), agent="a", agents={"a": table})
    assert "name inputs by relative paths" in cluster_with_workers.run(remote).report["stopped"]


def test_an_agents_set_up_reaches_the_workers(cluster_with_workers, remote):
    here = remote.run(using_everything(), agent="a", agents={"a": tuned(remote)})
    there = cluster_with_workers.run(remote)
    assert there.trial["outcome"] == "passed", there.trial["reasons"]
    assert comparable(there.report) == comparable(here.report)


def test_a_packages_libraries_and_the_files_beside_its_code_reach_the_workers(cluster_with_workers, remote):
    package = Locked(remote)
    package.depend("tinylib", "1.0")
    package.lock()
    remote.write("words/done.txt", "Done")
    plan = PLAN.replace('"Done"', '(Path(__file__).parent / "words/done.txt").read_text()')
    remote.write("evaluations.py", f"import tinylib\nfrom pathlib import Path\n{HEAD}{plan}")
    package.env |= cluster_with_workers.tls
    assert package.bonsai("--cluster", cluster_with_workers.address).outcomes == {"t": "passed"}


def test_a_worker_is_staged_once_for_all_the_rounds_of_a_run(cluster_with_workers, remote):
    log = cluster_with_workers.folder / "staged"
    work = task(setup=f"echo >> {log}")
    remote.run(work, repetitions=40, flags=UNCONFINED)
    remote.bonsai("eval", "baseline", "latest", "--write", "base.toml")
    baseline = remote.root / "base.toml"
    baseline.write_text(baseline.read_text().replace("[[profiles]]\n", "[[profiles]]\nsignificance = 0.05\n"))
    log.unlink()
    result = cluster_with_workers.run(remote, *UNCONFINED, "--baseline", "base.toml", "--stop-early")
    assert (result.code, result.report["score"]["passed"]) == (0, 40)
    assert 2 <= log.read_text().count("\n") <= 3  # The client, and each worker that was used.


def test_an_input_that_cannot_travel_stops_the_run(cluster_with_workers, remote):
    outside = remote.root.with_name("elsewhere")
    (remote.root / "fixture").rename(outside)
    (remote.root / "fixture").symlink_to(outside)
    remote.suite(task())
    assert cluster_with_workers.run(remote).outcomes == {"t": "passed"}
    result = cluster_with_workers.run(
        remote, "--trust-evaluation-code"
    )  # Then the folder goes whole, links as links.
    assert (result.code, result.report["complete"]) == (1, False)
    assert "no link that leads out" in result.report["stopped"]
    assert f" {remote.root}/suite.toml:" in result.report["stopped"].replace("\n", " ")


def test_a_local_cluster_runs_a_shipped_suite_as_the_machine_does(project):
    local, remote = (
        project.bonsai("eval", "--suite", "pass_k", "--json", *more) for more in ([], ["--cluster", "local"])
    )
    assert comparable(remote.report) == comparable(local.report)
    assert [path.name for path in remote.folder.glob("tmp-*")] == []


def test_a_local_cluster_runs_a_suite_with_code(project):
    flags = ["--json", "--trust-evaluation-code", "--cluster", "local"]
    result = project.bonsai("eval", "--suite", "support_desk", *flags)
    assert (result.code, set(result.outcomes.values())) == (0, {"passed"})


def test_a_mount_shows_a_worker_what_it_shows_here_and_never_the_suites_folder(project):
    require("bwrap")
    project.write("data/shown.txt", "mounted\n")
    project.write("evals/answers.txt", "the answer\n")
    project.write("evals/expected.txt", "mounted\n")
    project.write("evals/fixture/notes.txt", "")
    command = f"cat '{project.root}/data/shown.txt' '{project.root}/evals/answers.txt' > seen.txt; true"
    graders = [{"type": "file-state", "path": "seen.txt", "exact_file": "expected.txt"}]
    look = task(autonomy="yolo", mock=script(call("bash", command=command)), graders=graders)
    project.suite(look, file="evals/suite.toml", mounts=[str(project.root), "../data"])
    for where in ("none", "local"):
        result = project.bonsai("eval", "--suite", "evals/suite.toml", "--json", "--cluster", where)
        assert result.outcomes == {"t": "passed"}


def test_a_clusters_run_is_resumed_and_regraded_where_there_is_no_dask(project):
    unsure = task(graders=[{"type": "test-pass", "command": "true", "requires": ["no-such-program"]}])
    project.run(unsure, flags=["--cluster", "local", "--jobs", "1"])
    hook = project.write("site/sitecustomize.py", "import sys\nsys.modules['distributed'] = None\n")
    env = {"PYTHONPATH": str(hook.parent)}
    assert "--cluster none" in project.bonsai("eval", "--resume", "latest", env=env).stderr
    for command in (["--resume", "latest", "--cluster", "none"], ["regrade", "latest"]):
        assert project.bonsai("eval", *command, "--json", env=env).outcomes == {"t": "inconclusive"}


def test_workers_leave_out_the_dotenv_files_that_git_ignores_here_and_are_not_sent_them(
    cluster_with_workers, remote, model
):
    sent = []

    def respond(request):
        sent.extend(
            path.name
            for folder in cluster_with_workers.worker_folders()
            for path in folder.glob("root/**/a/*")
        )
        return Answer("Done")

    model.respond = respond
    present = [{"type": "file-state", "path": name[2:], "exists": stays} for name, stays in DOTENVS.items()]
    remote.run(task(), flags=["--out", "a/runs/earlier"])
    remote.suite({**with_dotenvs(remote), "graders": present})
    assert cluster_with_workers.run(remote, *LIVE, "--out", "a/out/now").outcomes == {"t": "passed"}
    assert (".env.test" in sent, {".env", ".envrc", "prod.env"} & set(sent)) == (True, set())


def test_a_worker_holds_one_runs_python_at_a_time(bare):
    first, second = bare.project("first"), bare.project("second")
    first.write("bonsai.toml", PRICES)
    for project in (first, second):
        project.write("checks.py", f"def right(trial):\n    return {project is second}\n")
        project.suite(task(graders=[{"type": "python", "entry": "checks:right"}]))
    flags = [*UNCONFINED, "--trust-evaluation-code"]
    with ModelServer(Answer(delay=600)) as server, bare.worker(2, **server.env):
        holder = bare.start(first, *LIVE, *flags)
        until(lambda: server.requests)
        refused = bare.run(second, *flags)
        holder.terminate()
        first.finish(holder)
        assert "another run's Python is loaded there" in refused.report["stopped"]
        assert bare.run(second, *flags).outcomes == {"t": "passed"}


def test_an_experiments_variants_share_the_cap_and_keep_their_own_spend(cluster_with_workers, model, remote):
    remote.write("bonsai.toml", f"{PRICES}[models.dear]\ninput_mtok = 2\noutput_mtok = 2\n")
    model.respond = lambda request: Answer("Done" if request.body["model"] == "m" else "No.")
    remote.suite(task("a"), task("b"), repetitions=4)
    flags = [*LIVE, "--model", "dear", *UNCONFINED, "--record", "recordings", "--jobs", 1]
    capped = cluster_with_workers.run(remote, *flags, "--max-cost", 0.00099)  # Three trials of each.
    assert [each["report"]["spent_micros"] for each in capped.report["variants"]] == [330, 660]
    resumed = remote.bonsai(
        "eval", "--resume", "latest", "--json", "--max-cost", 1, env=cluster_with_workers.tls
    )
    replay = ["--mode", "replay", "--model", "m", "--model", "dear", *UNCONFINED]
    for result in (resumed, cluster_with_workers.run(remote, *replay)):
        scores = {
            each["report"]["model"]: each["report"]["score"]["passed"] for each in result.report["variants"]
        }
        assert (result.code, scores, len(model.requests)) == (0, {"m": 8, "dear": 0}, 16)
