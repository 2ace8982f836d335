from pathlib import Path

import pytest

from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.tree import remove_tree
from tests.sandbox.support import write
from tests.support.programs import require
from tests.support.project import task


def pick(requested, *, required=True, image=None, mounts=(), hidden=()):
    return choose_isolation(
        requested, image=image, mounts=mounts, hidden=hidden, limits=Limits(), required=required
    )


def test_auto_prefers_bubblewrap():
    require("bwrap")
    assert pick("auto", required=False).kind == "bwrap"


@pytest.mark.parametrize("cause", ["not installed", "no user namespaces"])
def test_without_bubblewrap_only_an_optional_auto_goes_on(cause, tmp_path, monkeypatch):
    if cause != "not installed":
        write(tmp_path / "bwrap", f"#!/bin/sh\necho {cause} >&2; exit 1", executable=True)
    monkeypatch.setenv("PATH", str(tmp_path))
    described = pick("auto", required=False).describe()
    assert described["kind"] == "none" and cause in described["fallback"]
    for requested, required in (("auto", True), ("bwrap", False)):
        with pytest.raises(BonsaiError, match=f"{cause}.*--sandbox none"):
            pick(requested, required=required)


def test_a_container_needs_an_image_and_an_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BonsaiError, match="needs an image"):
        pick("container")
    with pytest.raises(BonsaiError, match="needs Podman or Docker"):
        pick("auto", image="any")


def test_an_impossible_mount_is_refused(tmp_path):
    causes = {tmp_path / "absent": "does not exist", tmp_path: "must not see", Path("/"): "has its own"}
    for mount, cause in causes.items():
        with pytest.raises(BonsaiError, match=cause):
            pick("auto", required=False, mounts=[mount], hidden=[tmp_path])


def test_a_sandbox_that_never_started_is_a_fault(choose, open_box, tmp_path):
    box = open_box(choose("bwrap"), extra_mounts=[Mount(tmp_path / "absent")])
    with pytest.raises(Fault, match="cannot start"):
        box.run("true")


@pytest.mark.parametrize("kind", ["none", "bwrap"])
def test_a_locked_worktree_is_no_fault_for_the_next_sandbox(kind, choose, open_box):
    box = open_box(choose(kind))
    box.worktree.chmod(0)
    assert box.run("ls").exit_code in (0, 126)  # Root is not locked out without a sandbox.
    box.worktree.chmod(0o700)


def test_a_very_deep_tree_is_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(1500):
        Path("deep").mkdir()
        monkeypatch.chdir("deep")
    monkeypatch.chdir(tmp_path)
    remove_tree(tmp_path / "deep")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("engine", ["absent", "lacks the image"])
@pytest.mark.full
def test_a_suite_with_an_image_runs_nothing_on_the_host(engine, project, tmp_path):
    programs, escaped = tmp_path / "bin", tmp_path / "escaped"
    programs.mkdir()
    for name in ("sh", "git", "touch"):
        (programs / name).symlink_to(require(name))
    if engine != "absent":
        write(programs / "podman", '#!/bin/sh\necho podman; [ "$1" != image ]', executable=True)
    touching = task(setup=f"touch {escaped}", graders=[{"type": "test-pass", "command": f"touch {escaped}"}])
    env = {"PATH": str(programs)}
    earlier = project.run(task(), env=env).folder
    project.suite(touching, image="localhost/absent:1")
    for command in (["--suite", "suite.toml"], ["prove", "--suite", "suite.toml"], ["regrade", earlier]):
        result = project.bonsai("eval", *command, env=env)
        assert result.code == 1 and "runs only in that image" in result.stderr, result.stderr
    assert not escaped.exists()
    assert project.bonsai("eval", "--suite", "suite.toml", "--sandbox", "none", env=env).code == 0
    assert escaped.exists()
