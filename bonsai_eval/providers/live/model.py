"""Which live model a run uses, as plain data."""

from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.provider import WireName
from bonsai_eval.providers.live.effort import Effort
from bonsai_eval.providers.live.prices import Prices

ProviderName = WireName

PROVIDER_NAMES: dict[str, ProviderName] = {
    "anthropic": "anthropic",
    "openai": "openai",
    "codex": "openai",
    "openai-chat": "openai-chat",
}
DEFAULT_MODELS: dict[ProviderName, str] = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol"}
DEFAULT_CONTEXT_WINDOW = 120_000


def maker_of(provider: ProviderName) -> str:
    """Whose wire format it speaks. Providers of one maker share an address, a key and a rate limiter."""
    return "anthropic" if provider == "anthropic" else "openai"


@immutable
class LiveModel:
    provider: ProviderName
    model: str
    effort: Effort = "default"
    context_window: int = DEFAULT_CONTEXT_WINDOW
    prices: Prices | None = None
    max_output_tokens: int | None = None
    own_address: bool = False  # Served by the format's maker, and not by a proxy or a compatible server.
    requests_per_minute: int | None = None

    @property
    def priced(self) -> bool:
        return self.prices is not None
