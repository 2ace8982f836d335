import itertools
import os
import subprocess

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command
from tests.support.programs import HAS_CONTAINERS

_numbers = itertools.count()


def kinds(*names):
    return [
        pytest.param(name, marks=[pytest.mark.full] if name == "container" else [])
        for name in names
        if name != "container" or HAS_CONTAINERS
    ]


class Box:
    def __init__(self, isolation, folder, network="deny", extra_mounts=(), seeds=()):
        self.worktree, self.temp = folder / "temp/worktree", folder / "temp"
        self.worktree.mkdir(parents=True)
        self.sandbox = isolation.open(self.worktree, self.temp, network, extra_mounts, seeds)

    def run(self, *argv, timeout=60, cancel=None, **options):
        return self.sandbox.run(Command(argv, timeout, **options), cancel or CancelToken())

    def sh(self, script, *arguments, **options):
        return self.run("sh", "-c", script, "sh", *map(str, arguments), **options)


class Sleeper:
    """A command that can be told from every other on the machine."""

    def __init__(self):
        self.text = f"sleep 300.{os.getpid()}{next(_numbers):04}"

    def __str__(self):
        return self.text

    @property
    def running(self):
        listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], errors="replace")
        return [line.strip() for line in listing.splitlines()].count(self.text)


def write(path, text="secret\n", executable=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if executable else 0o644)
    return path
