"""Under root, run the shipped suites again in bubblewrap as an ordinary user."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.sandbox.test_ordinary_user import pytestmark, user  # noqa: F401
from tests.support.programs import require
from tests.support.project import REPOSITORY

SUITES = ("m2_10", "release_gating", "language_acceptance", "task_todo", "read_efficiency")


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def within_reach(user, prefix, name):  # noqa: F811
    """The `bin` of an installation, or of a twin if it lies where the user cannot go, as in root's home."""
    if not user.can_read(prefix):
        bulk = shutil.ignore_patterns("doc", "site-packages")
        prefix = shutil.copytree(prefix, user.home / name, True, bulk, link_or_copy)
    return f"{prefix}/bin"


def test_the_shipped_suites_pass(user):  # noqa: F811
    require("bwrap")
    require("cargo-clippy")
    prefixes = {
        "rust": subprocess.check_output([require("rustc"), "--print", "sysroot"], text=True).strip(),
        "go": subprocess.check_output([require("go"), "env", "GOROOT"], text=True).strip(),
        "node": Path(require("node")).resolve().parents[1],
    }
    python = f"/usr/bin/python{sysconfig.get_python_version()}"
    if not os.path.exists(python):
        prefixes["python"], python = sys.base_prefix, "python3"
    path = [within_reach(user, prefix, name) for name, prefix in prefixes.items()]
    user.env["PATH"] = ":".join([*sorted(path, key=lambda folder: folder == "/usr/bin"), user.env["PATH"]])
    source = user.readable(REPOSITORY, "source")
    user.env["PYTHONPATH"] = f"{source}:{user.readable(sysconfig.get_path('purelib'), 'packages')}"
    for suite in SUITES:
        flags = ["--suite", suite, "--sandbox", "bwrap", "--json", "--fail-on-task-failure"]
        done = user.run(python, "-m", "bonsai_eval", "eval", *flags, cwd=user.home)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["isolation"]["kind"] == "bwrap"
