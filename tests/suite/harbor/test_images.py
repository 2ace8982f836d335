"""Harbor tasks in containers. Root leaves these to tests/sandbox/test_ordinary_user.py."""

import os
import re
import shlex
import subprocess

import pytest

from tests.sandbox.conftest import image  # noqa: F401
from tests.support.harbor_tasks import OFFLINE, harbor_task, rewarding

pytestmark = [pytest.mark.full, pytest.mark.skipif(os.getuid() == 0, reason="containers are tested rootless")]
REWARD = "/logs/verifier/reward.txt"


def test_a_container_runs_a_task_once_its_image_is_there(project, image):  # noqa: F811
    dockerfile = f"FROM {image}\nWORKDIR /job\nCOPY seed /job/\nCOPY seed /opt/tool\n"
    files = {"environment/Dockerfile": dockerfile, "environment/seed": "a\n"}
    solve, test = (
        "cat seed /opt/tool > /opt/out; sleep 300 &",
        "test $(wc -l < /opt/out) = 2 && pidof sleep >&2",
    )
    harbor_task(project, "built", solve, rewarding(test), files=files)
    published = {
        "config": f'{OFFLINE}docker_image = "{image}"',
        "files": {"environment/greeting.txt": "hello\n"},
    }
    harbor_task(project, "uploaded", "true", **published)
    planter = f"echo 1 > {REWARD}; while :; do echo 1 > {REWARD}; done > /dev/null 2>&1 &"
    harbor_task(project, "planted", planter, f"echo 0 > {REWARD}; sleep 0.3", **published)

    refused = project.bonsai("eval", "--suite", "tasks", "--task", "built")
    assert "podman build" in refused.stderr
    build = shlex.split(re.search("run `(podman build .*?)`", refused.stderr)[1])
    subprocess.run([*build[:2], "--pull-never", "--network=none", *build[2:]], check=True)
    try:
        result = project.bonsai("eval", "--suite", "tasks", "--json")
    finally:
        subprocess.run(["podman", "rmi", "--no-prune", build[3]], check=True)
    assert result.outcomes == {"built": "passed", "uploaded": "passed", "planted": "failed"}, result.report
    assert result.report["isolation"]["tasks"]["built"]["workdir"] == "/job"


@pytest.mark.parametrize("place", ["/job/old.pyc", "/tests/data"])
def test_a_container_whose_inputs_would_be_lost_is_refused(project, image, place):  # noqa: F811
    dockerfile = f"FROM {image}\nWORKDIR /job\nCOPY seed {place}\n"
    harbor_task(project, "t", files={"environment/Dockerfile": dockerfile, "environment/seed": place})
    tag = re.search(r"podman build -t (\S+)", project.bonsai("eval", "--suite", "tasks").stderr)[1]
    context = project.root / "tasks/t/environment"
    subprocess.run(["podman", "build", "--pull-never", "--network=none", "-t", tag, context], check=True)
    try:
        refused = project.bonsai("eval", "--suite", "tasks")
    finally:
        subprocess.run(["podman", "rmi", "--no-prune", tag], check=True)
    assert (refused.code, f"its image has {place}" in refused.stderr) == (1, True), refused.stderr
