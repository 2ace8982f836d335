"""Paths, saved settings and the providers' variables, as a run here would resolve them."""

import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.version import VERSION
from bonsai_eval.doctor.finding import Finding
from bonsai_eval.providers.live.endpoint import read_address, read_key
from bonsai_eval.providers.live.model import PROVIDER_NAMES
from bonsai_eval.settings.choose import choose_model
from bonsai_eval.settings.load import Settings, personal_file, project_file
from bonsai_eval.suite.find import shipped_folder
from bonsai_eval.suite.package_environment import environments_folder


def paths(out: Path) -> Iterator[Finding]:
    personal = personal_file()
    places = {
        "bonsai-eval": f"{VERSION}, in {Path(__file__).parents[1]}",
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


def keys() -> Iterator[Finding]:
    for provider in dict.fromkeys(PROVIDER_NAMES.values()):
        try:
            address = read_address(provider)
            key = read_key(provider, address)
        except BonsaiError as error:
            yield _gap("keys", provider, error)
            continue
        # An unescaped `/` in a password would make its first part pass for the host.
        is_plain = address.url.count("@") == urlsplit(address.url).netloc.count("@")
        place = address.host if is_plain else f"the address in {address.variable}"
        held = f"{key.variable} is set" if key.value else "no key is needed"
        yield Finding("keys", provider, "ok", f"{held}, for {place}")


def _gap(section: str, name: str, error: BonsaiError) -> Finding:
    cause, _, fix = str(error).partition("; ")
    return Finding(section, name, "gap", cause, fix or None)
