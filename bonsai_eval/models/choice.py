"""Which live model a run uses, as plain data: its provider, its name and its reasoning effort."""

from dataclasses import dataclass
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

# A provider is named after the wire format that it speaks. To register a format, add its name here
# and its module, in `models/formats/`, below.
ProviderName = Literal["anthropic", "openai", "openai-chat"]
FORMAT_MODULES: dict[ProviderName, str] = {
    "anthropic": "anthropic",
    "openai": "responses",
    "openai-chat": "chat",
}

PROVIDER_NAMES: dict[str, ProviderName] = {**{name: name for name in FORMAT_MODULES}, "codex": "openai"}
DEFAULT_MODELS: dict[ProviderName, str] = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol"}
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

    @property
    def priced(self) -> bool:
        return self.prices is not None
