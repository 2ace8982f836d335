import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import PRIVATE_DOCKER
from tests.support.project import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A job started in the background ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path_factory):
    """No test may meet a real key, a real provider, or the developer's settings or Docker daemon."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "BONSAI_PROVIDER", "GITHUB_STEP_SUMMARY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv(
        "DOCKER_HOST", PRIVATE_DOCKER or f"unix://{tmp_path_factory.getbasetemp()}/no-docker.sock"
    )
    monkeypatch.setenv("BONSAI_HOME", str(tmp_path_factory.getbasetemp() / "no-settings"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")
