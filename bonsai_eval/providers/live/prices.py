"""What a request costs. genai-prices takes a while to import, so only its users here do."""

from collections.abc import Mapping
from dataclasses import field
from decimal import Decimal

from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.usage import Usage


@immutable
class Terms:
    """What changes the price of a request, beside its token counts."""

    hour_cache_tokens: int = 0
    context: Mapping[str, str] = field(default_factory=dict)  # `service_tier` and `speed`, as answered.
    web_searches: int = 0  # Made by the provider, for a fee.


@immutable
class OwnPrices:
    """The user's prices, in dollars per million tokens: that is, in micros per token."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    @property
    def source(self) -> str:
        return "settings"

    def cost_micros(self, usage: Usage, terms: Terms) -> int:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        amounts = (
            (self.input, usage.prompt_tokens - read - written),
            (self.cache_read, read),
            (self.cache_write, written),
            (self.output, usage.completion_tokens),
        )
        return round(sum(Decimal(str(price)) * tokens for price, tokens in amounts))


@immutable
class ListedPrices:
    """An entry of genai-prices, whose prices may depend on the date and on the size of the request."""

    seller: str
    model_id: str
    asked_as: str  # An entry does not always match its own id.

    @property
    def source(self) -> str:
        return f"genai-prices {self.seller}/{self.model_id}"

    def cost_micros(self, usage: Usage, terms: Terms) -> int:
        import genai_prices

        written = usage.cache_write_tokens or 0
        counts = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cache_read_tokens or 0,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(terms.hour_cache_tokens, written),
            web_searches=terms.web_searches,
        )
        price = genai_prices.calc_price(
            counts, self.asked_as, provider_id=self.seller, price_context=dict(terms.context)
        )
        return round(price.total_price * 1_000_000)


Prices = OwnPrices | ListedPrices
