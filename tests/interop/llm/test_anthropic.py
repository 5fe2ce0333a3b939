"""Tests the Anthropic SDK, on its provider's own route and on /v1/messages."""

from collections.abc import Callable
from typing import Any, cast

import pytest
from anthropic import Anthropic, Omit, omit
from anthropic.types import Message, MessageParam

from gateway import Gateway, key_of
from mocks import script
from mocks.anthropic_api import CHAT, MODELS, VERSION
from mocks.api import Api, Json
from sdks import Endpoint
from team import CLAUDE, FORECASTS, REPORT, WEATHER

HELLO: list[MessageParam] = [{"role": "user", "content": "Hello?"}]


def whole(client: Anthropic, **request: Any) -> Message:
    return cast(Message, client.messages.create(**request))


def streamed(client: Anthropic, **request: Any) -> Message:
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def tool_loop(client: Anthropic, model: str, ask: Callable[..., Message]) -> None:
    messages: list[Json] = [{"role": "user", "content": "How is the weather in Paris and Tokyo?"}]
    request = {
        "model": model,
        "max_tokens": 2048,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "tools": [{"name": "weather_forecast", "input_schema": WEATHER}],
        "messages": messages,
    }
    first = ask(client, **request)
    assert first.stop_reason == "tool_use"
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": FORECASTS[str(block.input["city"])]}
        for block in first.content
        if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = ask(client, **request)
    assert [block.thinking for block in second.content if block.type == "thinking"] == [script.THOUGHT]
    assert [block.text for block in second.content if block.type == "text"] == [REPORT]
    assert (second.usage.input_tokens, second.usage.output_tokens) == (script.UNCACHED, script.OUTPUT)


@pytest.fixture(scope="module")
def agent(gateway: Gateway) -> Anthropic:
    return Endpoint(gateway.url, key_of("alice")).anthropic()


@pytest.mark.parametrize("ask", [whole, streamed])
def test_tool_loop(native: Callable[[str], Endpoint], ask: Callable[..., Message]) -> None:
    tool_loop(native("anthropic").anthropic(), CHAT, ask)


def test_token_count(native: Callable[[str], Endpoint]) -> None:
    count = native("anthropic").anthropic().messages.count_tokens(model=CHAT, messages=HELLO)
    assert count.input_tokens == script.PROMPT


def test_models_of_every_page(native: Callable[[str], Endpoint]) -> None:
    assert [model.id for model in native("anthropic").anthropic().models.list()] == MODELS


@pytest.mark.parametrize("model", [CLAUDE, CHAT, "coder"])
def test_messages_are_routed_by_model(agent: Anthropic, model: str) -> None:
    tool_loop(agent, model, streamed)
    assert agent.messages.count_tokens(model=model, messages=HELLO).input_tokens == script.PROMPT


def test_version_betas_and_the_query_string_are_forwarded(agent: Anthropic, mocks: dict[str, Api]) -> None:
    agent.beta.messages.create(
        model="coder",
        max_tokens=64,
        messages=[{"role": "user", "content": "Hello?"}],
        betas=["one", "two"],
        extra_query={"beta": "true"},
    )
    received = mocks["anthropic"].last_request
    assert received.headers.getlist("anthropic-beta") == ["one,two"]
    assert received.headers["anthropic-version"] == VERSION
    assert received.url.query == "beta=true"


def test_the_key_may_come_as_older_releases_send_it(agent: Anthropic) -> None:
    headers: dict[str, str | Omit] = {"X-Api-Key": key_of("alice"), "Authorization": omit}
    reply = agent.messages.create(model="coder", max_tokens=64, messages=HELLO, extra_headers=headers)
    assert reply.stop_reason == "end_turn"
