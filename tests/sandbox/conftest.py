import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.choose import choose_isolation
from tests.sandbox.support import Box, kinds
from tests.support.programs import ENGINE, require

collect_ignore = [] if kinds("container") else ["test_container.py"]


@pytest.fixture(scope="session")
def image_tar(tmp_path_factory):
    busybox = require("busybox")
    root = tmp_path_factory.mktemp("image")
    (root / "bin").mkdir()
    shutil.copy(busybox, root / "bin/busybox")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")

    subprocess.run(["tar", "--owner=0", "--group=0", "-cf", "image.tar", "bin"], cwd=root, check=True)
    return root / "image.tar"


@pytest.fixture(scope="session")
def image(image_tar):
    """An image of busybox alone, built here."""
    engine, name = require(ENGINE), f"localhost/bonsai-test:{os.getpid()}-{image_tar.parent.name}"
    settings = ["--change=ENV PATH=/bin", f"--change=LABEL name={name}"]  # So that no two share an id.
    subprocess.run([engine, "import", *settings, image_tar, name], check=True)
    yield name
    subprocess.run([engine, "rmi", "--force", name], check=True)


@pytest.fixture(scope="session")
def choose(request):
    def choose(kind, mounts=(), hidden=(), **limits):
        if kind == "bwrap":
            require("bwrap")
        image = request.getfixturevalue("image") if kind == "container" else None
        return choose_isolation(
            kind, image=image, mounts=mounts, hidden=hidden, limits=Limits(**limits), required=True
        )

    return choose


@pytest.fixture(scope="session", params=kinds("none", "bwrap", "container"))
def isolation(request, choose):
    return choose(request.param)


@pytest.fixture
def open_box(tmp_path_factory):
    with ExitStack() as stack:

        def open_box(isolation, **options):
            box = Box(isolation, tmp_path_factory.mktemp("a, b é"), **options)
            stack.callback(box.sandbox.close)
            return box

        yield open_box


@pytest.fixture
def box(isolation, open_box):
    return open_box(isolation)


@pytest.fixture(scope="module")
def shared(isolation, tmp_path_factory):
    """One sandbox for the tests that leave it as they found it."""
    box = Box(isolation, tmp_path_factory.mktemp("shared"))
    yield box
    box.sandbox.close()
