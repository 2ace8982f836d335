import os
import shutil

import pytest


def unavailable(what):
    """Skip on a developer's machine; fail in CI, which must install everything."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is missing")


def require(program):
    return shutil.which(program) or unavailable(program)
