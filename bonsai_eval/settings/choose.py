"""Choosing the live model: flags, then the tier, then BONSAI_PROVIDER, then the saved settings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.models.live.endpoint import read_address
from bonsai_eval.models.live.model import (
    DEFAULT_CONTEXT_WINDOW,
    DEFAULT_MODELS,
    EFFORT_NAMES,
    PROVIDER_NAMES,
    LiveModel,
    ProviderName,
)
from bonsai_eval.settings.settings import Choice, Settings

T = TypeVar("T")


def choose_model(
    settings: Settings,
    *,
    provider: str | None = None,
    model: str | None = None,
    effort: str | None = None,
    tier: str | None = None,
    requests_per_minute: int | None = None,
) -> LiveModel:
    from bonsai_eval.models.live.prices import look_up  # Slow to import, and of no use to a mock run.

    for flag, name, known in (("provider", provider, PROVIDER_NAMES), ("effort", effort, EFFORT_NAMES)):
        _check(f"--{flag}", name, known, UsageError)
    _check("--tier", tier, settings.tiers, UsageError)
    if model is not None and (not model.strip() or model != well_formed(model)):
        raise UsageError("--model needs the name of a model")
    tiers = [] if tier is None else [settings.tiers[tier]]
    chosen = _provider(provider or _first(each.provider for each in tiers), settings)
    # A tier that names no provider is meant for whichever is chosen.
    choices: list[Choice] = [each for each in tiers if PROVIDER_NAMES[each.provider or chosen] == chosen]
    choices += _saved_for(chosen, settings.files)
    model = model or _first(each.model for each in choices) or DEFAULT_MODELS.get(chosen)
    if model is None:
        raise UsageError(
            f"provider `{chosen}` has no default model; pass --model, or set `model` in bonsai.toml"
        )
    address = read_address(chosen)
    listing = look_up(model, address.maker, address.url)
    facts = settings.facts_about(model)
    window = _first(each.context_window for each in facts) or listing.context_window
    return LiveModel(
        chosen,
        model,
        EFFORT_NAMES[effort or _first(each.effort for each in choices) or "default"],
        window or DEFAULT_CONTEXT_WINDOW,
        _first(each.prices for each in facts) or listing.prices,
        _first(each.max_output_tokens for each in facts),
        address.is_own,
        requests_per_minute or _first(file.requests_per_minute for file in settings.files),
    )


def _provider(asked: str | None, settings: Settings) -> ProviderName:
    name = (
        asked or os.environ.get("BONSAI_PROVIDER", "").strip() or _first(f.provider for f in settings.files)
    )
    if name is None:
        raise BonsaiError(
            "a live run needs a provider; pass --provider anthropic, openai or openai-chat, "
            "set BONSAI_PROVIDER, or set `provider` in bonsai.toml"
        )
    _check("BONSAI_PROVIDER", name, PROVIDER_NAMES, BonsaiError)  # The other sources are checked already.
    return PROVIDER_NAMES[name]


def _saved_for(provider: ProviderName, files: Sequence[Choice]) -> list[Choice]:
    """The files whose model and effort apply to `provider`.

    A file that names no provider counts as naming the one that the other file does.
    """
    saved = _first(file.provider for file in files) or provider
    return [file for file in files if PROVIDER_NAMES[file.provider or saved] == provider]


def _check(source: str, name: str | None, known: Mapping[str, object], error: type[BonsaiError]) -> None:
    if name is not None and name not in known:
        raise error(f"{source}: `{name}` is not known; {suggest(name, known)}")


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)
