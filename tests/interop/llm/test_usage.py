"""Tests that what the providers report adds up in the admin API, whichever route and SDK was used."""

from collections import Counter

import openai
import pytest

from calls import ROUTES
from gateway import Gateway, key_of
from mocks import openai_api, script
from mocks.api import HANG_UP, Json
from sdks import Endpoint
from team import CHAT_MODELS, CLAUDE, PRICES

KINDS = {
    "tokensIn": "inputPerM",
    "tokensOut": "outputPerM",
    "tokensCacheRead": "cacheReadPerM",
    "tokensCacheWrite": "cacheWritePerM",
}


def tokens(row: Json) -> Counter[str]:
    return Counter({kind: row[kind] for kind in KINDS})


def reported(model: str) -> Counter[str]:
    common = Counter(tokensIn=script.UNCACHED, tokensOut=script.OUTPUT, tokensCacheRead=script.CACHE_READ)
    return common + Counter(tokensCacheWrite=script.CACHE_WRITE if model == CLAUDE else 0)


def cost(used: Counter[str]) -> float:
    return sum(used[kind] * PRICES[price] for kind, price in KINDS.items()) / 1e6


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_each_token_is_charged_once_at_its_own_price(unused_gateway: Gateway, stream: bool) -> None:
    expected: dict[str, Counter[str]] = {route.listed_model: Counter() for route in ROUTES}
    for done, route in enumerate(ROUTES, start=1):
        assert "".join(route.ask(unused_gateway, "Hello?", stream=stream)) == script.GREETING
        model = route.listed_model
        expected[model] += reported(model)
        row = unused_gateway.usage_by_model(requests=done)[model]
        assert (tokens(row), row["estimated"], row["unpriced"]) == (expected[model], 0, 0), route
        assert row["costUSD"] == pytest.approx(cost(expected[model])), route

    today = unused_gateway.admin("usage")
    total = sum(expected.values(), Counter[str]())
    for account in [today["users"]["alice"], today["groups"]["everything"]]:
        assert account["requestsToday"] == len(ROUTES)
        assert account["tokensInToday"] == total.total() - total["tokensOut"]
        assert account["tokensOutToday"] == total["tokensOut"]
        assert account["costTodayUSD"] == pytest.approx(cost(total))


def test_media_is_charged_from_its_own_usage(unused_gateway: Gateway) -> None:
    client = Endpoint(unused_gateway.url, key_of("alice")).openai()
    models = [
        f"openai/{model}" for model in (openai_api.EMBEDDING, openai_api.IMAGE, openai_api.TRANSCRIPTION)
    ]
    client.embeddings.create(model=models[0], input="one", encoding_format="float")
    client.images.generate(model=models[1], prompt="A green room")
    client.audio.transcriptions.create(model=models[2], file=("a.wav", script.MEDIA))
    rows = unused_gateway.usage_by_model(requests=3)
    both = Counter(tokensIn=script.UNCACHED, tokensOut=script.OUTPUT)
    assert [tokens(rows[model]) for model in models] == [Counter(tokensIn=script.UNCACHED), both, both]


def test_counting_tokens_spends_none(unused_gateway: Gateway) -> None:
    client = Endpoint(unused_gateway.url, key_of("alice")).anthropic()
    client.messages.count_tokens(model=CLAUDE, messages=[{"role": "user", "content": "Hello?"}])
    alice = unused_gateway.admin("usage")["users"]["alice"]
    assert (alice["requestsToday"], alice["tokensInToday"]) == (1, 0)


def test_a_stream_that_is_cut_is_charged_an_estimate(unused_gateway: Gateway) -> None:
    for route in ROUTES[:3]:
        with pytest.raises(openai.APIError):
            list(route.ask(unused_gateway, HANG_UP, stream=True))
    rows = unused_gateway.usage_by_model(requests=3)
    assert sorted(rows) == sorted(CHAT_MODELS)
    for row in rows.values():
        assert row["estimated"] == 1 and row["tokensIn"] > 0 and row["tokensOut"] > 0, row
