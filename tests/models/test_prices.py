"""Nothing here connects: an address only selects a seller's price list."""

from typing import get_args

import pytest
from genai_prices.data_snapshot import get_snapshot

from bonsai_eval.core.messages import Usage
from bonsai_eval.models.choice import DEFAULT_MODELS
from bonsai_eval.models.prices import OwnPrices, Terms, look_up

PROXY = "http://127.0.0.1:1/v1"
USAGE = Usage(1000, 50, 800, 100)


def test_the_default_models_are_in_the_sdks_and_priced():
    from anthropic.types import Model
    from openai.types import ChatModel

    listed = {"anthropic": get_args(get_args(Model)[0]), "openai": get_args(ChatModel)}
    for maker, model in DEFAULT_MODELS.items():
        if maker not in listed:  # The other SDKs list no models.
            continue
        assert model in listed[maker]
        assert look_up(model, maker, PROXY).prices.cost_micros(USAGE, Terms()) > 0


@pytest.mark.parametrize(
    ("model", "maker", "address", "entry"),
    [
        ("claude-haiku-4-5-20251001", "anthropic", PROXY, "anthropic/claude-haiku-4-5"),
        ("claude-sonnet-4-20250514", "anthropic", PROXY, "anthropic/claude-sonnet-4-0"),
        ("GPT-4o", "openai", PROXY, "openai/gpt-4o"),
        ("deepseek-chat", "openai", "https://api.deepseek.com/v1", "deepseek/deepseek-chat"),
        ("claude-sonnet-4-6-turbo", "anthropic", PROXY, None),
        ("claude-opus-4-10", "anthropic", PROXY, None),
        ("deepseek-chat", "openai", PROXY, None),
        ("claude-sonnet-4-6", "openai", PROXY, None),
        ("gpt-oss-120b", "openai", PROXY, None),
        ("gpt-4o", "openai", "https://api.deepseek.com/v1", None),
    ],
)
def test_only_the_model_itself_is_priced(model, maker, address, entry):
    prices = look_up(model, maker, address).prices
    assert (prices and prices.source) == (entry and f"genai-prices {entry}")


def test_whatever_is_called_priced_can_be_priced():
    priced = [
        prices
        for seller in get_snapshot().providers
        if seller.id in DEFAULT_MODELS
        for entry in seller.models
        if (prices := look_up(entry.id, seller.id, PROXY).prices)
    ]
    assert len(priced) > 50
    assert all(prices.cost_micros(USAGE, Terms(10, {"service_tier": "default"})) > 0 for prices in priced)


def test_terms_change_the_price():
    sonnet = look_up("claude-sonnet-4-6", "anthropic", PROXY).prices
    assert (sonnet.cost_micros(USAGE, Terms()), sonnet.cost_micros(USAGE, Terms(100))) == (1665, 1890)
    gpt = look_up("o3", "openai", PROXY).prices
    assert gpt.cost_micros(USAGE, Terms(context={"service_tier": "flex"})) < gpt.cost_micros(USAGE, Terms())


def test_own_prices():
    assert OwnPrices(3, 15, 0.3, 3.75).cost_micros(USAGE, Terms()) == 1665
