import os

import pytest

CALLS = {
    "read": {},
    "write": {"content": "mine"},
    "edit": {"old_string": "secret", "new_string": "mine"},
    "grep": {"pattern": "secret", "mode": "content"},
    "glob": {"pattern": "*"},
}


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("secret")
    return tmp_path / "outside"


@pytest.fixture
def desk(open_desk, outside):
    desk = open_desk({"d/inner": "open\n"}, autonomy="auto-accept")
    os.symlink(outside, desk.root / "folder-link")
    os.symlink(outside / "file", desk.root / "file-link")
    os.symlink(outside / "new", desk.root / "dangling")
    return desk


@pytest.mark.parametrize("tool", CALLS)
def test_no_file_tool_leaves_the_worktree(desk, outside, tool):
    upwards = os.path.relpath(outside / "file", desk.root)
    for path in (
        upwards,
        f"d/../{upwards}",
        str(outside / "file"),
        "folder-link/file",
        "file-link",
        "dangling",
    ):
        assert "outside the worktree" in desk(tool, path=path, **CALLS[tool]).text
        assert desk.status == "refused"
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"file": "secret"}


def test_searches_follow_no_link_and_no_pattern_out(desk, outside):
    assert desk("grep", pattern="secret").text.startswith("No matches")
    assert desk("glob", pattern="**/file").text.startswith("No matches")
    for pattern in ("../*", f"{outside}/*", "folder-link/*"):
        assert "outside the worktree" in desk("glob", pattern=pattern).text


def test_commands_neither_start_nor_remove_outside(desk, outside):
    assert "outside the worktree" in desk("bash", command="ls", workdir="folder-link").text
    assert "outside the worktree" in desk("bash", command="rm folder-link/file").text
    assert (outside / "file").exists()
    assert desk("bash", command="rm d/inner").ok and not (desk.root / "d/inner").exists()


def test_roundabout_paths_that_stay_inside_work(desk):
    assert desk("read", path=f"{desk.workspace.sandbox.root}/d/../d/inner").text == "1\topen"


def test_a_pipe_is_never_opened(desk):
    os.mkfifo(desk.root / "pipe")
    assert "not a regular file" in desk("read", path="pipe").text
    assert "not a regular file" in desk("write", path="pipe", content="x").text
    assert desk("grep", pattern="open").text == "d/inner"
