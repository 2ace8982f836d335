"""Programs on PATH work in a sandbox, and bring nothing private with them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.sandbox.support import write
from tests.support.programs import require


def tool(path, data):
    """A program that needs a file of its installation."""
    write(data, "works\n")
    return write(path, f'#!/bin/sh\ncat "{data}"\n', executable=True)


@pytest.fixture(scope="module")
def machine(tmp_path_factory, choose):
    root = tmp_path_factory.mktemp("machine")
    home, project = root / "home", root / "project"
    node = home / ".nvm/versions/node/v20"
    tool(home / ".pyenv/shims/shimmed", home / ".pyenv/versions/3/lib/data")
    tool(node / "bin/from-nvm", node / "lib/node_modules/npm/data")
    tool(home / "conda/bin/from-conda", home / "conda/ssl/data")
    write(home / "conda/conda-meta/history", "")
    tool(home / ".cargo/bin/rustup", home / ".rustup/settings.toml")
    tool(home / "bin/from-home", home / "bin/data")
    tool(project / "bin/from-project", project / "bin/data")
    tool(root / "opt/bin/linked", root / "opt/share/data")
    (root / "current").symlink_to("opt")
    pipx = home / ".local/share/pipx/venvs/one"
    tool(pipx / "bin/from-pipx", pipx / "lib/python3.11/data")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/from-pipx").symlink_to(pipx / "bin/from-pipx")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    write(next(project.glob(".venv/lib/*/site-packages")) / "installed.py", "print('works')")
    for name in (".ssh/id", ".cargo/credentials.toml", "notes", "lib/x", ".local/share/x", "conda/.condarc"):
        write(home / name)
    for name in ("Gemfile", "lib/answer.rb", ".env", "suite/answer", "suite/share/answer", "suite/bin/.keep"):
        write(project / name, "" if name.endswith(".keep") else "secret\n")
    in_home = (".pyenv/shims", "conda/bin", ".cargo/bin", "bin", ".local/bin", "")
    path = [*(home / name for name in in_home), node / "bin", root / "current/bin", root, "."]
    path += [project / ".venv/bin", project / "bin", project / "suite/bin", project, "/tmp", os.defpath]
    path.append(os.path.dirname(require("bwrap")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", ":".join(map(str, path)))
        for name in ("RUSTUP_HOME", "PYENV_ROOT"):
            patch.delenv(name, raising=False)
        hidden = [project / "suite"]
        return root, choose("bwrap", hidden=hidden), choose("bwrap", mounts=[root, home / ".cargo"])


def test_every_toolchain_works_read_only(machine, open_box):
    root, isolation, _ = machine
    box = open_box(isolation)
    programs = "shimmed from-nvm from-conda rustup from-home from-project linked from-pipx".split()  # noqa: SIM905
    assert {name: box.run(name).output for name in programs} == dict.fromkeys(programs, "works\n")
    assert all(map(isolation.has_program, programs))
    assert box.run("python", "-c", "import installed, sqlite3").output == "works\n"
    assert box.sh("cat $RUSTUP_HOME/settings.toml").output == "works\n"
    assert "Read-only" in box.run("touch", f"{root}/project/.venv/bin/new").output


def test_nothing_private_comes_along(machine, open_box):
    root, isolation, _ = machine
    assert open_box(isolation).sh('grep -rlx secret "$1"', root).output == ""


def test_a_mount_shows_neither_home_nor_keys(machine, open_box):
    root, _, isolation = machine
    found = open_box(isolation).sh('grep -rlx secret "$1"', root).output.split()
    assert found and all(path.startswith(f"{root}/project/") for path in found)


def test_git_finds_no_enclosing_repository_without_a_sandbox(choose, open_box):
    box = open_box(choose("none"))
    subprocess.run(["git", "init", "-q", box.temp.parent], check=True)
    assert box.sh('git rev-parse || git -C ~ rev-parse || git -C "$TMPDIR" rev-parse').exit_code == 128
    assert box.sh("git init -q && git commit -q --allow-empty -m first").exit_code == 0


PROGRAMS = {
    "python3": "python3 -c 'import ssl, multiprocessing as m; m.Lock(); print(42)'",
    "node": "node -e 'new WebAssembly.Memory({initial: 1}); console.log(42)'",
    "cargo": "cargo new -q a && cd a && echo 'fn main(){println!(\"42\")}' >src/main.rs && cargo run -q",
    "javac": "echo 'class A{public static void main(String[] a){'\\\n"
    "'System.out.println(42);}}' >A; java --source 11 A",
    "go": "echo 'package main; func main(){println(42)}' >a.go; go run a.go",
}


@pytest.mark.full
@pytest.mark.parametrize("kind", ["none", "bwrap"])
@pytest.mark.parametrize("program", [name for name in PROGRAMS if shutil.which(name)])
def test_the_machines_real_toolchains_work_under_the_limits(kind, program, choose, open_box):
    assert open_box(choose(kind)).sh(PROGRAMS[program], timeout=180).output == "42\n"
