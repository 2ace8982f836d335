"""Reading commits from a git repository, which is never changed, and whose settings start no program.

Files are read as blobs, so no attribute, filter or line-ending setting alters them.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import EntryKind
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import clip, listed, printable
from bonsai_eval.tree import OwnedTree, join, split
from bonsai_eval.workspace.caches import store
from bonsai_eval.workspace.fixture import check_limits
from bonsai_eval.workspace.ignore import IgnoreRules, is_disposable
from bonsai_eval.workspace.snapshot import LINK_MODE, Node, Pack
from bonsai_eval.workspace.worktree import locked

_MTIME_NS = 946_684_800 * 10**9  # Of every file, so that no time tells which commit this is.
_SYMLINK, _SUBMODULE = "120000", "160000"
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_URL = re.compile(r"[\w+.-]+://|[\w.@-]+:(?!:)")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")


class GitError(BonsaiError):
    """A repository, or something in it, cannot be read."""


class Missing(GitError):
    """The clone lacks these submodules or LFS files."""

    def __init__(self, message: str, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = paths


class Blob(NamedTuple):
    mode: str
    id: str
    repository: "Repository"  # Which may be a submodule's.
    is_lfs: bool = False  # By the commit's attributes.


def run_git(folder: Path, *words: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    with _start(folder, words, env) as process:
        output, errors = process.communicate(stdin)
    if process.returncode:
        raise GitError(printable(clip(errors.decode(errors="replace").strip(), 2000)))
    return output


def _start(folder: Path, words: Sequence[str], env: Mapping[str, str] | None) -> "subprocess.Popen[bytes]":
    offline = {
        "PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())),
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "GIT_ALLOW_PROTOCOL": "",  # Otherwise a partial clone would fetch what it lacks.
        # A submodule's settings name its worktree, which may be gone.
        **({"GIT_DIR": ".", "GIT_WORK_TREE": "."} if _is_module(folder) else {}),
        **dict.fromkeys(("GIT_NO_LAZY_FETCH", "GIT_NO_REPLACE_OBJECTS"), "1"),
        **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"), "1"),
    }
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            [*_GIT, *words], cwd=folder, env=env or offline, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}; install it") from error


def _is_module(folder: Path) -> bool:
    return "modules" in folder.parts and (folder / "objects").is_dir() and (folder / "HEAD").is_file()


def local_folder(location: str, folder: Path) -> Path | None:
    """The folder that a fixture's `git` names. None for a repository on another machine."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path)).resolve()
    return None if _URL.match(location) else (folder / os.path.expanduser(location)).resolve()


@dataclass(frozen=True, slots=True)
class Repository:
    folder: Path  # The top of a clone, or a bare repository.
    git_dir: Path  # Which has the objects.
    name: str  # For messages.

    @classmethod
    def open(cls, location: str, folder: Path, revs: Collection[str] = ("HEAD",)) -> "Repository":
        """Open a folder, or the cache's clone of a URL, which is fetched if `revs` may have moved."""
        if (top := local_folder(location, folder)) is None:
            return _cached_clone(location, revs)
        if not top.is_dir():
            raise GitError(f"there is no folder `{location}`; give its path from the suite file's folder")
        if not ((top / ".git").exists() or (top / "HEAD").is_file()):
            fix = "name the top of a clone, and give a folder inside it as `path`"
            raise GitError(f"`{location}` is not a git repository; {fix}")
        found = os.fsdecode(run_git(top, "rev-parse", "--git-common-dir")[:-1])
        return cls(top, (top / found).resolve(), str(top))

    def git(self, *words: str, stdin: bytes = b"") -> bytes:
        return run_git(self.folder, *words, stdin=stdin)

    def commits(self, revs: Iterable[str]) -> dict[str, str]:
        """The full hash of each rev that names a commit. A CI clone has its branches under `origin/`."""
        revs, found = list(revs), dict[str, str]()
        for prefix in ("", "origin/"):
            if asked := [rev for rev in revs if rev not in found]:
                lines = "".join(f"{prefix}{rev}^{{commit}}\n" for rev in asked).encode()
                try:
                    answers = self.git("cat-file", "--batch-check=%(objectname)", stdin=lines).splitlines()
                except GitError:  # Some revs, such as `@{upstream}`, end git if they name nothing.
                    if len(asked) > 1:
                        found |= {rev: id for each in asked for rev, id in self.commits([each]).items()}
                    continue
                pairs = zip(asked, map(os.fsdecode, answers), strict=True)
                found |= {rev: answer for rev, answer in pairs if _HASH.fullmatch(answer)}
        return found

    def commit(self, rev: str) -> str:
        if found := self.commits([rev]):
            return found[rev]
        raise GitError("; ".join(self.why_not(rev)))

    def why_not(self, rev: str) -> tuple[str, str]:
        """The cause and the fix for a rev that names no commit."""
        fetch = f"git -C {shlex.quote(self.name)} fetch"
        if (self.git_dir / "shallow").exists():
            fix = f"run `{fetch} --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'`"
            return f"the shallow clone lacks `{rev}`", f"{fix}, or give actions/checkout `fetch-depth: 0`"
        return f"`{rev}` names no single commit of {self.name}", "correct it, or fetch that commit"

    def _incomplete(self, what: str) -> GitError:
        fetch = f"git -C {shlex.quote(self.name)} fetch --refetch --no-filter origin"
        return GitError(printable(f"{self.name} lacks {what}, as a partial clone does; run `{fetch}`"))

    def files(
        self, commit: str, path: str = "", only: Collection[str] = (), without: Collection[str] = ()
    ) -> dict[str, Blob]:
        """A commit's files below `path`, by their paths from there, with those of its submodules.

        `only` and `without` name files and folders, from there too. Raises Missing for a submodule.
        """
        top = "" if path == "." else path
        wanted = {top if each == "." else join(top, each) for each in only or (".",)}
        missing: list[str] = []
        found = dict(self._walk(commit, "", wanted, {join(top, each) for each in without}, missing))
        start = len(top) + 1 if top else 0
        if missing:
            update = f"git -C {shlex.quote(self.name)} submodule update --init --recursive"
            fix = f"in a clone at that commit, run `{update}`"
            raise _missing(self, "the submodule", commit, [name[start:] or name for name in missing], fix)
        return {name[start:]: blob for name, blob in found.items() if name[start:]}

    def _walk(
        self, commit: str, prefix: str, wanted: set[str], unwanted: set[str], missing: list[str]
    ) -> Iterator[tuple[str, Blob]]:
        for name, blob in _tree(self, commit).items():
            path = join(prefix, name)
            if unwanted and _is_under(path, unwanted):
                continue
            if blob.mode != _SUBMODULE:
                if _is_under(path, wanted):
                    yield path, blob
            elif _is_under(path, wanted) or any(each.startswith(f"{path}/") for each in wanted):
                if inner := self._submodule(commit, name, blob.id):
                    yield from inner._walk(blob.id, path, wanted, unwanted, missing)
                else:
                    missing.append(path)

    def _submodule(self, commit: str, path: str, id: str) -> "Repository | None":
        """The repository that has a submodule's commit. It may be this one, as in a cluster's copy."""
        places = [self.folder / path, self.folder]
        if modules := _tree(self, commit).get(".gitmodules"):
            settings = os.fsdecode(self.git("config", "-z", "--no-includes", "--list", "--blob", modules.id))
            names = re.findall(rf"submodule\.([^\n]+)\.path\n{re.escape(path)}\0", settings)
            places += [self.git_dir / "modules" / name for name in names if ".." not in name.split("/")]
        for place in places:
            if (place / ".git").exists() or (place / "HEAD").is_file():
                inner = self if place == self.folder else Repository.open(str(place), place)
                if inner.commits([id]):
                    return inner
        return None

    def read(self, blob: Blob) -> bytes:
        return dict(self.contents({blob.id: blob}))[blob.id]

    def contents(self, files: Mapping[str, Blob]) -> Iterator[tuple[str, bytes]]:
        """Each file's path and content. Raises Missing at the end, if the clone lacks LFS files."""
        missing = []
        for path, content in _blobs(files):
            if (stored := _lfs_object(files[path], content)) is None:
                yield path, content
            elif stored.is_file():
                yield path, stored.read_bytes()
            else:
                missing.append(path)
        if missing:
            fix = f"in a clone, run `git -C {shlex.quote(self.name)} lfs fetch --all`"
            raise _missing(self, "the LFS file", "", missing, fix)

    def export(self, files: Mapping[str, Blob], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with OwnedTree(folder) as tree:
            for path, content in self.contents(files):
                tree.locate(path, create=True)
                if files[path].mode == _SYMLINK:
                    tree.make_link(path, content)
                else:
                    with open(tree.make_file(path, _mode(files[path])), "wb") as file:
                        file.write(content)

    def copy_to(self, target: Path, commits: Iterable[str], files: Iterable[Blob]) -> "Repository":
        """A bare repository with these commits' trees and these files, and no history."""
        kind = self.git("rev-parse", "--show-object-format").decode().strip()
        target.mkdir(parents=True)
        run_git(target, "init", "-q", "--bare", "--template=", f"--object-format={kind}")
        blobs = set(files)
        owners = {self, *(blob.repository for blob in blobs)}
        pending, objects = (
            [(self, commit) for commit in set(commits)],
            {owner: set[str]() for owner in owners},
        )
        while pending:
            owner, commit = pending.pop()
            ids = objects.setdefault(owner, set())
            ids.update(_tree_ids(owner, commit))
            for name, blob in _tree(owner, commit).items():
                if blob.mode == _SUBMODULE and (inner := owner._submodule(commit, name, blob.id)):
                    pending.append((inner, blob.id))
                elif split(name)[1] in (".gitattributes", ".gitmodules"):
                    ids.add(blob.id)
        for blob in blobs:
            objects[blob.repository].add(blob.id)
        for owner, ids in objects.items():
            pack = owner.git(
                "pack-objects", "-q", "--stdout", stdin="".join(f"{id}\n" for id in ids).encode()
            )
            run_git(target, "index-pack", "--stdin", stdin=pack)
        pointers = {blob.id: blob for blob in blobs if blob.is_lfs}
        for id, content in _blobs(pointers):
            if stored := _lfs_object(pointers[id], content):
                copy = target / stored.relative_to(pointers[id].repository.git_dir)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(stored, copy)
        return Repository(target, target, self.name)

    def checkouts(self) -> set[Path]:
        """This clone's folder, and those of the other worktrees that share its objects."""
        listing = os.fsdecode(self.git("worktree", "list", "--porcelain"))
        return {self.folder, *map(Path, re.findall(r"(?m)^worktree (.+)$", listing))}

    def private_paths(self) -> list[Path]:
        """Where later commits could be read on this machine, which no sandbox may show."""
        borrowed = re.findall(r"(?m)^alternate: (.+)$", os.fsdecode(self.git("count-objects", "-v")))
        checkouts = self.checkouts()
        programs = {Path(entry).resolve() for entry in os.get_exec_path() if os.path.isabs(entry)}
        programs |= {sign.with_name("bin") for top in checkouts for sign in top.glob("*/pyvenv.cfg")}
        return [
            *(self.git_dir, *checkouts, *map(Path, borrowed)),
            *(path for folder in sorted(programs) for path in _own_code_near(folder, checkouts)),
        ]


def _own_code_near(programs: Path, checkouts: Collection[Path]) -> Iterator[Path]:
    """What a folder of programs would show of a repository: its own scripts, or a copy that was installed."""
    prefix = programs.parent
    is_environment = prefix.name == "node_modules" or any(
        (prefix / sign).exists() for sign in ("pyvenv.cfg", "conda-meta")
    )
    inside = [top for top in checkouts if programs.is_relative_to(top)]
    if inside and not is_environment and _is_tracked_or_built(programs, inside[0]):
        yield programs
    for origin in prefix.glob("lib/python3*/*-packages/*.dist-info/direct_url.json"):
        url = re.search(r'"(?:git\+)?(file://[^"]*)"', origin.read_text(errors="replace"))
        if url and any(map(Path(local_folder(url[1], prefix) or "").is_relative_to, checkouts)):
            record = origin.with_name("RECORD")
            names = re.findall(r"(?m)^[^,]+", record.read_text(errors="replace") if record.is_file() else "")
            tops = {name.partition("/")[0] for name in names} - {"..", "", origin.parent.name}
            yield from (origin.parent, *(origin.parents[1] / top for top in tops))


def _is_tracked_or_built(programs: Path, top: Path) -> bool:
    """Whether a folder is the project's own. Tools installed in a clone are in dot folders."""
    return not any(part.startswith(".") for part in programs.relative_to(top).parts)


def _is_under(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = split(path)[0]
    return path in places


def _missing(repository: Repository, what: str, commit: str, paths: Sequence[str], fix: str) -> Missing:
    names = listed([f"`{path}`" for path in paths]) + (f" of commit {commit[:12]}" if commit else "")
    if _URL.match(repository.name):
        fix = "clone it yourself, with its submodules and LFS files, and give that folder as `git`"
    text = f"{repository.name} lacks {what} {names}; {fix}, or list it in the fixture's `without`"
    return Missing(printable(text), paths)


def _tree_ids(repository: Repository, commit: str) -> list[str]:
    rows = repository.git("ls-tree", "-r", "-d", "-z", commit).split(b"\0")
    ids = [row.split()[2].decode() for row in rows if row.startswith(b"040000")]
    return [commit, repository.git("rev-parse", f"{commit}^{{tree}}").decode().strip(), *ids]


@lru_cache(8)
def _tree(repository: Repository, commit: str) -> dict[str, Blob]:
    try:
        listing = os.fsdecode(repository.git("ls-tree", "-r", "-z", "--full-tree", commit))
    except GitError as error:
        raise repository._incomplete(f"the folders of commit {commit[:12]}") from error
    files = {}
    for row in listing.split("\0")[:-1]:
        facts, _, path = row.partition("\t")
        names = path.split("/")
        if not {"", ".", ".."}.isdisjoint(names):
            raise GitError(printable(f"commit {commit[:12]} has the path `{path}`, which git would refuse"))
        if not any(map(is_disposable, names)):
            mode, _, id = facts.split()
            files[path] = Blob(mode, id, repository)
    attributes = {path: blob for path, blob in files.items() if split(path)[1] == ".gitattributes"}
    patterns = {
        path: b"\n".join(re.findall(rb"(?m)^[ \t]*([^#\s]\S*)[ \t].*\bfilter=lfs\b", text))
        for path, text in _blobs(attributes)
    }
    rules = IgnoreRules(patterns.__getitem__, filter(patterns.get, patterns))
    return {path: b._replace(is_lfs=True) if rules.ignores(path, False) else b for path, b in files.items()}


def _blobs(files: Mapping[str, Blob]) -> Iterator[tuple[str, bytes]]:
    with ExitStack() as stack:
        readers = {
            owner: stack.enter_context(_start(owner.folder, ("cat-file", "--batch"), None))
            for owner in {blob.repository for blob in files.values()}
        }
        for path, blob in files.items():
            reader = readers[blob.repository]
            assert reader.stdin and reader.stdout
            os.write(reader.stdin.fileno(), f"{blob.id}\n".encode())
            header = reader.stdout.readline().split()
            if len(header) != 3 or len(content := reader.stdout.read(int(header[2]))) != int(header[2]):
                raise blob.repository._incomplete(f"the content of `{path}`")
            reader.stdout.read(1)
            yield path, content


def _lfs_object(blob: Blob, content: bytes) -> Path | None:
    if not (blob.is_lfs and (pointer := _LFS_POINTER.match(content))):
        return None
    id = pointer[1].decode()
    return blob.repository.git_dir / "lfs/objects" / id[:2] / id[2:4] / id


def _mode(blob: Blob) -> int:
    return LINK_MODE if blob.mode == _SYMLINK else 0o755 if blob.mode == "100755" else 0o644


def _cached_clone(url: str, revs: Collection[str]) -> Repository:
    """The user's own git settings apply, since they hold the credentials."""
    name = re.sub(r"(?<=://)[^/]*@", "", url)
    ours = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")  # Set in a git hook.
    env = {key: value for key, value in os.environ.items() if key not in ours} | {"GIT_TERMINAL_PROMPT": "0"}
    cloned: list[Path] = []

    def remote(folder: Path, *words: str) -> None:
        quiet = ("-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
        try:
            run_git(folder, *quiet, *words, env=env)
        except GitError as error:
            raise GitError(f"cannot fetch {name}: {str(error).replace(url, name)}") from None

    def clone(folder: Path) -> bool:
        remote(folder, "clone", "-q", "--bare", "--template=", "--origin=origin", "--", url, ".")
        run_git(folder, "config", "--remove-section", "remote.origin")  # The URL may hold a password.
        cloned.append(folder)
        return True

    folder = store.entry(store.store_folder("repositories"), store.key_of(name), clone, CancelToken())
    assert folder
    repository = Repository(folder, folder, name)
    with locked(folder / "fetch.lock"):
        fixed = {rev for rev, id in repository.commits(revs).items() if id.startswith(rev) and len(rev) >= 7}
        fetch = ("--git-dir=.", "fetch", "-q", "--no-write-fetch-head", "--force")
        if not cloned and not fixed.issuperset(revs):
            remote(
                folder, *fetch, "--prune", "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"
            )
        # Such as a pull request's commit, which is on no branch.
        for rev in filter(_HASH.fullmatch, set(revs) - repository.commits(revs).keys()):
            remote(folder, *fetch, "--", url, f"{rev}:refs/commits/{rev}")
    return repository


@dataclass(frozen=True, slots=True)
class GitTree:
    """A fixture that is a commit's files, or those of one of its folders."""

    repository: Repository
    commit: str
    path: str = ""
    without: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.repository.name}@{self.commit[:12]}"

    def files(self) -> dict[str, Blob]:
        files = self.repository.files(self.commit, self.path, without=self.without)
        if not files and self.path not in ("", "."):
            raise GitError(
                printable(f"{self.name} has no folder `{self.path}`; correct the fixture's `path`")
            )
        return files

    def nodes(self, pack: Pack) -> dict[str, Node]:
        """The tree, with its content in `pack`. Only what the pack lacks is read."""
        files, size = self.files(), 0
        unread = {path: blob for path, blob in files.items() if blob not in pack.sources}
        with pack.appending() as add:
            for path, content in self.repository.contents(unread):
                check_limits(path, len(files), size := size + len(content))
                pack.sources[files[path]] = add([content])
        folder = Node("folder", 0o755, _MTIME_NS)
        nodes = {"": folder}
        for path, blob in files.items():
            kind: EntryKind = "symlink" if blob.mode == _SYMLINK else "file"
            nodes[path] = Node(kind, _mode(blob), _MTIME_NS, *pack.sources[blob])
            while (path := split(path)[0]) and nodes.get(path) != folder:
                nodes[path] = folder
        return dict(sorted(nodes.items()))
