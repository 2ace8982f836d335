"""The sandbox and the programs. Programs are found but not started, since some go online when they are."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from bonsai_eval.agents.outside.preset import fill
from bonsai_eval.agents.outside.program import Program
from bonsai_eval.agents.outside.spec import PRESETS, AgentSpec
from bonsai_eval.doctor.finding import Finding
from bonsai_eval.settings.load import Settings
from bonsai_eval.suite.package_environment import find_uv
from bonsai_eval.workspace.sandbox.choose import choose_isolation
from bonsai_eval.workspace.sandbox.limits import Limits
from bonsai_eval.workspace.sandbox.unconfined import Unconfined

_ANSWER_SECS = 30
_TOOLCHAINS = {
    "git": "install git, or each worktree's repository is empty",
    "python3": "install Python 3, for Python tasks and for outside agents",
    "node": "install Node 22.18 or later, for JavaScript and TypeScript tasks",
    "pnpm": "for `init --runtime node-pnpm`: npm install --global pnpm",
    "go": "install Go, for Go tasks",
    "cargo": "install Rust with rustup, for Rust tasks",
}


def isolation() -> Iterator[Finding]:
    found = choose_isolation("auto", image=None, mounts=(), hidden=(), limits=Limits(), required=False)
    if isinstance(found, Unconfined):
        way = "install bubblewrap, and allow user namespaces" if sys.platform == "linux" else "use an `image`"
        fix = f"{way}; until then, live runs and outside agents need --sandbox none"
        yield Finding("isolation", "sandbox", "gap", f"none: {found.fallback}", fix)
    else:
        yield Finding("isolation", "sandbox", "ok", f"bubblewrap works: {shutil.which('bwrap')}")
    engine = shutil.which("podman") or shutil.which("docker")
    fix = "install Podman or Docker, for suites with an `image`"
    yield Finding.of_program("isolation", "container engine", engine, fix)
    yield Finding("isolation", "fork method", "ok", "copy once, then reset what changed; needs nothing more")


def agents(settings: Settings) -> Iterator[Finding]:
    tables = {name: (AgentSpec(), Path.cwd()) for name in PRESETS} | settings.agents
    for name, (spec, folder) in tables.items():
        program = Program.of(name, spec, folder)
        executable = fill(program.executable, {"root": str(program.root)})
        if "{" in executable or (spec.setup and executable != program.executable):
            yield Finding("agents", name, "ok", f"{program.executable}, which is looked for in a run")
            continue
        path = shutil.which(executable)
        if path and program.preset.program_variable and not _has_its_packages(program):
            path = None
        fix = program.preset.install or f"install `{executable}`, or correct `command`"
        yield Finding.of_program("agents", name, path, fix)


def _has_its_packages(program: Program) -> bool:
    """Such a preset's program is only an interpreter, and its version command reads package metadata."""
    try:
        command = program.preset.version_command or ["true"]
        subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_SECS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def toolchains() -> Iterator[Finding]:
    for name, fix in _TOOLCHAINS.items():
        yield Finding.of_program("toolchains", name, shutil.which(name), fix)
    yield Finding.of_program("toolchains", "uv", find_uv(), "for packages with libraries: pip install uv")
    dask = find_spec("distributed")
    fix = "for --cluster, install this package again with its `cluster` extra"
    yield Finding.of_program("toolchains", "dask", dask.origin if dask else None, fix)
