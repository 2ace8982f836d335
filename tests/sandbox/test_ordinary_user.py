"""Under root, run the sandbox tests again as an ordinary user, whom rootless Podman needs."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.support import write
from tests.support.programs import PRIVATE_DOCKER, unavailable
from tests.support.project import REPOSITORY

USER = "bonsai-test"
# These work without systemd, and on cgroup v1.
PODMAN = '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'

pytestmark = [pytest.mark.full, pytest.mark.skipif(os.getuid() != 0, reason="already an ordinary user")]


class User:
    def __init__(self, account, home):
        self.account, self.home = account, home
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "CONTAINERS_CONF": str(write(home / "containers.conf", PODMAN)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CI": os.environ.get("CI", ""),
        }

    def run(self, *argv, cwd="/"):
        ids = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        return subprocess.run(argv, cwd=cwd, env=self.env, capture_output=True, text=True, **ids)

    def can_read(self, path):
        return self.run("test", "-r", path).returncode == 0

    def readable(self, folder, name):
        if self.can_read(folder):
            return folder
        return shutil.copytree(
            folder, self.home / name, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".tools")
        )


@pytest.fixture
def user():
    try:
        account = pwd.getpwnam(USER)
    except KeyError:
        unavailable(f"the user {USER} (`useradd {USER}`)")
    with tempfile.TemporaryDirectory(prefix="bonsai-user-", dir="/tmp") as home:
        os.chown(home, account.pw_uid, account.pw_gid)
        user = User(account, Path(home))
        yield user
        if shutil.which("podman") and not PRIVATE_DOCKER:
            user.run("podman", "system", "migrate")  # Ends the process that holds its user namespace.


@pytest.mark.parametrize("kind", ["bwrap", "container"])
def test_the_sandbox_conforms_for_an_ordinary_user(user, kind):
    selection = f"{kind} and not ordinary and not real and not 500000000"
    run_tests(user, "tests/sandbox", "tests/suite/harbor/test_images.py", "-k", selection)


@pytest.mark.skipif(not PRIVATE_DOCKER, reason="needs `make docker-check`")
def test_harbor_tasks_run_for_an_ordinary_user_of_rootful_docker(user):
    client = shutil.copy(shutil.which("docker"), user.home)
    user.env["PATH"] = f"{os.path.dirname(client)}:{user.env['PATH']}"
    user.env |= {"DOCKER_HOST": PRIVATE_DOCKER, "BONSAI_TEST_DOCKER_HOST": PRIVATE_DOCKER}
    os.chown(PRIVATE_DOCKER.removeprefix("unix://"), user.account.pw_uid, -1)
    run_tests(user, "tests/suite/harbor/test_images.py", "-k", "runs or pulled")


def run_tests(user, *selection):
    python = f"/usr/bin/python{sysconfig.get_python_version()}"
    if not os.path.exists(python):
        python = user.readable(Path(sys.base_prefix), "python") / "bin/python3"
    source = user.readable(REPOSITORY, "source")
    user.env["PYTHONPATH"] = f"{source}:{user.readable(sysconfig.get_path('purelib'), 'packages')}"
    options = ["--full", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={user.home}-tests"]
    try:
        done = user.run(python, "-m", "pytest", *options, *selection, cwd=source)
    finally:
        shutil.rmtree(f"{user.home}-tests", ignore_errors=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
