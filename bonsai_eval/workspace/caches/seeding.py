"""Finding which toolchains a task uses, and preparing their seeds before any trial's clock starts."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Seed
from bonsai_eval.workspace.snapshot import Snapshot

_GO_COMMAND = re.compile(r"(?:(?<![\w.-])go|\$[({]GO[)}]) +(?:test|build|run|vet)\b(.*)")
_GO_VARIANTS = ("-race", "-trimpath")  # Each changes the compiled form of every package.
_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages|testdata|\.cargo/(?:registry|git)|pkg/mod)/")


@lru_cache(maxsize=256)
def go_builds(commands: tuple[str, ...]) -> frozenset[str]:
    """For each Go command among these, the flags that need a standard library of their own."""
    found = (flags for command in commands for flags in _GO_COMMAND.findall(command))
    return frozenset(" ".join(flag for flag in _GO_VARIANTS if flag in flags.split()) for flags in found)


def prepare_seeds(
    state: Snapshot,
    commands: Iterable[str],
    isolation: Isolation,
    temp: Path,
    cancel: CancelToken,
    setup_home: Path | None = None,
) -> tuple[Seed, ...]:
    """The seeds for one starting state. `commands` are those that the task is known to run."""
    if isolation.layout and isolation.kind == "container":  # Such a task expects its image as it is.
        return ()
    paths = [
        path for path, node in state.nodes.items() if node.kind == "file" and not _INSTALLED.search(path)
    ]
    commands = tuple(commands)
    uses_go = go_builds(commands) or any(path.endswith((".go", "go.mod")) for path in paths)
    uses_cargo = any(path.endswith("Cargo.toml") for path in paths)
    npm_locks = [path for path in paths if posixpath.basename(path) in _NPM_LOCKS]
    if not (uses_go or uses_cargo or npm_locks):
        return ()

    from bonsai_eval.workspace.caches import cargo, go, npm
    from bonsai_eval.workspace.caches.warmer import Warmer

    warmer = Warmer(state, isolation, temp, cancel, setup_home)
    seeds = [*cargo.cargo_seeds(warmer, paths), *npm.npm_seeds(warmer, npm_locks)]
    if uses_go:
        scripts = (warmer.text(path) for path in paths if _is_run_by(commands, path))
        seeds += go.go_seeds(warmer, paths, sorted(go_builds((*commands, *scripts)) - {""}))
    return tuple(seeds)


def _is_run_by(commands: tuple[str, ...], path: str) -> bool:
    name = posixpath.basename(path)
    word = "make" if name.lower() in ("makefile", "gnumakefile") else name if name.endswith(".sh") else None
    return word is not None and any(word in command for command in commands)
