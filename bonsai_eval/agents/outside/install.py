"""Preparing an outside agent once for a run: its root, its dependencies, its files and its version.

Its folders are copied without the suite's private files, which it must not see.
"""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from bonsai_eval.agents.outside.preset import Program, fill
from bonsai_eval.agents.setup import SKILL_FILE
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.secrets import secrets_set
from bonsai_eval.core.text import clip, printable
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.digests import content_digest, tree_digest
from bonsai_eval.workspace.ignore import CACHE_NAMES, IgnoreRules, is_disposable, is_installed
from bonsai_eval.workspace.setup import run_setup

_LARGEST_COPIED_BYTES = 32 * 2**20
ROOT_INSIDE = "/bonsai/agent"
VERSION_SECS = 120
_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pylock*.toml", "requirements*.txt"),
    *("pnpm-lock.yaml", "package-lock.json", "yarn.lock"),
)
_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')


@dataclass(frozen=True, slots=True)
class Installed:
    """An outside agent that is ready for a run's trials."""

    program: Program
    root: str | None  # As commands see it.
    mounts: tuple[Mount, ...]
    home: Path  # The user's files, which each trial's HOME starts with.
    provenance: dict[str, Any]


class PrivateFiles(Protocol):
    """Says which files and folders the agent must not see."""

    def in_root(self, root: Path, needed: Collection[Path]) -> set[Path]: ...

    def in_files(self, source: Path) -> set[Path]: ...


def install(
    program: Program, private: PrivateFiles, isolation: Isolation, temp: Path, cancel: CancelToken
) -> Installed:
    try:
        return _Installer(program, isolation, temp, cancel).install(private)
    except OSError as error:
        raise BonsaiError(printable(f"agent `{program.name}` cannot be prepared: {error}")) from error


class _Installer:
    def __init__(self, program: Program, isolation: Isolation, temp: Path, cancel: CancelToken) -> None:
        self._program, self._isolation, self._temp, self._cancel = program, isolation, temp, cancel
        self._folder = Path(tempfile.mkdtemp(prefix="agent-", dir=temp.resolve()))
        self._confined = isolation.kind != "none"
        self._redact = program.spec.given_secrets().redact
        self._secrets = secrets_set(program.spec.secrets)
        self._root: str | None = None
        self._mounts: tuple[Mount, ...] = ()

    def install(self, private: PrivateFiles) -> Installed:
        program, home = self._program, self._folder / "home"
        # Paths are left out, because their contents get digests of their own.
        paths = {"root", "files", "instructions", "skills"}
        table = program.spec.model_dump_json(exclude=paths, exclude_defaults=True)
        self._gather_files(home, private)
        provenance: dict[str, Any] = {
            "definition": hashlib.sha256(table.encode()).hexdigest(),
            "files": tree_digest(home, sources(home, ())) if program.files else None,
        }
        provenance |= self._place_setup(home, private)
        if program.root:
            provenance |= self._prepare_root(program.root, private)
        provenance["version"] = self._version()
        return Installed(program, self._root, self._mounts, home, provenance)

    def _gather_files(self, home: Path, private: PrivateFiles) -> None:
        home.mkdir()
        for place, source in self._program.files.items():
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                copy_folder(source, lambda top: {*private.in_files(top), self._temp.resolve()}, home / place)
            else:
                shutil.copy(source, home / place)

    def _place_setup(self, home: Path, private: PrivateFiles) -> dict[str, Any]:
        """Put the instructions and skills in HOME, so that the worktree is untouched. Returns digests."""
        preset, setup = self._program.preset, self._program.setup
        digests: dict[str, Any] = {"mcp": list(setup.servers)} if setup.servers else {}
        if setup.instructions:
            digests["instructions"] = hashlib.sha256(setup.instructions.text.encode()).hexdigest()
        if setup.instructions and preset.instructions:
            file = home / preset.instructions
            earlier = file.read_bytes() + b"\n\n" if file.is_file() else b""  # From `files`.
            _replace(file, earlier + setup.instructions.text.encode())
        for skill in setup.skills:
            copy = home / str(preset.skills) / skill.name
            remove_tree(copy)
            copy_folder(skill.folder, lambda top: {*private.in_files(top), self._temp.resolve()}, copy)
            _replace(copy / SKILL_FILE, skill.text.encode())  # Programs skip one that starts with a BOM.
            files = (str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file())
            digests.setdefault("skills", {})[skill.name] = tree_digest(copy, sorted(files))
        return digests

    def _prepare_root(self, root: Path, private: PrivateFiles) -> dict[str, Any]:
        """Copy the root and run its setup. Trials see the copy, so the user may go on editing the root."""
        copy, setup = self._folder / "root", self._program.spec.setup
        words = (word for each in self._program.commands for word in each if word.startswith("{root}/"))
        named = {word: Path(os.path.normpath(fill(word, {"root": str(root)}))) for word in words}
        spec = self._program.spec
        of_servers = (value for server in spec.mcp.values() for value in server.env.values())
        others = re.findall(r"\{root}/([^\s:;]+)", "\n".join([*spec.args, *spec.env.values(), *of_servers]))
        needed = [*named.values(), *(root / path for path in others)]
        hidden = {*private.in_root(root, needed), self._temp.resolve()}
        for word, path in named.items():
            if not hidden.isdisjoint((path, *path.parents)):
                raise self._error(
                    f"`{word}` is among the suite's own files, which are hidden from the agent; "
                    "move it out of the suite's folder, or set `root` to the folder that holds it"
                )
        self._root = ROOT_INSIDE if self._confined else str(copy)
        self._mounts = (Mount(copy, self._root),)
        if setup:
            copy_sources(root, paths := sources(root, hidden), copy)
            facts = {"root": tree_digest(copy, paths), "lock_files": lock_digests(copy, paths, setup)}
            self._set_up(setup, Mount(copy, self._root, writable=True))
        else:
            links = copy_root(root, hidden, copy)
            facts = {"root": tree_digest(copy, sources(copy, ()))}
            if self._confined:  # Mount it at its own path too, which a virtual environment has built in.
                self._mounts += (Mount(copy, str(root)),)
            else:
                keep_outward_links(root, links, copy)
        if self._program.executable.startswith("{root}/"):
            self._require(self._program.executable)
        return facts

    def _set_up(self, setup: Sequence[str], root: Mount) -> None:
        inside, seconds = str(root.inside), self._program.spec.setup_timeout_secs
        logging.getLogger(__name__).warning("Running the `setup` of agent %s", self._program.name)
        # An interpreter that uv fetches must outlive the HOME of this command.
        env = {"UV_PYTHON_INSTALL_DIR": f"{inside}/.uv-python", "UV_COMPILE_BYTECODE": "1", "CI": "true"}
        command, empty = self._command([*_IN_FOLDER, inside, *setup], seconds, env), self._empty_folder()
        finished = run_setup(
            command, self._secrets, self._isolation, empty, self._temp, self._cancel, mounts=[root]
        )
        if finished.timed_out:
            raise self._error(f"setup did not end within {seconds} s; raise `setup_timeout_secs`", finished)
        if finished.exit_code != 0:
            raise self._error(f"setup failed with exit code {finished.exit_code}", finished)

    def _require(self, executable: str) -> None:
        if self._run(["/bin/sh", "-c", 'test -x "$0"', executable], VERSION_SECS).exit_code != 0:
            raise self._error(f"`{executable}` is missing or not executable; correct `command` or `setup`")

    def _version(self) -> str | None:
        preset = self._program.preset
        if not preset.version_command:
            return None
        finished = self._run(preset.version_command, VERSION_SECS)
        version = re.search(preset.version_pattern, finished.output)
        if finished.exit_code != 0 or not version:
            fix = f"; install it with: {preset.install}" if preset.install else ""
            raise self._error(f"`{self._program.executable}` cannot say its version{fix}", finished)
        return clip(self._redact(version[1].strip()), 200)

    def _command(self, argv: Sequence[str], seconds: int, env: dict[str, str]) -> Command:
        values = {"root": self._root} if self._root else {}
        env = env | {name: fill(value, values) for name, value in self._program.spec.env.items()}
        if self._root:
            env["BONSAI_TARGET_ROOT"] = self._root
        return Command([fill(word, values) for word in argv], seconds, env=env, split_stderr=True)

    def _empty_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def _run(self, argv: Sequence[str], seconds: int) -> Finished:
        with closing(self._isolation.open(self._empty_folder(), self._temp, "deny", self._mounts)) as sandbox:
            finished = sandbox.run(self._command(argv, seconds, self._secrets), self._cancel)
        self._cancel.check()
        return finished

    def _error(self, cause: str, finished: Finished | None = None) -> BonsaiError:
        said = clip(self._redact(finished.output + finished.stderr), 4000) if finished else ""
        return BonsaiError(printable(f"agent `{self._program.name}`: {cause}\n{said}".rstrip()))


def _replace(file: Path, content: bytes) -> None:
    """Write a file, though it or its folder may be a copy of a read-only one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.parent.chmod(file.parent.stat().st_mode | 0o700)
    file.unlink(missing_ok=True)
    file.write_bytes(content)


def lock_digests(root: Path, paths: Sequence[str], setup: Sequence[str]) -> dict[str, str] | str:
    """Digests of the lock files in the root, and in each folder on a path that `setup` names."""
    words = re.split(r"""[\s;&|="'()]+""", " ".join(setup).replace("{root}/", ""))
    named = {PurePosixPath(word) for word in words}
    folders = named | {folder for path in named for folder in path.parents}
    return {
        path: content_digest(root / path)
        for path in paths
        if (file := PurePosixPath(path)).parent in folders
        and any(fnmatch(file.name, pattern) for pattern in _LOCK_FILES)
    } or "unlocked"


def sources(root: Path, hidden: Collection[Path]) -> list[str]:
    """The files of a fresh checkout: nothing that is hidden, ignored or installed."""
    found: list[str] = []
    ignore_files: list[str] = []

    def read(path: str) -> bytes:
        return (root / path).read_bytes()

    rules = IgnoreRules(read, ())

    def counts(path: Path) -> bool:
        if path in hidden or is_disposable(path.name) or is_installed(path):
            return False
        return not rules.matches(str(path.relative_to(root)), path.is_dir())

    for name, folders, files in os.walk(root):
        folder = Path(name)
        if ".gitignore" in files:
            ignore_files.append(str((folder / ".gitignore").relative_to(root)))
            rules = IgnoreRules(read, ignore_files)
        folders[:] = [name for name in folders if counts(folder / name)]
        entries = [folder / name for name in (*folders, *files)]
        kept = [path for path in entries if (path.is_symlink() or path.is_file()) and counts(path)]
        found += [str(path.relative_to(root)) for path in kept]
    return sorted(found)


def copy_sources(root: Path, paths: Iterable[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(root / path, target / path, follow_symlinks=False)


def copy_root(root: Path, hidden: Collection[Path], target: Path) -> list[str]:
    """Copy all that is not hidden, and return the symlinks among it.

    Installed libraries, build caches and very large files are hard links, which take no room.
    Their tools replace such files rather than edit them, so the copy still stays as it was.
    """
    names, links = set(map(str, hidden)), []
    pending = [("", False)]
    while pending:
        folder, linking = pending.pop()
        source, copy = f"{root}{folder}", f"{target}{folder}"
        os.mkdir(copy)
        if not os.access(source, os.R_OK | os.X_OK):
            continue
        with os.scandir(source) as listing:
            entries = {entry.name: entry for entry in listing if entry.path not in names}
        if folder and not linking:
            linking = is_installed(Path(source)) or "CACHEDIR.TAG" in entries
        for name, entry in entries.items():
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{copy}/{name}")
                links.append(f"{folder}/{name}"[1:])
            elif entry.is_dir():
                if name == "__pycache__" or name not in CACHE_NAMES:
                    pending.append((f"{folder}/{name}", linking))
            elif entry.is_file() and not _is_stray_bytecode(source, name, names):
                _copy_file(entry, f"{copy}/{name}", linking)
    return links


def _is_stray_bytecode(folder: str, name: str, hidden: Collection[str]) -> bool:
    """Whether this is bytecode whose source is hidden or gone."""
    if not folder.endswith("/__pycache__"):
        return False
    source = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
    return source in hidden or not os.path.isfile(source) or os.path.islink(source)


def _copy_file(entry: os.DirEntry[str], target: str, linking: bool) -> None:
    if linking or entry.stat().st_size > _LARGEST_COPIED_BYTES:
        with suppress(OSError):  # It is on another file system, or is another user's.
            os.link(entry, target)
            return
    if os.access(entry, os.R_OK):
        shutil.copy2(entry.path, target)


def keep_outward_links(root: Path, links: Iterable[str], copy: Path) -> None:
    """Make each relative link that leaves the root lead from the copy to the same place."""
    for link in links:
        text = os.readlink(copy / link)
        leads_to = Path(os.path.normpath((root / link).parent / text))
        if not os.path.isabs(text) and not leads_to.is_relative_to(root):
            (copy / link).unlink()
            (copy / link).symlink_to(leads_to)


def copy_folder(source: Path, hidden_in: Callable[[Path], set[Path]], target: Path) -> None:
    """Copy a folder without its hidden files. Links are followed, unless they lead to one."""
    hidden = hidden_in(source)

    def left_out(folder: str, names: list[str]) -> list[str]:
        here = Path(os.path.realpath(folder))
        if os.path.islink(folder):
            hidden.update(hidden_in(here))
        return [name for name in names if name in (".git", *CACHE_NAMES) or is_hidden(here / name)]

    def is_hidden(path: Path) -> bool:
        leads_to = Path(os.path.realpath(path))
        return any(place in hidden for place in (path, leads_to, *leads_to.parents))

    shutil.copytree(source, target, ignore=left_out, dirs_exist_ok=True)
