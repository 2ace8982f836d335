"""Making an outside agent ready, once for a run: its root, its dependencies, its files and its version."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from bonsai_eval.agents.outside.preset import fill
from bonsai_eval.agents.outside.program import Program
from bonsai_eval.agents.outside.root import copy_folder, copy_root, copy_sources, keep_outward_links, sources
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.policy import Network
from bonsai_eval.core.text import clip, printable
from bonsai_eval.workspace.digests import content_digest, tree_digest
from bonsai_eval.workspace.sandbox.base import Command, Finished
from bonsai_eval.workspace.sandbox.isolation import Isolation
from bonsai_eval.workspace.sandbox.layout import Mount

ROOT_INSIDE = "/bonsai/agent"
VERSION_SECS = 120
_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pylock*.toml", "requirements*.txt"),
    *("pnpm-lock.yaml", "package-lock.json", "yarn.lock"),
)
_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')


@immutable
class Installed:
    program: Program
    root: str | None  # As commands see it.
    mounts: tuple[Mount, ...]
    home: Path  # The user's files, which each trial's HOME starts with.
    provenance: dict[str, Any]


class Private(Protocol):
    """Says which files and folders the agent must not see."""

    def in_root(self, root: Path, needed: Collection[Path]) -> set[Path]: ...

    def in_files(self, source: Path) -> set[Path]: ...


def install(
    program: Program, private: Private, isolation: Isolation, temp: Path, cancel: CancelToken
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
        self._root: str | None = None
        self._mounts: tuple[Mount, ...] = ()

    def install(self, private: Private) -> Installed:
        program, home = self._program, self._folder / "home"
        # A path from the file that defines the agent says nothing that the digests do not.
        table = program.spec.model_dump_json(exclude={"root", "files"}, exclude_defaults=True)
        self._gather_files(home, private)
        provenance: dict[str, Any] = {
            "definition": hashlib.sha256(table.encode()).hexdigest(),
            "files": tree_digest(home, sources(home, ())) if program.files else None,
        }
        if program.root:
            provenance |= self._prepare_root(program.root, private)
        provenance["version"] = self._version()
        return Installed(program, self._root, self._mounts, home, provenance)

    def _gather_files(self, home: Path, private: Private) -> None:
        home.mkdir()
        for place, source in self._program.files.items():
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                copy_folder(source, lambda top: {*private.in_files(top), self._temp.resolve()}, home / place)
            else:
                shutil.copy(source, home / place)

    def _prepare_root(self, root: Path, private: Private) -> dict[str, Any]:
        """Trials see a copy, so the user may go on working in the root."""
        copy, setup = self._folder / "root", self._program.spec.setup
        words = (word for word in self._program.preset.command if word.startswith("{root}/"))
        named = {word: Path(os.path.normpath(fill(word, {"root": str(root)}))) for word in words}
        spec = self._program.spec
        others = re.findall(r"\{root}/([^\s:;]+)", "\n".join([*spec.args, *spec.env.values()]))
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
            if self._confined:  # A virtual environment knows no other path than its own.
                self._mounts += (Mount(copy, str(root)),)
            else:
                keep_outward_links(root, links, copy)
        if self._program.executable.startswith("{root}/"):
            self._require(self._program.executable)
        return facts

    def _set_up(self, setup: Sequence[str], root: Mount) -> None:
        inside, seconds = str(root.inside), self._program.spec.setup_timeout_secs
        # An interpreter that uv fetches must outlive the HOME of this command.
        env = {"UV_PYTHON_INSTALL_DIR": f"{inside}/.uv-python", "UV_COMPILE_BYTECODE": "1", "CI": "true"}
        finished = self._run([*_IN_FOLDER, inside, *setup], seconds, "allow", [root], env)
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

    def _run(
        self,
        argv: Sequence[str],
        seconds: int,
        network: Network = "deny",
        mounts: Sequence[Mount] = (),
        env: dict[str, str] | None = None,
    ) -> Finished:
        values = {"root": self._root} if self._root else {}
        env = (env or {}) | {name: fill(value, values) for name, value in self._program.spec.env.items()}
        if self._root:
            env["BONSAI_TARGET_ROOT"] = self._root
        command = Command([fill(word, values) for word in argv], seconds, env=env, split_stderr=True)
        empty = Path(tempfile.mkdtemp(dir=self._folder))
        with closing(self._isolation.open(empty, self._temp, network, mounts or self._mounts)) as sandbox:
            finished = sandbox.run(command, self._cancel)
        self._cancel.check()
        return finished

    def _error(self, cause: str, finished: Finished | None = None) -> BonsaiError:
        said = clip(self._redact(finished.output + finished.stderr), 4000) if finished else ""
        return BonsaiError(printable(f"agent `{self._program.name}`: {cause}\n{said}".rstrip()))


def lock_digests(root: Path, paths: Sequence[str], setup: Sequence[str]) -> dict[str, str] | str:
    """Of the lock files in the root, and those on the way to a folder or file that the command names."""
    words = re.split(r"""[\s;&|="'()]+""", " ".join(setup).replace("{root}/", ""))
    named = {PurePosixPath(word) for word in words}
    folders = named | {folder for path in named for folder in path.parents}
    return {
        path: content_digest(root / path)
        for path in paths
        if (file := PurePosixPath(path)).parent in folders
        and any(fnmatch(file.name, pattern) for pattern in _LOCK_FILES)
    } or "unlocked"
