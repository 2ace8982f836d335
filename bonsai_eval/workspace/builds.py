"""What a test command compiles in the starting state, made once in a run and lent to each trial's grader.

No agent sees it. Only what cannot be stale is lent: the bytecode of unchanged files, compiled crates from
outside the worktree, and the caches that Go and rustc check against the source's content.
"""

import json
import os
import re
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.layout import GO_BUILD_CACHE, KeptHome
from bonsai_eval.tree import OwnedTree, join, kind_of, remove_tree, split
from bonsai_eval.workspace.caches import store
from bonsai_eval.workspace.caches.cargo import outside_packages
from bonsai_eval.workspace.disk import free_bytes
from bonsai_eval.workspace.fixture import Listing
from bonsai_eval.workspace.replica import Replica
from bonsai_eval.workspace.snapshot import Snapshot, stamp_of
from bonsai_eval.workspace.workspace import Workspace

MAX_BYTES = 4 * 2**30
_BYTECODE_SECS = 10  # Imports are over by then, and unittest cannot be told to run no test.
# This comes before the command, and has the runners load or compile their tests and run none.
_NO_TESTS = """export PYTEST_ADDOPTS=--collect-only GOFLAGS="$GOFLAGS -exec=true"
"""
_NO_RUST_TESTS = """export "CARGO_TARGET_$(rustc -vV | sed -n 's/^host: //p' | tr a-z.- A-Z__)_RUNNER=true"
"""
_IN_HOME = (GO_BUILD_CACHE, "go/pkg/mod", ".cargo/registry", ".cargo/git", ".cargo/.global-cache")
_BYTECODE = re.compile(r"(.*?)__pycache__/([^/.]+)\.cpython-\d+(?:-pytest-[\w.]+)?\.pyc")
_UNIT = re.compile(r"(?:^|/)(?:\.fingerprint|build|deps)/([^/]+)-([0-9a-f]{16})\b")
# These can change what unchanged sources compile to.
_SETTINGS = re.compile(
    r"(?:^|/)(?:\.cargo/config(?:\.toml)?|\.?pytest\.\w+|pyproject\.toml|setup\.cfg|tox\.ini)$"
)
# Go's cache does not notice a change to a header in another folder, which cgo and assembly may include.
_INCLUDES = re.compile(rb'^[ \t]*(?:(?:import\b[ \t(]*)?"C"(?![,:])|#\s*include\s*"[^"]*/)', re.MULTILINE)
_PRINT_IF_QUIET = """import sys
for path in sys.stdin.buffer.read().split(b"\\0"):
    try:
        with open(path, "rb") as file:
            compile(file.read(), "", "exec")
    except Exception:
        continue
    sys.stdout.buffer.write(path + b"\\0")
"""
_LOADED: WeakValueDictionary[tuple[Path, int], Snapshot] = WeakValueDictionary()


def lend_build(
    workspace: Workspace,
    command: Command,
    identity: object,
    fork: Callable[[], AbstractContextManager[Workspace]],
    cancel: CancelToken,
    *,
    runners: set[str],
    in_worktree: bool,
) -> None:
    """Get the workspace ready for the command. The first trial to ask builds it in a `fork` of its own.

    `in_worktree` says that the command does nothing but test, and so cannot notice files that are put there.
    """
    worktree = workspace.worktree
    state = worktree.replica.snapshot
    builds, key = state.folder.parent / "builds", store.key_of(state.folder, command.argv, identity)
    folder = builds / key
    # Whatever goes wrong here, the command can still compile for itself.
    with suppress(OSError, Fault):
        builds.mkdir(exist_ok=True)
        with store.using(folder):
            if not folder.is_dir():
                with store.building(builds, key, cancel):
                    if not folder.is_dir():
                        with fork() as start:
                            _build(start, _without_tests(command, runners), folder, cancel, in_worktree)
                        store.trim(builds, MAX_BYTES)
            os.utime(folder)
            changed, is_disguised = _differences(worktree.replica)
            if (folder / "home/index").exists() and not is_disguised:
                workspace.restart(home=KeptHome(worktree.copy_of(_load(folder / "home"))))
            if (folder / "work/index").exists():
                lent, folders = _load(folder / "work"), json.loads((folder / "folders.json").read_bytes())
                stale = {path for path in lent.nodes if _source_of(path) in changed}
                if any(map(_SETTINGS.search, changed)):  # Python's own bytecode depends on none.
                    folders = [path for path in folders if path.endswith("__pycache__")]
                    stale.update(path for path in lent.nodes if _source_of(path) and "-pytest-" in path)
                worktree.lend(lent, folders, without=stale)


def _load(folder: Path) -> Snapshot:
    key = folder, (folder / "index").stat().st_mtime_ns  # It may have been removed for room, and made again.
    return _LOADED.get(key) or _LOADED.setdefault(key, Snapshot.load(folder))


def _without_tests(command: Command, runners: set[str]) -> Command:
    script = _NO_TESTS + (_NO_RUST_TESTS if "cargo" in runners else "") + 'exec "$@"'
    seconds = command.timeout if runners & {"go", "cargo"} else _BYTECODE_SECS
    return replace(command, argv=["/bin/sh", "-c", script, "sh", *command.argv], timeout=seconds)


def _differences(replica: Replica) -> tuple[set[str], bool]:
    """The paths that may differ from the starting state's, and whether one does at its old size and time.

    Go takes a file's imports from its cache if those two are the same.
    """
    changed, is_disguised = set(), False
    with OwnedTree(replica.root) as tree:
        for path, now in replica.scan(tree, settle=False).suspects.items():
            node = replica.snapshot.nodes.get(path)
            if (
                now
                and node
                and node.kind == "file"
                and (now.st_size, now.st_mtime_ns) == (node.size, node.mtime_ns)
            ):
                if now.st_mode == stat.S_IFREG | node.mode and tree.digest(path, node.size) == node.digest:
                    continue
                is_disguised = True
            changed.add(path)
    return changed, is_disguised


def _source_of(path: str) -> str | None:
    found = _BYTECODE.fullmatch(path) if path.endswith(".pyc") else None
    return found and f"{found[1]}{found[2]}.py"


def _build(start: Workspace, command: Command, folder: Path, cancel: CancelToken, in_worktree: bool) -> None:
    """Run the command offline and without secrets, and keep what it compiled. `folder` is always made."""
    draft = folder.with_suffix(".unfinished")
    remove_tree(draft)
    draft.mkdir()
    try:
        start.variables = {}
        start.restart(network="deny")
        planted, root_inside = _listing(start.sandbox.home, ""), start.sandbox.root
        start.run(command, cancel)
        start.end_commands()
        start.check_disk()
        if start.home and not _go_may_include_headers(start.worktree.replica.snapshot):
            _keep(start.home.folder, _in_home(start.home.folder, planted), draft / "home")
        if in_worktree:
            found = dict(_in_worktree(start.worktree.replica, root_inside))
            (draft / "folders.json").write_text(json.dumps(list(found)))
            _keep(
                start.root,
                {path: now for each in found.values() for path, now in each.items()},
                draft / "work",
            )
    except (OSError, Fault):
        remove_tree(draft)
        draft.mkdir()
    cancel.check()
    draft.rename(folder)


def _go_may_include_headers(state: Snapshot) -> bool:
    own = (path for path, node in state.nodes.items() if node.kind == "file" and "vendor/" not in path)
    return any(_INCLUDES.search(state.read(path)) for path in own if path.endswith((".go", ".s")))


def _in_home(home: Path, planted: Listing) -> Listing:
    """The seeds and what the toolchains added to them, or nothing if the command changed a seed."""
    now = _listing(home, "")
    for path, status in planted.items():
        if path not in now or (kind_of(status) != "folder" and stamp_of(status) != stamp_of(now[path])):
            return {}
    if any(path.startswith(f"{GO_BUILD_CACHE}/") for path in now):
        # As `go clean -testcache` does: no result of a test is taken from this cache.
        with OwnedTree(home) as tree:
            expiry = f"{GO_BUILD_CACHE}/testexpire.txt"
            with open(tree.make_file(expiry, 0o644), "w") as file:
                file.write(f"{time.time_ns()}\n")
            now[expiry] = os.lstat(home / expiry)
    prefixes = tuple(f"{folder}/" for folder in _IN_HOME)
    return {
        path: status for path, status in now.items() if path in planted or f"{path}/".startswith(prefixes)
    }


def _in_worktree(replica: Replica, root_inside: str) -> Iterator[tuple[str, Listing]]:
    """Each folder to lend, with the files that it is to hold."""
    state, root = replica.snapshot, replica.root
    changed, _ = _differences(replica)
    unchanged = {path for path, node in state.nodes.items() if node.kind == "file"} - changed
    yield from _bytecode(root, {path for path in unchanged if path.endswith(".py")})
    manifests = sorted(path for path in unchanged if split(path)[1] == "Cargo.toml")
    for folder in (split(path)[0] for path in manifests):
        if (target := join(folder, "target")) not in state.nodes and (files := _listing(root, target)):
            outside = outside_packages(root / folder / "Cargo.lock", [root / path for path in manifests])
            units = (found for path in files if "/.fingerprint/" in path and (found := _UNIT.search(path)))
            wanted = {found[2] for found in units if found[1] in outside}
            wanted -= set(_units_that_read(root, root_inside, target, files))
            yield (
                target,
                {path: now for path, now in files.items() if _is_wanted(path[len(target) :], wanted)},
            )


def _bytecode(root: Path, sources: set[str]) -> Iterator[tuple[str, Listing]]:
    """None of a source that compiles with a warning, which loading its bytecode would not repeat."""
    folders = sorted({join(split(path)[0], "__pycache__") for path in sources})
    listings = {folder: _listing(root, folder) for folder in folders}
    if not (compiled := sources & {_source_of(path) for files in listings.values() for path in files}):
        return
    # Another process, since all threads share the filters of warnings.
    check = subprocess.run(
        [sys.executable, "-I", "-S", "-W", "error", "-c", _PRINT_IF_QUIET],
        input=os.fsencode("\0".join(compiled)),
        cwd=root,
        capture_output=True,
    )
    quiet = set(os.fsdecode(check.stdout).split("\0")[:-1])
    for folder, listing in listings.items():
        if files := {path: now for path, now in listing.items() if _source_of(path) in quiet}:
            yield folder, files


def _units_that_read(root: Path, root_inside: str, target: str, files: Listing) -> Iterator[str]:
    """Cargo's units whose list of inputs, or whose build script's output, names a file of the worktree."""
    worktree, below = (re.escape(os.fsencode(path)) for path in (root_inside, target))
    in_worktree = re.compile(rb"%s(?!/%s(?!\S*/\.\./))" % (worktree, below))
    for path, status in files.items():
        is_record = path.endswith((".d", "/output")) and kind_of(status) == "file"
        if is_record and (unit := _UNIT.search(path)) and in_worktree.search((root / path).read_bytes()):
            yield unit[2]


def _is_wanted(path: str, units: set[str]) -> bool:
    """Cargo goes by times, so it gets nothing of the worktree's own crates but rustc's incremental cache."""
    if found := _UNIT.search(path):
        return found[2] in units
    return "/incremental/" in path or path in ("/.rustc_info.json", "/CACHEDIR.TAG")


def _listing(root: Path, top: str) -> Listing:
    """All that is below a folder, or nothing if there is none or it is reached through a link."""
    found, pending = {}, [top] if (root / top).is_dir() and (root / top).resolve() == root / top else []
    while pending:
        with os.scandir(root / (folder := pending.pop())) as entries:
            for entry in entries:
                found[path := join(folder, entry.name)] = entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)
    return found


def _keep(root: Path, files: Listing, folder: Path) -> None:
    if not files or sum(status.st_size for status in files.values()) > min(MAX_BYTES, free_bytes(root) // 16):
        return
    listing = dict(files)
    for path in files:
        while path and (path := split(path)[0]) not in listing:
            listing[path] = os.lstat(root / path)
    folder.mkdir()
    # A read-only folder, as Go makes them, would have to be opened up for every scan.
    Snapshot.take(root, dict(sorted(listing.items())), folder, writable=True)
