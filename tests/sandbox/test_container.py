"""What can befall a container alone."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bonsai_eval.core.errors import Fault
from tests.sandbox.support import Sleeper, write
from tests.support.programs import ENGINE
from tests.support.waiting import until
from tests.workspace.test_caches import POISONED, acts, assert_all_pass, checks
from tests.workspace.test_setup_cache import seen, showing


@pytest.mark.full
def test_a_container_that_the_engine_loses_is_a_fault(choose, open_box):
    box, sleeper = open_box(choose("container")), Sleeper()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box.sh, str(sleeper))
        until(lambda: sleeper.running)
        subprocess.run([ENGINE, "kill", box.sandbox._backend._name], check=True)
        with pytest.raises(Fault, match="engine"):
            running.result()
    with pytest.raises(Fault, match="engine"):
        box.sh(":")


@pytest.mark.full
def test_a_container_gets_no_password_from_the_engines_settings(choose, open_box, tmp_path, monkeypatch):
    proxy = "http://me:hunter2@127.0.0.1:9"
    proxies = {f"{kind}Proxy": proxy for kind in ("http", "https", "ftp", "all")}
    write(tmp_path / "config.json", json.dumps({"proxies": {"default": proxies}}))
    own = Path(os.environ.get("CONTAINERS_CONF", os.devnull)).read_text().partition("[containers]")[0]
    podman = f'{own}[containers]\nenv = ["ALL_PROXY={proxy}"]\nenv_host = true\n'
    monkeypatch.setenv("CONTAINERS_CONF", str(write(tmp_path / "containers.conf", podman)))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    # A rootless container's network needs /dev/net/tun, which test machines often deny.
    box = open_box(choose("container"), network="allow" if ENGINE == "docker" else "deny")
    seen = box.sh("env; cat /proc/1/environ").output
    assert "PATH=/bin" in seen and "hunter2" not in seen
    assert box.sh("echo $HTTPS_PROXY", env={"HTTPS_PROXY": proxy}).output == f"{proxy}\n"


@pytest.mark.full
def test_a_containers_user_has_a_name_and_a_group(choose, open_box):
    finished = open_box(choose("container")).sh("whoami && id -gn")
    assert (finished.exit_code, len(finished.output.split())) == (0, 2), finished.output


@pytest.mark.full
def test_the_doctor_asks_the_container_engine(project, tmp_path):
    def finding(**env):
        found = project.bonsai("eval", "doctor", "--json", env=env).report["findings"]
        return next(each for each in found if each["name"] == "container engine")

    assert finding()["status"] == "ok"
    # With this variable, Podman too is only the client of a service.
    down = finding(**dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{tmp_path}/down.sock"))
    assert (down["status"], "down.sock" in down["detail"]) == ("gap", True), down


@pytest.mark.full
def test_a_seeded_home_is_pristine_for_each_container(project, image):
    project.write("fixture/package-lock.json", json.dumps({"integrity": f"sha1-{'A' * 27}="}))
    file = f"~/.npm/_cacache/content-v2/sha1/00/00/{'0' * 36}"
    setup = f"mkdir -p $(dirname {file}); echo own >{file}"
    pristine = f"grep own {file} && test ! -e ~/left"
    spoil = f"{pristine} && rm {file} && echo junk | tee {file} ~/left poisoned"
    tasks = (acts(id, spoil, POISONED, checks(spoil), setup=setup) for id in "ab")
    assert_all_pass(project.run(*tasks, image=image, flags=["--jobs", "1"]))


@pytest.mark.full
def test_setup_is_cached_while_the_whole_fixture_is_the_same(project, image, tmp_path):
    def run():
        env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return seen(project.run(showing("t", "cat notes.txt > made"), image=image, env=env))["t"]

    first = run()
    assert (run(), first[1]) == (first, "first")
    project.write("fixture/notes.txt", "second")
    assert run()[1] == "second"
