import os
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from bonsai_eval.workspace.files import OutsideWorktree, TooLarge
from tests.workspace.nursery import summary, write_files


@pytest.fixture
def workspace(nursery):
    nursery.write({".gitignore": "build/\n", "build/out": "", "run.sh": ""})
    (nursery.fixture / "run.sh").chmod(0o755)
    write_files(nursery.folder, {"outside/secret": "secret"})
    workspace = nursery.fork()
    links = {"out": nursery.folder / "outside", "up": "..", "in": "src/deep", "loop": "loop"}
    for name, target in {**links, "absolute": workspace.root / "src"}.items():
        (workspace.root / name).symlink_to(target)
    os.mkfifo(workspace.root / "pipe")
    return workspace


@pytest.mark.parametrize(
    "path", ["../x", "src/../../work/a.txt", "{root}-twin/x", "{outside}", "out/secret", "up/x"]
)
def test_no_path_leads_out(nursery, workspace, path):
    path = path.format(root=workspace.root, outside=nursery.folder / "outside/secret")
    files = workspace.files
    for use in (
        files.resolve,
        files.kind,
        files.touch,
        lambda p: files.read(p, 9),
        lambda p: files.write(p, b""),
    ):
        with pytest.raises(OutsideWorktree):
            use(path)
    assert (nursery.folder / "outside/secret").read_text() == "secret"


@pytest.mark.parametrize(
    ("path", "canonical"),
    [
        ("", "."),
        ("{root}", "."),
        ("{root}/src//./b.txt", "src/b.txt"),
        ("in/../b.txt", "src/b.txt"),
        ("absolute/new/file", "src/new/file"),
        ("\udcc3\udca9", "é"),
    ],
)
def test_paths_inside_resolve(workspace, path, canonical):
    assert workspace.files.resolve(path.format(root=workspace.root)) == canonical


@pytest.mark.parametrize(
    "path", ["pipe", "loop", "src", ".", "a.txt/x", "a\0b", "\ud800", "x" * 300, "d/" * 200]
)
def test_what_is_no_file_is_an_error_at_once(workspace, path):
    with pytest.raises(OSError):
        workspace.files.read(path, 9)
    with pytest.raises(OSError):
        workspace.files.write(path, b"")


def test_kinds(workspace):
    kinds = {
        ".": "folder",
        "in": "symlink",
        "in/c.txt": "file",
        "pipe": "special",
        "no/x": None,
        "a.txt/x": None,
    }
    assert {path: workspace.files.kind(path) for path in kinds} == kinds


def test_reading_has_a_limit(workspace):
    assert workspace.files.read("a.txt", 4) == b"aaaa"
    with pytest.raises(TooLarge):
        workspace.files.read("a.txt", 3)


def test_writing_keeps_the_mode_and_makes_folders(workspace):
    for path in ("run.sh", "a.txt", "x/y/z"):
        workspace.files.write(path, b"1")
        assert workspace.files.read(path, 9) == b"1"
    modes = {change.path: change.after.mode for change in workspace.freeze()}
    assert modes == {"run.sh": 0o755, "a.txt": 0o644, "x": 0o755, "x/y": 0o755, "x/y/z": 0o644}


def test_walking(workspace):
    def paths(start, skip_ignored):
        return [path for path, _ in workspace.files.walk(start, skip_ignored=skip_ignored)]

    write_files(workspace.root, {".git/HEAD": "", "src/x.pyc": ""})
    assert paths("src", True) == ["src/b.txt", "src/deep", "src/deep/c.txt"]
    assert set(paths(".", False)) - set(paths(".", True)) == {"build", "build/out", "src/x.pyc"}
    assert not [path for path in paths(".", False) if path.startswith((".git/", "out/", "in/"))]
    assert paths("build", True) == ["build/out"]
    assert paths("a.txt", True) == ["a.txt"]


def test_a_folder_swapped_for_a_link_in_mid_call_is_no_way_out(nursery, workspace):
    root, done = workspace.root, threading.Event()
    write_files(root, {"real/secret": "inside"})

    def swap():
        while not done.is_set():
            for name in ("real", "out"):
                with suppress(OSError):
                    os.rename(root / name, root / "door")
                    os.rename(root / "door", root / name)

    thread = threading.Thread(target=swap)
    thread.start()
    try:
        for _ in range(2000):
            with suppress(OSError):
                assert workspace.files.read("door/secret", 9) == b"inside"
                workspace.files.write("door/secret", b"inside")
    finally:
        done.set()
        thread.join()
    assert (nursery.folder / "outside/secret").read_text() == "secret"


def test_a_link_that_appears_after_resolving_is_not_followed(nursery, workspace, monkeypatch):
    monkeypatch.setattr("bonsai_eval.workspace.files.resolve_within", lambda root, path, alias: path)
    (workspace.root / "direct").symlink_to(nursery.folder / "outside/secret")
    for path in ("out/secret", "direct"):
        with pytest.raises(OSError):
            workspace.files.read(path, 9)
        with pytest.raises(OSError):
            workspace.files.write(path, b"")


def test_a_database_and_its_journal_are_noticed(nursery):
    workspace = nursery.fork()
    with closing(sqlite3.connect(workspace.files.touch("x.db"))) as database:
        database.executescript("pragma journal_mode = persist; create table t (a)")
    assert summary(workspace.freeze()) == {"x.db": "added", "x.db-journal": "added"}
