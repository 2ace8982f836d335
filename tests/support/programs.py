import os
import shutil
import sys

import pytest

PRIVATE_DOCKER = os.environ.get("BONSAI_TEST_DOCKER_HOST")  # Set by `make docker-check`.
ENGINE = "docker" if PRIVATE_DOCKER else "podman"
# Podman is tested rootless, so root leaves it to tests/sandbox/test_ordinary_user.py.
HAS_CONTAINERS = bool(PRIVATE_DOCKER) or os.getuid() != 0


def unavailable(what):
    """Skip on a developer's machine; fail in CI, which must install everything."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is missing")


def require(program):
    return shutil.which(program) or unavailable(program)


def put_uv_on_path(monkeypatch):
    """It is installed beside the tests' Python, whose environment need not be activated."""
    uv = shutil.which("uv", path=os.path.dirname(sys.executable)) or require("uv")
    monkeypatch.setenv("PATH", os.path.dirname(uv), prepend=os.pathsep)
