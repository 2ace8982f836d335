"""Whatever is done to a fork, the change set is exact and the next fork equals the first."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from bonsai_eval.workspace import replica
from tests.workspace.nursery import state_of

NAMES = ["a.txt", "b.txt", "src", "deep", "new", "A.TXT", "é", os.fsdecode(b"\xff\n")]


def clear(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def edit_in_secret(path, chance):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(chance.randbytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def swap(first, second, spare):
    if not (first.is_relative_to(second) or second.is_relative_to(first)):
        first.rename(spare)
        second.rename(first)
        spare.rename(second)


def change_directly(root, chance):
    paths = sorted(root.rglob("*"))
    folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    place = chance.choice(folders) / chance.choice(NAMES)
    moves = [
        lambda: edit_in_secret(chance.choice(files), chance),
        lambda: (file := chance.choice(files)).write_bytes(file.read_bytes()),
        lambda: chance.choice(files).chmod(chance.choice([0o644, 0o755, 0o600])),
        lambda: chance.choice(folders[1:]).chmod(chance.choice([0o755, 0o700])),
        lambda: os.utime(chance.choice(files + folders), (5, 5)),
        lambda: chance.choice(paths).rename(place),
        lambda: swap(chance.choice(paths), chance.choice(paths), root / "spare"),
        lambda: os.link(chance.choice(files), place),
        lambda: clear(chance.choice(paths)),
        lambda: (clear(place), place.symlink_to(chance.choice([*NAMES, "..", "../src"]))),
        lambda: (clear(place), place.mkdir()),
        lambda: (clear(place), place.write_bytes(chance.randbytes(chance.randrange(6)))),
    ]
    chance.choice(moves)()


def change_through_files(workspace, chance):
    path = "/".join(chance.choices(NAMES, k=chance.randint(1, 3)))
    workspace.files.write(path, chance.choice([b"aaaa", b"bbbb", b"", b"other"]))


def change(workspace, chance, directly):
    if directly:
        workspace.worktree.replica.expose()  # As running a command does, without the wait for one.
    for _ in range(chance.randrange(10)):
        with suppress(OSError, IndexError):
            if directly and chance.random() < 0.8:
                change_directly(workspace.root, chance)
            else:
                change_through_files(workspace, chance)


@pytest.mark.parametrize("number", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in (5, 7))])
def test_random_changes(nursery, monkeypatch, number):
    monkeypatch.setattr(replica, "WATCHED_FROM", 0)
    chance = random.Random(number)
    (nursery.fixture / "empty").mkdir()
    (nursery.fixture / "link").symlink_to("src/b.txt")
    (nursery.fixture / "src/b.txt").chmod(0o755)
    seed = nursery.seed()
    pristine, start = state_of(nursery.fixture, times=True), state_of(nursery.fixture)
    roots, changed = set(), 0
    for _ in range(75):
        workspace = nursery.fork(seed)
        roots.add(workspace.root)
        assert state_of(workspace.root, times=True) == pristine
        if number % 2:
            workspace.worktree.replica.watch()
        if watch := workspace.worktree.replica._watch:
            watch.restart([])  # Or the reading of every file, just above, would count as touching it.
        for _ in range(2):
            change(workspace, chance, directly=chance.random() < 0.5)
            so_far = workspace.changes()
        final = state_of(workspace.root)
        changes = workspace.freeze()
        expected = sorted(path for path in {*start, *final} if start.get(path) != final.get(path))
        assert [c.path for c in changes] == [c.path for c in so_far] == expected
        assert all(c.before.content == start[c.path][1] for c in changes if c.before)
        changed += len(changes)

        change(workspace, chance, directly=chance.random() < 0.5)  # What graders leave behind.
        nursery.forks.release(workspace)
        rebuilt = nursery.fork(seed)
        assert state_of(rebuilt.root, times=True) == pristine
        assert rebuilt.apply(changes) == ()
        assert state_of(rebuilt.root) == final
        nursery.forks.release(rebuilt)
    assert len(roots) == 1
    assert changed > 200
