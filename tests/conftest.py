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

PROVIDER_SETTINGS = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "AWS_", "AZURE_", "CLOUD_ML_")
NO_METADATA_SERVER = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
os.environ.update(NO_METADATA_SERVER)  # google-auth reads its variable once, on import.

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
        if (
            name.startswith((*PROVIDER_SETTINGS, "BONSAI_PROVIDER", "BONSAI_HISTORY_URL", "GITHUB_"))
            and name not in NO_METADATA_SERVER
        ):
            monkeypatch.delenv(name)
    # The clouds' SDKs would look for credentials in HOME, and then ask a metadata server.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "no-credentials"))
    monkeypatch.setenv(
        "DOCKER_HOST", PRIVATE_DOCKER or f"unix://{tmp_path_factory.getbasetemp()}/no-docker.sock"
    )
    monkeypatch.setenv("BONSAI_HOME", str(tmp_path_factory.getbasetemp() / "no-settings"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")
