"""What a request costs, by the user's own prices or those that genai-prices lists.

genai-prices is slow to import and a mock run never needs it, so it is imported inside functions.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from bonsai_eval.core.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo

_RELEASE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)$")
_BEDROCK_VERSION = re.compile(r"-v\d+(:\d+)?$")
_BEDROCK_ARN = re.compile(r"^arn:aws[\w-]*:bedrock:[\w:-]*:(inference-profile|foundation-model)/")
# From Claude 4.5 on, Vertex AI charges a tenth more outside its global endpoint, which is the one listed.
_VERTEX_REGION = re.compile(r"https://([\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com")
_DEARER_IN_A_REGION = re.compile(r"claude-(?!3-|4-|opus-4-1$)")


@dataclass(frozen=True, slots=True)
class Terms:
    """What changes the price of a request, beside its token counts."""

    hour_cache_tokens: int = 0
    context: Mapping[str, str] = field(default_factory=dict)  # `service_tier` and `speed`, as answered.
    web_searches: int = 0  # Made by the provider, for a fee.
    # The part of the usage that other models had, such as an advisor: each one's name, usage and terms.
    shares: "tuple[tuple[str, Usage, Terms], ...]" = ()


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class ListedPrices:
    """An entry of genai-prices, whose prices may depend on the date and on the size of the request."""

    seller: str
    model_id: str
    asked_as: str  # An entry does not always match its own id.
    factor: Decimal = Decimal(1)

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
        return round(price.total_price * self.factor * 1_000_000)


Prices = OwnPrices | ListedPrices


@dataclass(frozen=True, slots=True)
class Listing:
    prices: ListedPrices | None
    context_window: int | None


def look_up(model: str, maker: str, address: str) -> Listing:
    """A model's prices and window at `address`. An unknown one is taken for a proxy of `maker`'s API."""
    from genai_prices.data_snapshot import get_snapshot

    sellers = get_snapshot().providers
    name = _BEDROCK_ARN.sub("", model.lower()).removeprefix("models/")
    seller = next((each for each in sellers if re.match(each.api_pattern, address)), None)
    if seller is None and not name.startswith("gpt-oss"):
        seller = next(each for each in sellers if each.id == maker)
    entry = seller.find_model(name, all_providers=sellers) if seller else None
    if seller is None or entry is None or not _is_named(entry, name):
        return Listing(None, None)
    # An entry without token prices would cost nothing, whatever it really costs.
    now = entry.get_prices(datetime.now(UTC))
    priced = now.input_mtok is not None and (now.output_mtok is not None or "embed" in entry.id)
    factor = Decimal("1.1" if _VERTEX_REGION.match(address) and _DEARER_IN_A_REGION.match(entry.id) else 1)
    return Listing(ListedPrices(seller.id, entry.id, name, factor) if priced else None, entry.context_window)


def _is_named(entry: "ModelInfo", name: str) -> bool:
    """Whether the entry is for exactly this model. The library's loose match also finds relatives."""
    spellings = {name, _RELEASE.sub("", name), _BEDROCK_VERSION.sub("", name), name.removesuffix(":0")}
    return any(each == entry.id.lower() or _matches_whole(entry.match, each) for each in spellings)


def _matches_whole(clause: "MatchLogic", name: str) -> bool:
    from genai_prices import types

    match clause:
        case types.ClauseOr(or_=choices):
            return any(_matches_whole(choice, name) for choice in choices)
        case types.ClauseRegex(regex=pattern):
            return re.fullmatch(pattern, name) is not None
        case (
            types.ClauseEquals(equals=text)
            | types.ClauseStartsWith(starts_with=text)
            | types.ClauseEndsWith(ends_with=text)
            | types.ClauseContains(contains=text)
        ):
            return text.lower() == name
        case _:
            return False
