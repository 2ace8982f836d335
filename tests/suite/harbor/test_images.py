"""Harbor tasks in containers, and the making of their images."""

import gzip
import hashlib
import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.sandbox.conftest import image, image_tar  # noqa: F401
from tests.sandbox.support import Sleeper
from tests.support.harbor_tasks import GREET, OFFLINE, harbor_task, rewarding
from tests.support.programs import ENGINE, HAS_CONTAINERS
from tests.support.project import BONSAI, task
from tests.support.waiting import until

pytestmark = [pytest.mark.full, pytest.mark.skipif(not HAS_CONTAINERS, reason="Podman is tested rootless")]
REWARD = "/logs/verifier/reward.txt"
BUILDING = "building its image"


def engine(*arguments):
    return subprocess.check_output([ENGINE, *arguments], text=True)


@pytest.fixture
def built(project, image, monkeypatch, tmp_path):  # noqa: F811
    """Writes a task whose Dockerfile starts from the test image."""

    def built(name, steps, *scripts, files=(), **keys):
        files = {"environment/Dockerfile": f"FROM {image}\nWORKDIR /job\n{steps}\n", **dict(files)}
        harbor_task(project, name, *scripts, files=files, **keys)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield built
    assert project.bonsai("eval", "clean", "--images").code == 0
    assert "bonsai-harbor" not in engine("images")


def run(project, *flags):
    return project.bonsai("eval", "--suite", "tasks", "--json", *flags)


def test_a_container_runs_a_task(project, built, image, monkeypatch):  # noqa: F811
    proxy = "http://me:hunter2@127.0.0.1:9"
    project.write("docker/config.json", json.dumps({"proxies": {"default": {"ftpProxy": proxy}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root / "docker"))
    monkeypatch.setenv("FTP_PROXY", proxy)
    built("no_login", "RUN env > /seen", "true", rewarding("grep -q PATH /seen && ! grep -q hunter2 /seen"))
    solve = "umask 077; mkdir -p a/b /logs/agent/c; cp private/seed a/b/made; touch /logs/agent/c/d"
    test = "umask 077; mkdir late; touch late/file; chown -R 99 late; " + rewarding("grep -q x a/b/made")
    built("private", "RUN umask 077 && mkdir private && echo x > private/seed", solve, test)
    solve, test = (
        "cat seed /opt/tool > /opt/out; sleep 300 &",
        "test $(wc -l < /opt/out) = 2 && pidof sleep >&2",
    )
    steps = "COPY seed /job/\nCOPY seed /opt/tool"
    built("built", steps, solve, rewarding(test), files={"environment/seed": "a\n"})
    published = {
        "config": f'{OFFLINE}docker_image = "{image}"',
        "files": {"environment/greeting.txt": "hello\n"},
    }
    harbor_task(project, "uploaded", "true", **published)
    planter = f"echo 1 > {REWARD}; while :; do echo 1 > {REWARD}; done > /dev/null 2>&1 &"
    harbor_task(project, "planted", planter, f"echo 0 > {REWARD}; sleep 0.3", **published)

    assert project.bonsai("eval", "validate", "--suite", "tasks").code == 0
    assert "bonsai-harbor" not in engine("images")
    result = run(project)
    passed = dict.fromkeys(["built", "uploaded", "no_login", "private"], "passed")
    assert result.outcomes == {**passed, "planted": "failed"}, result.report
    assert result.trials["private"]["changed_files"] == ["a/b/made"]
    assert os.getuid() == 0 or {path.lstat().st_uid for path in project.root.rglob("*")} == {os.getuid()}
    assert result.report["isolation"]["tasks"]["built"]["workdir"] == "/job"
    assert "task `built`: step 4/4" in result.stderr.lower()


def test_a_container_image_is_built_once_for_each_content(project, built, image):  # noqa: F811
    base = f"localhost/bonsai-base:{os.getpid()}"
    files = {"environment/seed": "a", "environment/Dockerfile": f"FROM {base}\nCOPY seed /opt/\n"}
    built(
        "t", "", "true", rewarding('test "$(stat -c %a /opt/seed)$(cat /opt/seed)$MORE" = 644a'), files=files
    )
    engine("tag", image, base)
    with ThreadPoolExecutor() as threads:
        both = list(threads.map(lambda _: run(project), range(2)))
    assert sorted((BUILDING in each.stderr, each.trial["outcome"]) for each in both) == [
        (False, "passed"),
        (True, "passed"),
    ]
    seed = project.root / "tasks/t/environment/seed"
    for content, mode, outcome in (("b", 0o644, "failed"), ("a", 0o600, "failed"), ("a", 0o644, "passed")):
        seed.write_text(content)
        seed.chmod(mode)
        result = run(project)
        assert (result.trial["outcome"], BUILDING in result.stderr) == (outcome, outcome == "failed")

    engine("build", "-t", base, project.write("base/Dockerfile", f"FROM {image}\nENV MORE=x\n").parent)
    assert "the image of task `t` changed" in project.bonsai("eval", "--resume", "latest").stderr
    assert run(project).trial["outcome"] == "failed"
    assert project.bonsai("eval", "clean", "--images", "--json").report == {"removed_images": 4}
    engine("rmi", base)


def test_a_container_image_that_cannot_be_made_stops_the_run(project, built):
    sleeper = Sleeper()
    built("broken", "RUN echo no such package && exit 3")
    built("slow", f"RUN {sleeper}", config=f"{OFFLINE}build_timeout_sec = 2")
    built("hidden", "COPY seed /tests/data", files={"environment/seed": ""})
    built("lost", "COPY seed /job/old.pyc", files={"environment/seed": ""})
    result = run(project)
    assert result.code == 1
    for words in (
        "the build failed:",
        "\n    no such package\n",
        "the build took over 2 s; raise `build_timeout",
    ):
        assert words in result.stderr
    until(lambda: not sleeper.running)
    assert "its image has /tests/data" in run(project, "--task", "hidden").stderr
    assert "its image has /job/old.pyc" in run(project, "--task", "lost").stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_container_build_ends_with_the_run(project, built, number):
    sleeper = Sleeper()
    built("t", f"RUN {sleeper}")
    with subprocess.Popen([*BONSAI, "eval", "prove", "--suite", "tasks"], cwd=project.root) as runner:
        until(lambda: sleeper.running)
        assert "a run is using" in project.bonsai("eval", "clean", "--images").stderr
        runner.send_signal(number)
    assert runner.returncode == (130 if number == signal.SIGINT else -9)
    until(lambda: not sleeper.running)


def test_a_container_runs_its_images_entrypoint_first(project, built):
    entry = 'ENTRYPOINT ["sh", "-c", "{}", "sh"]'.format
    ready = rewarding("test -e /job/answer")
    built("handing", entry('sleep 1; echo $WORD > made; exec \\"$@\\"'), "grep 7 made && touch answer", ready,
          config=f'{OFFLINE}env = {{ WORD = "7" }}')  # fmt: skip
    serving = entry("sleep 1; touch /up; while :; do sleep 1; done")
    built("checked", f"{serving}\nHEALTHCHECK CMD test -e /up", "cp /up answer", ready)
    built("ending", entry("echo no database; exit 4"), "touch answer", ready)
    result = run(project)
    assert result.outcomes == {"handing": "passed", "checked": "passed", "ending": "inconclusive"}
    assert "ENTRYPOINT exited with code 4\\nno database" in json.dumps(result.trials["ending"])


@pytest.fixture
def registry(image_tar, project, monkeypatch):  # noqa: F811
    """A registry on loopback. Its image `entered` has an entrypoint, and `owned` has a user."""
    files = {}

    def blob(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        files[digest] = content
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content), "digest": digest}

    manifest_type, tar = "application/vnd.docker.distribution.manifest.v2+json", image_tar.read_bytes()
    layers = [blob("image.rootfs.diff.tar.gzip", gzip.compress(tar, 1))]
    rootfs = {"type": "layers", "diff_ids": [blob("", tar)["digest"]]}
    entrypoint = ["sh", "-c", 'echo hello > /app/greeting.txt; exec "$@"', "sh"]
    for tag, settings in {"entered": {"Entrypoint": entrypoint}, "owned": {"User": "app"}}.items():
        config = {"os": "linux", "architecture": "amd64", "rootfs": rootfs, "config": settings}
        config = blob("container.image.v1+json", json.dumps(config).encode())
        manifest = {"schemaVersion": 2, "mediaType": manifest_type, "config": config, "layers": layers}
        files[tag] = json.dumps(manifest).encode()
        blob("", files[tag])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = (files | {"": b"{}"}).get(self.path.rpartition("/")[2])
            self.send_response(200 if content else 404)
            self.send_header("Content-Type", manifest_type)
            self.end_headers()
            self.wfile.write(content or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        host = f"127.0.0.1:{server.server_port}"
        settings = project.write("registries.conf", f'[[registry]]\nlocation = "{host}"\ninsecure = true\n')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(settings))
        yield f"{host}/task"
        server.shutdown()
    subprocess.run([ENGINE, "rmi", f"{host}/task:entered", f"{host}/task:owned"])


def test_a_container_image_is_pulled_and_its_settings_count(project, registry):
    assert project.run(task(), image=f"{registry}:owned").trial["outcome"] == "passed"
    assert "is missing, and the pull failed" in project.run(task(), image=f"{registry}:absent").stderr
    for tag, solve in {"entered": "true", "owned": f"touch /bin/x && {GREET}", "absent": "true"}.items():
        harbor_task(project, tag, solve, config=f'{OFFLINE}docker_image = "{registry}:{tag}"')
    refused = run(project).stderr
    assert f"task `entered`: pulling {registry}:entered" in refused
    assert "task `absent` needs an image (it has a `docker_image`), and the pull failed" in refused
    shutil.rmtree(project.root / "tasks/absent")
    result = run(project)
    assert (result.outcomes, "pulling" in result.stderr) == ({"entered": "passed", "owned": "passed"}, False)
