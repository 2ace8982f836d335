"""Finding a model's prices and window in genai-prices, without taking another model's."""

import re
from datetime import UTC, datetime

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from bonsai_eval.core.immutable import immutable
from bonsai_eval.providers.live.prices import ListedPrices

_RELEASE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)$")


@immutable
class Listing:
    prices: ListedPrices | None
    context_window: int | None


def look_up(model: str, maker: str, address: str) -> Listing:
    """Ask the seller at `address`. An unknown address is taken for a proxy of `maker`'s closed models."""
    sellers = get_snapshot().providers
    name = model.lower()
    seller = next((each for each in sellers if re.match(each.api_pattern, address)), None)
    if seller is None and not name.startswith("gpt-oss"):
        seller = next(each for each in sellers if each.id == maker)
    entry = seller.find_model(name, all_providers=sellers) if seller else None
    if seller is None or entry is None or not _is_named(entry, name):
        return Listing(None, None)
    # An entry without token prices would cost nothing, whatever it really costs.
    now = entry.get_prices(datetime.now(UTC))
    priced = now.input_mtok is not None and now.output_mtok is not None
    return Listing(ListedPrices(seller.id, entry.id, name) if priced else None, entry.context_window)


def _is_named(entry: types.ModelInfo, name: str) -> bool:
    """The library matches by prefix and substring too, which also catches a model's dearer relatives."""
    spellings = {name, _RELEASE.sub("", name)}
    return any(each == entry.id.lower() or _matches_whole(entry.match, each) for each in spellings)


def _matches_whole(clause: types.MatchLogic, name: str) -> bool:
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
