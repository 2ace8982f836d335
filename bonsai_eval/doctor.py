"""The doctor's checks of paths, settings, keys, the sandbox and programs, as a run here would find them.

Programs are looked for but not started, since some go online when they start. Only `try_model` connects.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from bonsai_eval.agents.outside.preset import Program, fill
from bonsai_eval.agents.outside.spec import PRESETS, AgentSpec
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, InputError, UsageError
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.provider import ProviderError, Request
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.version import VERSION
from bonsai_eval.models.choice import FORMAT_MODULES, PROVIDER_NAMES
from bonsai_eval.models.live.endpoint import cloud_of, read_address, read_key
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.sandbox.engine import engines
from bonsai_eval.sandbox.unconfined import Unconfined
from bonsai_eval.settings import Settings, choose_model, load_settings, personal_file, project_file
from bonsai_eval.suite.find import shipped_folder
from bonsai_eval.suite.package_environment import environments_folder, find_uv

_ANSWER_SECS = 30
_MODEL_SECS = 120  # A local server may have to load the model first.
_MOST_OUTPUT_TOKENS = 256
# What is at fault and how to fix it, by the words of the error. The first that is found applies.
_DIAGNOSES = (
    (
        r"^could not connect.*CERTIFICATE_VERIFY_FAILED.*(mismatch|expired)",
        "certificate",
        "check the host in {url}, and this machine's clock",
    ),
    (
        r"^could not connect.*CERTIFICATE_VERIFY_FAILED",
        "certificate",
        "set SSL_CERT_FILE to a file with the certificate of the authority that signed it",
    ),
    (r"^could not connect.*\[SSL", "address", "the server does not speak TLS there; try http:// in {url}"),
    (r"^could not connect.* through \w+_proxy", "address", "check that proxy, or add the host to no_proxy"),
    (r"^could not connect", "address", "check {url}, and that the server is running"),
    (r"^could not get credentials|^HTTP 401", "key", "check {key}"),
    (
        r"^HTTP 402|^HTTP 4\d\d.*(quota|credit|billing|balance|spend)",
        "account",
        "check the account's credit and quotas",
    ),
    (r"^HTTP 429", "account", "it is being throttled; try later, and pace runs with --requests-per-minute"),
    (r"^HTTP 403", "key", "check {key}, and that the account may use `{model}`"),
    (r"^HTTP 40[04].*(model|deployment)", "model", "check that the provider serves a model named `{model}`"),
    (r"^HTTP 400.*\bkey\b", "key", "check {key}"),
    (r"^HTTP 3", "address", "redirects are not followed; put the final address in {url}"),
    (
        r"^HTTP 40[45]|web page|not in the provider's format",
        "address",
        "check the path in {url} (an OpenAI address ends in /v1), and that the server speaks {api}",
    ),
    (
        r"^cancelled",
        "server",
        f"it did not answer within {_MODEL_SECS} s; check {{url}}, and the server's log",
    ),
    (r"", "server", "try again, and check the server's log or the provider's status"),
)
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


def examine(out: Path, live: Mapping[str, str | None] | None = None) -> list[Finding]:
    """With `live`, which holds the flags that choose a model, that model is sent one request."""
    try:
        settings = load_settings(Path.cwd())
        chosen = list(choices(settings))
    except InputError as error:
        settings, live = Settings(), None  # The file may name another model than the defaults do.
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
        *(() if live is None else try_model(settings, live)),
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


def keys(settings: Settings) -> Iterator[Finding]:
    """A cloud is looked at only if a setting names it, since that imports its libraries."""
    saved = (*settings.files, *settings.tiers.values())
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


def try_model(settings: Settings, flags: Mapping[str, str | None]) -> Iterator[Finding]:
    """Send one small request, without retries, as a live run would send it."""
    from bonsai_eval.models.formats import FORMATS
    from bonsai_eval.models.live.connect import Connection

    try:
        live = choose_model(settings, provider=flags["provider"], model=flags["model"], tier=flags["tier"])
        address = read_address(live.provider)
        key = read_key(live.provider, address)
        connection = Connection(
            replace(live, effort="default", max_output_tokens=_MOST_OUTPUT_TOKENS), address, key
        )
    except UsageError:
        raise
    except BonsaiError as error:
        yield replace(_gap("live request", "settings", error), status="error")
        return
    request = Request([Message("system", "Be brief."), human("Reply with OK.")], lane="side")
    cancel = CancelToken()
    timer = threading.Timer(_MODEL_SECS, cancel.cancel, ["budget"])
    timer.start()
    try:
        with closing(connection):
            reply = connection.provider().complete(request, cancel)
    except ProviderError as error:
        cause = str(error).rpartition("; check ")[0] or str(error)
        # Some providers' statuses are corrected, so the error's own is used.
        wording = re.sub(r"^HTTP \d+", f"HTTP {error.status}", cause)
        part, fix = next((p, f) for words, p, f in _DIAGNOSES if re.search(words, wording, re.I | re.S))
        fix = fix.format(
            url=address.variable, key=key.variable, model=live.model, api=FORMATS[live.format].title
        )
        yield Finding("live request", part, "error", cause, fix)
        return
    finally:
        timer.cancel()
    answered = f"{live.provider} {live.model} answered"
    if usage := reply.usage:
        cost = "" if reply.cost_micros is None else f", ${reply.cost_micros / 10**6:.6f}"
        used = f"{usage.prompt_tokens} prompt and {usage.completion_tokens} completion tokens{cost}"
        yield Finding("live request", "model", "ok", f"{answered}: {used}")
    else:
        fix = "have the server report usage, or tokens and costs are unknown and their budgets cannot pass"
        yield Finding("live request", "model", "gap", f"{answered}, but counted no tokens", fix)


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
    causes: list[str] = []
    if engine := next(engines(causes.append), None):
        yield Finding("isolation", "container engine", "ok", f"{engine.name} answers: {engine.program}")
    else:
        way = "start" if causes else "install"
        fix = f"{way} Podman or Docker, for Harbor tasks and suites with an `image`"
        yield Finding("isolation", "container engine", "gap", "; ".join(causes) or "not found", fix)
    yield Finding("isolation", "fork method", "ok", "copy once, then reset what changed; needs nothing more")


def agents(settings: Settings) -> Iterator[Finding]:
    tables = {name: (AgentSpec(), Path.cwd()) for name in PRESETS} | settings.agents
    for name, (spec, folder) in tables.items():
        try:
            yield _agent(Program.of(name, spec, folder))
        except BonsaiError as error:
            yield replace(_gap("agents", name, error), status="error")


def _agent(program: Program) -> Finding:
    if program.builtin:
        return Finding("agents", program.name, "ok", "the built-in agent")
    executable = fill(program.executable, {"root": str(program.root)})
    if "{" in executable or (program.spec.setup and executable != program.executable):
        return Finding("agents", program.name, "ok", f"{program.executable}, which is looked for in a run")
    path = shutil.which(executable)
    if path and program.preset.program_variable and not _has_its_packages(program):
        path = None
    fix = program.preset.install or f"install `{executable}`, or correct `command`"
    return Finding.of_program("agents", program.name, path, fix)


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
