"""What `setup` made, kept between runs. It is used again wherever all that it looked at is the same."""

import hashlib
import json
import os
import posixpath
import re
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox import tracer
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.sandbox.environment import Inherited
from bonsai_eval.sandbox.indexes import IndexSettings
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.supervised import PYTHON
from bonsai_eval.sandbox.tracer import CHANGING, CONTENT, EXISTS, LISTING, STATUS, TREE
from bonsai_eval.tree import split
from bonsai_eval.workspace.caches import store
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.ignore import is_disposable
from bonsai_eval.workspace.snapshot import Node, Pack, Snapshot, chunks_of

if TYPE_CHECKING:
    from bonsai_eval.sandbox.container import Container

MAX_BYTES = 8 * 2**30
MAX_AGE_SECS = 7 * 86_400  # What a package index serves cannot be watched.
_FORMAT = 3
_REPORT = ".bonsai-trace"
# What seeds are made from, in setup's HOME. The rest, with its settings and logs, may hold secrets.
_DOWNLOADS = (
    *(".cargo/registry/cache", ".cargo/registry/index", ".cargo/git/db"),
    *(".npm/_cacache/content-v2", "go/pkg/mod/cache/download"),
)
_NOT_INPUTS = ("/proc/", "/sys/", "/dev/", "/bonsai/", "/etc/hosts/", "/etc/hostname/", "/etc/resolv.conf/")
# A step that gives the same result on any day, since a lock file pins all that it fetches.
_LOCKED_STEP = re.compile(
    r"(?:\S*/)?(?:(?:\.|source) \S+/activate$|python[\d.]* -m venv|uv venv|npm ci|go mod download"
    r"|(?:pnpm|yarn|uv sync|cargo fetch)(?: install)?(?= .*--(?:frozen|locked|immutable))(?: -\S+)+$"
    r"|(?:python[\d.]* -m |uv )?pip[\d.]* install(?= .*--require-hashes))(?: \S+)*"
)
# These follow a lock file if there is one.
_LOCKS = {
    "npm": "package-lock.json",
    "pnpm": "pnpm-lock.yaml",
    "yarn": "yarn.lock",
    "uv": "uv.lock",
    "cargo": "Cargo.lock",
}
_FROM_LOCK = re.compile(
    r"((?:p?npm|yarn)(?= install)|uv(?= sync)|cargo(?= fetch)) \w+(?: --(?!up|re|no-\S*lock|global)\S+)*"
)
_PIP_INSTALL = re.compile(r"(?:\S*/)?(?:python[\d.]* -m |uv )?pip[\d.]* install( .*)")
_REQUIREMENTS = re.compile(r" (?:-r|--requirement)[ =](\S+)")
_QUIET = re.compile(r"-q+|--(?:quiet|no-[\w-]+|disable-pip-version-check)")
# A line of a requirements file that names one version, or nothing.
_PINNED = re.compile(r"(?:\w[\w.\[\],-]* *===? *[\w.+!-]+ *(?:;[^#]*|\\)?|--hash=\S+ *\\?)? *(?:#.*)?")

Uses = Mapping[str, Sequence[str]]  # Paths, by the tracer's kinds of use.


class Cached(NamedTuple):
    nodes: dict[str, Node]
    anchor: bytes
    home: Path


def only_installs_pinned(setup: str, fixture: Snapshot) -> bool:
    """Whether each step installs versions that it or the fixture names, or prepares for that."""
    folder = "."

    def read(name: str) -> str | None:
        node = fixture.nodes.get(path := posixpath.normpath(posixpath.join(folder, name)))
        return fixture.read(path).decode("utf-8-sig", "replace") if node and node.kind == "file" else None

    for step in filter(None, (" ".join(each.split()) for each in re.split(r"&&|[;\n]", setup))):
        if not re.fullmatch(r"[\w ./=-]*", step):
            return False
        if step.startswith("cd "):
            folder = posixpath.join(folder, step[3:])
        elif found := _FROM_LOCK.fullmatch(step):
            if not _LOCKED_STEP.fullmatch(step) and read(_LOCKS[found[1]]) is None:
                return False
        elif not _LOCKED_STEP.fullmatch(step):
            if not (found := _PIP_INSTALL.fullmatch(step)):
                return False
            files = [read(name) or "?" for name in _REQUIREMENTS.findall(found[1])]
            named = [word for word in _REQUIREMENTS.sub("", found[1]).split() if not _QUIET.fullmatch(word)]
            lines = (line.strip() for text in files for line in text.splitlines())
            if not all(map(_PINNED.fullmatch, (*named, *lines))):
                return False
    return True


class SetupCache:
    """The entries of one command, with one set of settings, in one kind of sandbox."""

    def __init__(
        self, command: Command, secrets: Mapping[str, str], isolation: Isolation, temp: Path, *, forced: bool
    ) -> None:
        """`forced` keeps a result even though it came from the network or the date."""
        self._forced = forced
        self._command, self._isolation, self._run = command, isolation, temp.resolve().parent
        self._store, self._started_ns = store.store_folder("setups"), time.time_ns()
        settings = IndexSettings(secrets, isolation.kind)
        shown = [mount.host for mount in settings.mounts]
        sandbox: object = Inherited.from_runner()
        if isinstance(isolation, Bubblewrap):
            sandbox = sandbox, isolation.online.steps()
        elif isolation.kind == "container":
            sandbox = isolation.layout
            shown += (mount.host for mount in cast("Container", isolation).mounts)
        else:  # One worktree's path can replace only another as long, and tools look in the folders above.
            sandbox = sandbox, self._run.parent, len(bytes(temp.resolve()))
        files = [
            os.path.join(top, name) for path in shown for top, _, names in os.walk(path) for name in names
        ]
        self._recipe = store.key_of(
            *(_FORMAT, command.argv, command.timeout, sorted(secrets.items()), isolation.describe(), sandbox),
            *(sorted(settings.variables.items()), settings.files, forced),
            _machine_digest({CONTENT: sorted([*map(str, shown), *files])}),
        )

    @property
    def traced_command(self) -> Command:
        if sys.platform != "linux" or self._isolation.kind == "container":
            return self._command
        source = Path(tracer.__file__).read_text(encoding="utf-8")
        return replace(self._command, argv=[PYTHON, "-I", "-S", "-c", source, _REPORT, *self._command.argv])

    @staticmethod
    def may_have_hindered(finished: Finished, home: Path) -> bool:
        """Whether the traced command failed in a way that tracing could explain."""
        return finished.timed_out or (finished.exit_code != 0 and not (home / _REPORT).exists())

    @contextmanager
    def lookup(self, before: Snapshot, pack: Pack, cancel: CancelToken) -> Iterator[Cached | None]:
        """The state after `setup`, with its content added to `pack`. Its HOME lasts for the block.

        While a command has no entry at all, one caller's block runs at a time, since it may make one for all.
        """
        with ExitStack() as stack:
            found = None
            with suppress(OSError):  # The user's cache folder is read-only.
                if not self._entries():
                    stack.enter_context(store.building(self._store, self._recipe, cancel))
                    if self._entries():
                        stack.close()
            for folder in self._entries():
                # A damaged entry is as good as none.
                with suppress(OSError, ValueError, TypeError, LookupError), ExitStack() as held:
                    held.enter_context(store.using(folder))
                    if found := _restore(folder, before, pack):
                        stack.enter_context(held.pop_all())
                        break
            self._started_ns = time.time_ns()
            yield found

    def keep(self, before: Snapshot, after: Snapshot, root: str, home: Path) -> None:
        """Store what the command did in `root`, unless there is no telling what it depended on."""
        changed = {
            path: node for path, node in after.nodes.items() if node[:5] != before.nodes.get(path, ())[:5]
        }
        removed = sorted(before.nodes.keys() - after.nodes.keys())
        with suppress(OSError, ValueError):  # The user's cache folder is read-only, or full.
            if self._isolation.kind == "container":  # The image and the mounts are in the recipe.
                inside, outside = {TREE: [""]}, dict[str, list[str]]()
            else:
                uses = json.loads((home / _REPORT).read_bytes())
                if uses.pop(CHANGING) and not self._forced:
                    return
                inside, outside = self._split(uses, root)
                inside[CONTENT] += [*changed, *removed]
                inside = _shortened(inside, before.nodes)
            if any(
                _changed_since(path, self._started_ns)
                for path in (*outside.get(CONTENT, ()), *outside.get(TREE, ()))
            ):
                return  # It changed the machine, or a tool was upgraded meanwhile.
            with store.adding(self._store, f"{self._recipe}-{time.time_ns()}", MAX_BYTES) as folder:
                with Pack(folder / "pack").appending() as add, after.open_pack() as source:
                    nodes = {
                        path: _moved(node, add(chunks_of(node, source))) for path, node in changed.items()
                    }
                _write(folder / "worktree.json", inside, _worktree_digest(inside, before.nodes))
                _write(folder / "machine.json", outside, _machine_digest(outside))
                _write(folder / "result.json", nodes, removed, os.fsdecode(after.anchor))
                _write(
                    folder / "digests.json",
                    *(content_digest(folder / name) for name in ("result.json", "pack")),
                )
                for name in _DOWNLOADS:
                    if (home / name).is_dir() and (home / name).resolve() == home / name:
                        os.renames(home / name, folder / "home" / name)
                for addresses in folder.glob("home/.cargo/git/db/*/FETCH_HEAD"):
                    addresses.unlink()

    def _entries(self) -> list[Path]:
        """Those that are not too old, the newest first."""
        oldest = time.time_ns() - MAX_AGE_SECS * 10**9
        folders = (path for path in self._store.glob(f"{self._recipe}-*") if not path.suffix)
        return sorted((path for path in folders if int(path.name.partition("-")[2]) > oldest), reverse=True)

    def _split(self, uses: Uses, root: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The paths in the worktree, relative to it, and those on the machine."""
        inside: dict[str, list[str]] = {use: [] for use in uses}
        outside: dict[str, list[str]] = {use: [] for use in uses}
        for use, paths in uses.items():
            for path in sorted(paths):
                if f"{path}/".startswith(f"{root}/"):
                    inside[use].append(path[len(root) + 1 :])
                elif not (
                    f"{path}/".startswith((*_NOT_INPUTS, f"{self._run}/"))
                    or path in ("/", "/tmp")
                    or any(map(is_disposable, path.split("/")[-2:]))
                ):
                    outside[use].append(path)
        return inside, outside


def _restore(folder: Path, before: Snapshot, pack: Pack) -> Cached | None:
    uses, digest = json.loads((folder / "worktree.json").read_bytes())
    if _worktree_digest(uses, before.nodes) != digest:
        return None
    uses, digest = json.loads((folder / "machine.json").read_bytes())
    if _machine_digest(uses) != digest:
        return None
    of_result, of_pack = json.loads((folder / "digests.json").read_bytes())
    if content_digest(folder / "result.json") != of_result:
        return None
    changed, removed, anchor = json.loads((folder / "result.json").read_bytes())
    nodes = dict(before.nodes)
    for path in removed:
        del nodes[path]
    pack.adopt(folder / "pack", of_pack, (tuple(fields[3:6]) for fields in changed.values() if fields[4]))
    for path, (kind, mode, mtime_ns, _, digest, *_) in changed.items():
        nodes[path] = Node(kind, mode, mtime_ns, *(pack.stored[digest] if digest else ()))
    os.utime(folder)
    return Cached(dict(sorted(nodes.items())), os.fsencode(anchor), folder / "home")


def _moved(node: Node, stored: tuple[int, str, int]) -> Node:
    return node if node.kind == "folder" else Node(node.kind, node.mode, node.mtime_ns, *stored)


def _write(file: Path, *values: object) -> None:
    file.write_text(json.dumps(values))


def _shortened(uses: Uses, nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    """The same uses. Below a path that is not in the tree, it matters only that it is not."""
    found = defaultdict(set)
    for use, paths in uses.items():
        for path in paths:
            if path in nodes:
                found[use].add(path)
                continue
            while split(path)[0] not in nodes:
                path = split(path)[0]
            found[EXISTS].update((path, split(path)[0]))
    return {use: sorted(paths) for use, paths in found.items()}


def _worktree_digest(uses: Uses, nodes: Mapping[str, Node]) -> str:
    """A digest of all that these uses could learn of a tree."""
    children = defaultdict(list)
    for path in nodes if uses.get(LISTING) or uses.get(TREE) else ():
        if path:
            children[split(path)[0]].append(path)

    def facts(path: str, use: str) -> Iterator[object]:
        node = nodes.get(path)
        yield path, node and (node.kind, node.mode)
        if node and node.kind != "folder" and use != EXISTS:
            yield node.size, node.mtime_ns, use != STATUS and node.digest
        for child in children[path] if use in (LISTING, TREE) else ():
            yield from facts(child, TREE) if use == TREE else [(child, nodes[child].kind)]

    links = [(path, node.digest) for path, node in nodes.items() if node.kind == "symlink"]
    return _digest(
        [links, *(fact for use in sorted(uses) for path in uses[use] for fact in facts(path, use))]
    )


def _machine_digest(uses: Uses) -> str:
    def facts(path: str, use: str) -> object:
        try:
            status = os.stat(path)
            if use == LISTING:
                return sorted(name for name in os.listdir(path) if not is_disposable(name))
        except OSError:
            return None
        if stat.S_ISREG(status.st_mode):
            return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return stat.S_IFMT(status.st_mode)

    return _digest([(path, facts(path, use)) for use in sorted(uses) for path in uses[use]])


def _changed_since(path: str, time_ns: int) -> bool:
    return os.path.isfile(path) and os.stat(path).st_ctime_ns >= time_ns


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
