"""Finding what the programs on PATH need in order to run, and no more."""

import glob
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bonsai_eval.sandbox.environment import TOOLCHAIN_HOMES, Inherited
from bonsai_eval.sandbox.layout import FIXED
from bonsai_eval.sandbox.view import homes, links_to, real, real_name

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM)
# Only these parts of /etc: started by root, a sandbox could read the machine's keys in the rest.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "services", "protocols", "mime.types"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("fonts", "java", "java-*", "maven/m2.conf", "maven/logging", "php", "R", "mono"),
)
# Beside `bin`, each of these shows that the folder is an installation and nothing else.
_INSTALLATION = ("conda-meta", "lib/python3*/os.py", "lib/rustlib", "pkg/tool", "lib/modules", "Cellar")
_PROJECT = (".git", "pyproject.toml", "setup.py", "package.json", "Gemfile", "Cargo.toml", "go.mod", "src")
_PACKAGES = ("pyvenv.cfg", "lib/python3*", "lib64/python3*", "lib/node_modules")
_SUPPORT = ("bin", "lib", "lib64", "libexec", "include", "share", "conf", "boot", "jre", "pyvenv.cfg")
_CREDENTIALS = (".condarc", "condarc", "pip.conf", "etc/npmrc", "conf/settings.xml")


class Toolchains:
    def __init__(self, inherited: Inherited, hidden: Sequence[Path], programs: Sequence[Path] = ()) -> None:
        self.shown = [*map(Path, SYSTEM), *_matches(Path("/etc"), _SETTINGS)]
        self.credentials = _matches(Path("/usr"), _CREDENTIALS) + _matches(Path("/usr/local"), _CREDENTIALS)
        self.caches: list[Path] = []
        self._own = (*homes(), Path.cwd(), FIXED.tmp)
        self._hidden = set(map(real, hidden))
        self._seen: set[Path] = set()
        self._add_program(real(sys.executable))  # It runs the supervisor.
        self.shown += _matches(Path(sys.base_prefix), ("lib/python3*", "lib/libpython3*"))
        for program in programs:
            self._add_program(program)
        for name in TOOLCHAIN_HOMES:
            if name in inherited.always:
                self._add_whole(Path(inherited.always[name]))
        for folder in inherited.always.get("LD_LIBRARY_PATH", "").split(":"):
            if os.path.isabs(folder) and not _is_project(Path(folder)):
                self._add_whole(Path(folder))
        for folder in inherited.path:
            self._add_path_entry(Path(folder))

    def _add_path_entry(self, folder: Path) -> None:
        if not os.path.isdir(folder) or self._is_personal(folder):
            return
        if _is_project(folder) and not _is_system(real(folder)):
            self.shown += [file for file in _matches(folder, ("*",)) if _is_program(file)]
            return
        self.shown.append(folder)
        self._add_around(folder)
        self._add_around(real(folder))
        if real(folder) in self._seen:
            return
        self._seen.add(real(folder))
        with suppress(OSError), os.scandir(folder) as entries:
            for link in [entry.path for entry in entries if entry.is_symlink()]:
                # Most links name a neighbour, which is looked at in its turn.
                if "/" in os.readlink(link) and not _is_system(real_name(link)):
                    self._add_program(Path(link))

    def _add_program(self, program: Path) -> None:
        if not _is_program(program):
            return
        self.shown.append(program)
        target = real(program)
        for step in (*links_to(program), target):
            if step.parent.name == "bin":
                self._add_around(step.parent)
        for folder in target.parents:
            if folder.name == "node_modules":
                self._add_whole(folder)

    def _add_around(self, folder: Path) -> None:
        """Add the installation that a folder of programs belongs to."""
        prefix = folder.parent
        if _is_system(prefix) or prefix == Path("/") or folder / ".." in self._seen:
            return
        self._seen.add(folder / "..")
        if folder.name == "shims":
            if _matches(prefix, ("versions", "installs")):
                self._add_whole(prefix)
        elif prefix.name == "node_modules" or (
            _matches(prefix, _INSTALLATION) and not self._is_shared(prefix)
        ):
            self._add_whole(prefix)
        elif folder.name in ("bin", "sbin"):
            shared = self._is_shared(prefix) or _is_project(prefix)
            self.shown += _matches(prefix, _PACKAGES if shared else _SUPPORT)
            self.credentials += _matches(prefix, _CREDENTIALS)
            self._add_base_interpreter(prefix)

    def _add_base_interpreter(self, prefix: Path) -> None:
        with suppress(OSError):
            for line in os.fsdecode((prefix / "pyvenv.cfg").read_bytes()).splitlines():
                key, _, value = line.partition("=")
                if key.strip() == "home":
                    self.shown += _matches(prefix, ("lib64",))
                    self._add_around(Path(value.strip()))

    def _add_whole(self, folder: Path) -> None:
        if not self._is_personal(folder):
            self.shown.append(folder)
            self.credentials += _matches(folder, _CREDENTIALS)
            if _matches(folder, ("conda-meta",)):
                self.caches += _matches(folder, ("pkgs",))

    def _is_personal(self, folder: Path) -> bool:
        """Whether the folder is hidden, or is or holds a home, the working directory or /tmp."""
        folder = real(folder)
        if folder in self._hidden:
            return True
        return not _is_system(folder) and any(own.is_relative_to(folder) for own in self._own)

    def _is_shared(self, prefix: Path) -> bool:
        return prefix.name == ".local" or self._is_personal(prefix)


def _is_system(path: str | Path) -> bool:
    return f"{path}/".startswith(_SYSTEM_PREFIXES)


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _matches(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [folder / name for pattern in patterns for name in _names(folder, pattern)]


def _names(folder: Path, pattern: str) -> list[str]:
    if "*" in pattern:
        return sorted(glob.glob(pattern, root_dir=folder))
    return [pattern] if os.path.lexists(f"{folder}/{pattern}") else []
