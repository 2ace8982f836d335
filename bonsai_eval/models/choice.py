"""Which live model a run uses, as plain data: its provider, its name and its reasoning effort."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from bonsai_eval.models.prices import Prices

Effort = Literal["default", "none", "on", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]

EFFORT_NAMES: dict[str, Effort] = {
    **{name: name for name in get_args(Effort)},
    "auto": "default",
    "off": "none",
    "thinking": "on",
    "x-high": "xhigh",
}

# The steps end at `low`, because many models refuse `minimal` and `none`.
_ONE_LOWER: dict[Effort, Effort] = {
    "ultra": "xhigh",
    "max": "xhigh",
    "xhigh": "high",
    "high": "medium",
    "medium": "low",
    "on": "low",
}

# To register a wire format, add its name here and its module, in `models/formats/`, below.
FormatName = Literal["anthropic", "openai", "openai-chat", "gemini"]
FORMAT_MODULES: dict[FormatName, str] = {
    "anthropic": "anthropic",
    "openai": "responses",
    "openai-chat": "chat",
    "gemini": "gemini",
}

# A provider is named after the format that it speaks, or after the cloud that serves one.
ProviderName = Literal[FormatName, "bedrock", "vertex", "azure", "azure-chat"]
FORMAT_OF: dict[str, FormatName] = {
    **{name: name for name in FORMAT_MODULES},
    "bedrock": "anthropic",
    "vertex": "anthropic",
    "azure": "openai",
    "azure-chat": "openai-chat",
}

PROVIDER_NAMES: dict[str, ProviderName] = {
    **{name: name for name in get_args(ProviderName)},
    "codex": "openai",
}
DEFAULT_MODELS: dict[ProviderName, str] = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-6.2-sol",
    "gemini": "gemini-3.8-flash",
    "bedrock": "global.anthropic.claude-sonnet-5-5",
    "vertex": "claude-sonnet-5-5",
}
DEFAULT_CONTEXT_WINDOW = 120_000


def step_down(effort: Effort, *, model_reasons: bool) -> Effort:
    """The next lower effort. `default` is lowered only if the model reasons, as others refuse any."""
    if effort == "default" and model_reasons:
        return "low"
    return _ONE_LOWER.get(effort, effort)


@dataclass(frozen=True, slots=True)
class LiveModel:
    provider: ProviderName
    model: str
    effort: Effort = "default"
    context_window: int = DEFAULT_CONTEXT_WINDOW
    prices: "Prices | None" = None
    max_output_tokens: int | None = None
    own_address: bool = False  # Served by the format's maker, and not by a proxy or a compatible server.
    requests_per_minute: int | None = None
    # From the settings, for an outside agent's other models.
    own_prices: "Mapping[str, Prices]" = field(default_factory=dict, hash=False)

    @property
    def format(self) -> FormatName:
        return FORMAT_OF[self.provider]

    @property
    def priced(self) -> bool:
        return self.prices is not None
