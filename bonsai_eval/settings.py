"""Saved settings, and the choice of a live model.

The project's bonsai.toml comes before the user's config.toml. A model is chosen by flags, then the tier, then
BONSAI_PROVIDER, then those files.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from platformdirs import user_config_path
from pydantic import Field, model_validator

from bonsai_eval.agents.outside.spec import AgentSpec, definition_mistakes
from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.spec import Mistake, NonBlank, Positive, Spec
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.documents.load import load_toml
from bonsai_eval.models.choice import (
    DEFAULT_CONTEXT_WINDOW,
    DEFAULT_MODELS,
    EFFORT_NAMES,
    PROVIDER_NAMES,
    LiveModel,
    ProviderName,
)
from bonsai_eval.models.live.endpoint import read_address
from bonsai_eval.models.prices import OwnPrices, look_up

# Dollars per million tokens.
Price = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False)]

T = TypeVar("T")


class Choice(Spec):
    """A provider, model and effort. One that is unset comes from the next source of settings."""

    provider: str | None = Field(
        default=None,
        description="The live provider: `anthropic`, `openai`, `openai-chat`, `gemini`, `bedrock`, `vertex`, "
        "`azure` or `azure-chat`.",
    )
    model: NonBlank | None = Field(
        default=None, description="The live model. It applies only to the provider saved with it."
    )
    effort: str | None = Field(default=None, description="The model's reasoning effort.")

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        for key, name, known in (
            ("provider", self.provider, PROVIDER_NAMES),
            ("effort", self.effort, EFFORT_NAMES),
        ):
            if name is not None and name not in known:
                yield Mistake((key,), f"unknown {key} `{name}`", suggest(name, known))


class Tier(Choice):
    """A named set of choices, picked by `--tier` or a suite's `tier`."""

    agent: NonBlank | None = Field(
        default=None, description="The agent to run: `builtin`, a preset or your own."
    )


class ModelFacts(Spec):
    """A model's prices and sizes, which override the listed ones."""

    input_mtok: Price | None = Field(
        default=None, description="Dollars per million input tokens. 0 means free."
    )
    output_mtok: Price | None = Field(
        default=None, description="Dollars per million output tokens. 0 means free."
    )
    cache_read_mtok: Price | None = Field(
        default=None,
        description="Dollars per million tokens read from the cache. The default is `input_mtok`.",
    )
    cache_write_mtok: Price | None = Field(
        default=None,
        description="Dollars per million tokens written to the cache. The default is `input_mtok`.",
    )
    context_window: Positive | None = Field(
        default=None, description="The context window in tokens, which decides when to compact."
    )
    max_output_tokens: Positive | None = Field(
        default=None, description="The cap on one reply, including reasoning."
    )

    @model_validator(mode="before")
    @classmethod
    def _name_is_whole(cls, table: Any) -> Any:
        if isinstance(table, dict) and any(k[:1].isdigit() and isinstance(v, dict) for k, v in table.items()):
            raise ValueError('a name with a dot needs quotes, as in [models."gpt-5.5"]')
        return table

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        given = sorted(key for key in self.model_fields_set if key.endswith("_mtok"))
        for key in ("input_mtok", "output_mtok"):
            if given and key not in given:
                yield Mistake(
                    (given[0],), f"prices are incomplete without `{key}`", "add it, as 0 if it is free"
                )

    @property
    def prices(self) -> OwnPrices | None:
        if self.input_mtok is None or self.output_mtok is None:
            return None
        read, write = (
            self.input_mtok if p is None else p for p in (self.cache_read_mtok, self.cache_write_mtok)
        )
        return OwnPrices(self.input_mtok, self.output_mtok, read, write)


class SettingsFile(Choice):
    """The contents of bonsai.toml or config.toml."""

    requests_per_minute: Positive | None = Field(
        default=None, description="The most requests a minute in a live run, evenly spaced."
    )
    tiers: dict[str, Tier] = Field(default_factory=dict, description="Named sets of choices, for `--tier`.")
    models: dict[str, ModelFacts] = Field(
        default_factory=dict, description="Prices and sizes, by the model's name."
    )
    agents: dict[str, AgentSpec] = Field(default_factory=dict, description="Agents, by name.")

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        yield from super().mistakes(folder)
        yield from definition_mistakes(self.agents)


@dataclass(frozen=True, slots=True)
class Settings:
    """The settings files that were found, combined."""

    files: tuple[SettingsFile, ...] = ()  # The one that wins comes first.
    folders: tuple[Path, ...] = ()  # The folder of each file.

    @property
    def agents(self) -> dict[str, tuple[AgentSpec, Path]]:
        """Each agent's table by name, with the folder that its paths are relative to."""
        files = reversed(list(zip(self.files, self.folders, strict=True)))
        return {name: (spec, folder) for file, folder in files for name, spec in file.agents.items()}

    @property
    def tiers(self) -> dict[str, Tier]:
        return {name: tier for file in reversed(self.files) for name, tier in file.tiers.items()}

    def facts_about(self, model: str) -> list[ModelFacts]:
        return [file.models[model] for file in self.files if model in file.models]


def project_file(cwd: Path) -> Path | None:
    """The nearest bonsai.toml, looking from `cwd` upwards."""
    candidates = (folder / "bonsai.toml" for folder in (cwd.absolute(), *cwd.absolute().parents))
    return next(filter(os.path.lexists, candidates), None)


def personal_file() -> Path:
    home = os.environ.get("BONSAI_HOME")
    return (Path(home).expanduser() if home else user_config_path("bonsai")) / "config.toml"


def load_settings(cwd: Path | None) -> Settings:
    """The project's settings and the user's. Without `cwd`, only the user's."""
    paths = [path for path in (cwd and project_file(cwd), personal_file()) if path and os.path.lexists(path)]
    return Settings(
        tuple(load_toml(path, SettingsFile) for path in paths), tuple(path.parent for path in paths)
    )


def choose_model(
    settings: Settings,
    *,
    provider: str | None = None,
    model: str | None = None,
    effort: str | None = None,
    tier: str | None = None,
    requests_per_minute: int | None = None,
) -> LiveModel:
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
        {name: f.prices for file in reversed(settings.files) for name, f in file.models.items() if f.prices},
    )


def _provider(asked: str | None, settings: Settings) -> ProviderName:
    name = (
        asked or os.environ.get("BONSAI_PROVIDER", "").strip() or _first(f.provider for f in settings.files)
    )
    if name is None:
        raise BonsaiError(
            "a live run needs a provider; pass --provider anthropic, openai, gemini or another, "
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
