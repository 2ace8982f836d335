"""The doctor's checks of paths, settings, keys, the sandbox and programs, as a run here would find them.

Programs are looked for but not started, since some go online when they start.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from bonsai_eval.agents.outside.preset import Program, fill
from bonsai_eval.agents.outside.spec import PRESETS, AgentSpec
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.version import VERSION
from bonsai_eval.models.choice import FORMAT_MODULES, PROVIDER_NAMES
from bonsai_eval.models.live.endpoint import cloud_of, read_address, read_key
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.sandbox.unconfined import Unconfined
from bonsai_eval.settings import Settings, choose_model, load_settings, personal_file, project_file
from bonsai_eval.suite.find import shipped_folder
from bonsai_eval.suite.package_environment import environments_folder, find_uv

_ANSWER_SECS = 30
_TOOLCHAINS = {
    "git": "install git, or each worktree's repository is empty",
    "python3": "install Python 3, for Python tasks and for outside agents",
    "node": "install Node 22.18 or later, for JavaScript and TypeScript tasks",
    "pnpm": "for `init --runtime node-pnpm`: npm install --global pnpm",
    "go": "install Go, for Go tasks",
    "cargo": "install Rust with rustup, for Rust tasks",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One line of the doctor's report."""

    section: str
    name: str
    status: Literal["ok", "gap", "error"]  # A gap is something that only some runs need.
    detail: str
    fix: str | None = None

    @classmethod
    def of_program(cls, section: str, name: str, path: str | None, fix: str) -> "Finding":
        return cls(section, name, "ok", path) if path else cls(section, name, "gap", "not found", fix)


def examine(out: Path) -> list[Finding]:
    try:
        settings = load_settings(Path.cwd())
        chosen = list(choices(settings))
    except InputError as error:
        settings = Settings()
        chosen = [
            Finding("settings", "file", "error", str(replace(each, fix="")), each.fix or "correct the file")
            for each in error.problems
        ]
    findings = (
        *paths(out),
        *chosen,
        *keys(settings),
        *isolation(),
        *agents(settings),
        *toolchains(),
    )
    # This output gets pasted into bug reports, and a key may have been saved in the wrong place.
    return [replace(each, detail=redact(each.detail), fix=each.fix and redact(each.fix)) for each in findings]


def paths(out: Path) -> Iterator[Finding]:
    personal = personal_file()
    places = {
        "bonsai-eval": f"{VERSION}, in {Path(__file__).parent}",
        "python": f"{platform.python_version()}, {sys.executable}",
        "project settings": project_file(Path.cwd()) or "no bonsai.toml here or above",
        "user settings": personal if os.path.lexists(personal) else f"{personal} (absent)",
        "shipped suites": shipped_folder(),
        "environments": environments_folder(),
        "temporary files": tempfile.gettempdir(),
    }
    yield from (Finding("paths", name, "ok", str(place)) for name, place in places.items())
    out = out.absolute()
    nearest = next(filter(os.path.lexists, (out, *out.parents)))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("paths", "runs", "ok", str(out))
    else:
        yield Finding("paths", "runs", "gap", f"{nearest} is not a writable folder", "pass another as --out")


def choices(settings: Settings) -> Iterator[Finding]:
    yield _model("live model", settings, None)
    yield from (_model(f"tier {tier}", settings, tier) for tier in settings.tiers)


def _model(name: str, settings: Settings, tier: str | None) -> Finding:
    try:
        live = choose_model(settings, tier=tier)
    except BonsaiError as error:
        return _gap("settings", name, error)
    facts = [f"{live.provider} {live.model}", f"effort {live.effort}", f"window {live.context_window:,}"]
    if live.requests_per_minute:
        facts.append(f"{live.requests_per_minute:,} requests a minute")
    if tier and (agent := settings.tiers[tier].agent):
        facts.append(f"agent {agent}")
    if live.prices is None:
        fix = f'for costs and --max-cost, set `input_mtok` and `output_mtok` in [models."{live.model}"]'
        return Finding("settings", name, "gap", ", ".join([*facts, "no price"]), fix)
    return Finding("settings", name, "ok", ", ".join(facts))


def keys(settings: Settings | None = None) -> Iterator[Finding]:
    """A cloud is looked at only if a setting names it, since that imports its libraries."""
    saved = (*settings.files, *settings.tiers.values()) if settings else ()
    named = (*FORMAT_MODULES, os.environ.get("BONSAI_PROVIDER", "").strip(), *(c.provider for c in saved))
    for provider in dict.fromkeys(PROVIDER_NAMES[name] for name in named if name in PROVIDER_NAMES):
        try:
            address = read_address(provider)
            key = read_key(provider, address)
        except BonsaiError as error:
            yield _gap("keys", provider, error)
            continue
        # An unescaped `/` in a password would make its first part pass for the host.
        is_plain = address.url.count("@") == urlsplit(address.url).netloc.count("@")
        place = address.host if is_plain else f"the address in {address.variable}"
        keyless = f"it will use {key.variable}" if cloud_of(provider) else "no key is needed"
        held = f"{key.variable} is set" if key.value else keyless
        yield Finding("keys", provider, "ok", f"{held}, for {place}")


def _gap(section: str, name: str, error: BonsaiError) -> Finding:
    cause, _, fix = str(error).partition("; ")
    return Finding(section, name, "gap", cause, fix or None)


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
    """For a preset whose program is an interpreter: whether its version command finds the packages."""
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
