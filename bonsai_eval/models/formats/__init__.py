"""The wire formats, one module each. They are registered in `models/choice.py`; `base.py` has the interface.

A mock run of the built-in agent does not import this package, and no module here imports an SDK until
it connects.
"""

from collections.abc import Collection
from importlib import import_module

from bonsai_eval.models.choice import FORMAT_MODULES, ProviderName
from bonsai_eval.models.formats.base import WireFormat
from bonsai_eval.models.formats.embeddings import EmbeddingsFormat
from bonsai_eval.models.formats.gemini import GeminiEmbeddingsFormat

FORMATS: dict[str, WireFormat] = {
    provider: import_module(f"{__name__}.{module}").FORMAT for provider, module in FORMAT_MODULES.items()
}
# Only the gateway speaks these, so they are no providers.
FORMATS |= {"embeddings": EmbeddingsFormat(), "gemini-embeddings": GeminiEmbeddingsFormat()}


def maker_of(provider: ProviderName) -> str:
    """Who serves it. Providers of one maker or cloud share an address, a key and a rate limiter."""
    return FORMATS[provider].maker if provider in FORMATS else provider.removesuffix("-chat")


def mismatch(agent: str, speaks: Collection[str], provider: str) -> str:
    """The error message for an agent that does not speak the provider's format."""
    titles = " or ".join(FORMATS[name].title for name in speaks)
    return (
        f"{agent} speaks {titles}, but provider `{provider}` speaks {FORMATS[provider].title}, "
        f"and requests are not translated; use --provider {' or '.join(speaks)}"
    )
