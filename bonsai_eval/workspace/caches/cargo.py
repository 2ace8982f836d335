"""Cargo: the crates and git commits that Cargo.lock names, or that Cargo.toml resolves to offline."""

import hashlib
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from bonsai_eval.sandbox.environment import cargo_home
from bonsai_eval.sandbox.layout import Mount, Seed, fill_seed
from bonsai_eval.workspace.caches.warmer import Warmer, find

_OFFLINE = {"CARGO_NET_OFFLINE": "true"}
_CONFIGS = ("config", "config.toml")
_SOURCE_KEYS = ("registry", "index", "replace-with")
_DEPENDENCIES = ("dependencies", "dev-dependencies", "build-dependencies")
# An image that has crates of its own keeps them.
_SURVEY = 'cd "${CARGO_HOME:-/nowhere}" 2>/dev/null && ls -d registry git 2>/dev/null; :'
# Only the commit and its ancestors: the host's clone may hold later ones.
_COPY_COMMIT = """
git -C {clone} cat-file -e {commit} 2>/dev/null && git init -q --bare --template= {copy} &&
echo {commit} | git -C {clone} pack-objects -q --revs --stdout | git -C {copy} index-pack --stdin &&
git -C {copy} update-ref refs/commit/{commit} {commit} && git -C {copy} update-ref HEAD {commit} &&
git -C {clone} for-each-ref --contains={commit} --format='update %(refname) {commit}' refs/remotes |
git -C {copy} update-ref --stdin
"""

Table = dict[str, Any]


def cargo_seeds(warmer: Warmer, paths: Sequence[str]) -> Iterator[Seed]:
    manifests = {path: _parsed(warmer.text(path)) for path in paths if path.endswith("Cargo.toml")}
    wanted = {name for manifest in manifests.values() for name in _dependencies(manifest)}
    if not wanted or not warmer.isolation.has_program("cargo") or warmer.ask(_SURVEY):
        return
    homes = warmer.caches(".cargo", cargo_home())
    config = _sources(_parsed("".join(_read(homes[-1] / name) for name in _CONFIGS)))
    packages = [each for path in paths if path.endswith("Cargo.lock") for each in _locked(warmer.text(path))]
    if wanted - {package["name"] for package in packages}:
        own = {_table(manifest, "package").get("name") for manifest in manifests.values()}
        resolved = _resolve(warmer, paths, manifests, homes, config)
        packages += [package for package in resolved if package["name"] not in own]
    crates = dict(file for package in packages for file in _crate_files(package, homes))
    places = warmer.pointing("CARGO_HOME", ".cargo")
    if crates:
        yield Seed(warmer.gather(crates), places, _OFFLINE)
    clones = _clones(packages, homes)
    if clones or (crates and config):
        yield Seed(_clones_and_config(warmer, clones, config), places, _OFFLINE, copied=True)


def outside_packages(lock: Path, manifests: Sequence[Path]) -> set[str]:
    """The packages of a lock file that come from a registry or git, less any that a manifest defines."""
    own = {_table(_parsed(_read(manifest)), "package").get("name") for manifest in manifests}
    return {package["name"] for package in _locked(_read(lock))} - own


def _dependencies(manifest: Table) -> Iterator[str]:
    """The names of the dependencies that come from a registry or from git."""
    for section in (manifest, _table(manifest, "workspace"), *_table(manifest, "target").values()):
        for kind in _DEPENDENCIES:
            for name, given in _table(section, kind).items():
                if not isinstance(given, dict):
                    yield name
                elif not given.keys() & {"path", "workspace"}:
                    yield str(given.get("package", name))


def _locked(lock: str) -> list[dict[str, str]]:
    listed = _parsed(lock).get("package")
    packages = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    keys = ("name", "version", "source", "checksum")
    return [{key: str(each.get(key, "")) for key in keys} for each in packages if "source" in each]


def _sources(config: Table) -> str:
    """The part of a config that says where registries are. Tokens and addresses with a login stay out."""
    kept: Table = {}
    for section in ("source", "registries"):
        for name, table in _table(config, section).items():
            values = {key: table[key] for key in _SOURCE_KEYS if key in _table({name: table}, name)}
            if values and not any("@" in str(value) for value in values.values()):
                kept.setdefault(section, {})[name] = values
    known = {name for tables in kept.values() for name in tables} | {"crates-io"}
    for name, values in list(kept.get("source", {}).items()):
        if values.get("replace-with", "crates-io") not in known:
            del kept["source"][name]
    return tomlkit.dumps(kept)


def _resolve(
    warmer: Warmer, paths: Sequence[str], manifests: Mapping[str, Table], homes: Sequence[Path], config: str
) -> Iterator[dict[str, str]]:
    """Let cargo choose among the downloaded crates. It gets the manifests, and no code or command to run."""
    files = {path: "" for path in paths if path.endswith(".rs")}
    files |= {path: warmer.text(path) for path in paths if path.endswith(("Cargo.toml", "Cargo.lock"))}
    for path in paths:
        if posixpath.basename(posixpath.dirname(path)) == ".cargo" and posixpath.basename(path) in _CONFIGS:
            files[path] = _sources(_parsed(warmer.text(path)))
    roots = [path for path, manifest in manifests.items() if "workspace" in manifest] or list(manifests)
    folders = [posixpath.dirname(path) or "." for path in roots]
    for home in homes:
        shown = [home / name for name in ("registry", "git/db") if _has_folder(home, name)]
        script = ['export CARGO_HOME="$HOME/.cargo"', 'mkdir -p "$CARGO_HOME/git"']
        script.append(f'printf %s {shlex.quote(config)} >"$CARGO_HOME/config.toml"')
        script += [f'ln -s {shlex.quote(str(path))} "$CARGO_HOME/{path.relative_to(home)}"' for path in shown]
        script += [f"(cd ./{shlex.quote(path)} && cargo update --workspace --offline)" for path in folders]
        if shown:
            with warmer.run("\n".join(script), files, mounts=list(map(Mount, shown))) as (_, worktree, _):
                for folder in folders:
                    yield from _locked(_read(worktree / folder / "Cargo.lock"))


def _has_folder(home: Path, name: str) -> bool:
    return (home / name).is_dir() and (home / name).resolve() == home / name


def _crate_files(package: Mapping[str, str], homes: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """A crate's archive and its entry in the index. Cargo unpacks it."""
    name = package["name"].lower()
    if package["source"].startswith("git+") or not re.fullmatch(r"[\w-]+", name):
        return
    prefix = {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
    for registry in sorted({index.name for home in homes for index in home.glob("registry/index/*")}):
        archive = f"registry/cache/{registry}/{package['name']}-{package['version']}.crate"
        names = [f"registry/index/{registry}/{file}" for file in ("config.json", f".cache/{prefix}/{name}")]
        # Another registry may have a private crate of the same name.
        if file := find(homes, archive):
            if package["checksum"] not in ("", hashlib.sha256(file.read_bytes()).hexdigest()):
                continue
            names.append(archive)
        elif not (entry := find(homes, names[1])) or package["checksum"].encode() not in entry.read_bytes():
            continue
        yield from ((f".cargo/{name}", file) for name in names if (file := find(homes, name)))


def _clones(packages: Sequence[Mapping[str, str]], homes: Sequence[Path]) -> list[tuple[Path, str]]:
    """Each git dependency's commit, with the clones that may have it."""
    copies = set()
    for package in packages:
        if package["source"].startswith("git+"):
            address, _, commit = package["source"].removeprefix("git+").partition("#")
            name = posixpath.basename(urlsplit(address).path.rstrip("/")).removesuffix(".git").lower()
            for home in homes if re.fullmatch("[0-9a-f]{40,64}", commit) else ():
                for clone in home.glob("git/db/*"):
                    named = clone.name.lower().rpartition("-")[0] == name
                    if named and _has_folder(home, f"git/db/{clone.name}"):
                        copies.add((clone, commit))
    return sorted(copies)


def _clones_and_config(warmer: Warmer, clones: Sequence[tuple[Path, str]], config: str) -> Path:
    """A seed's folder with the config, and a new clone for each commit."""
    folder, is_new = warmer.new_folder(clones, config)
    if is_new:
        script = "".join(
            _COPY_COMMIT.format(
                clone=shlex.quote(str(clone)), copy=shlex.quote(f"git/db/{clone.name}"), commit=commit
            )
            for clone, commit in clones
        )
        mounts = [Mount(clone) for clone in {clone for clone, _ in clones}]
        with warmer.run(script, {"config.toml": config}, mounts=mounts) as (_, worktree, _):
            files = (file for file in worktree.rglob("*") if file.is_file())
            fill_seed(folder, {f".cargo/{file.relative_to(worktree)}": file for file in files})
    return folder


def _parsed(text: str) -> Table:
    """A TOML file's content, or nothing if it is malformed: mending it may be the task."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}


def _table(parent: object, key: str) -> Table:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
