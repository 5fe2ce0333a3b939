"""Tests the OpenAI SDK on /v1/chat/completions, before each type of provider."""

import json
from collections.abc import Callable
from typing import Any, cast

import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam, ChatCompletionToolParam
from pydantic import BaseModel

from mocks import openai_api, openai_rules, script
from mocks.api import Api, Json
from sdks import Endpoint
from team import CHAT_MODELS, CLAUDE, FORECASTS, GPT, NO_PARAMETERS, REPORT, WEATHER

HELLO: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Hello?"}]
TOOLS: list[ChatCompletionToolParam] = [
    {"type": "function", "function": {"name": "weather_forecast", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "clock_now", "parameters": NO_PARAMETERS}},
    {"type": "function", "function": {"name": "clock_zone"}},
]

every_provider = pytest.mark.parametrize("model", CHAT_MODELS)


def whole(client: OpenAI, **request: Any) -> ChatCompletion:
    return cast(ChatCompletion, client.chat.completions.create(**request))


def streamed(client: OpenAI, **request: Any) -> ChatCompletion:
    with client.chat.completions.stream(stream_options={"include_usage": True}, **request) as stream:
        return stream.get_final_completion()


def as_received(message: Json) -> Json:
    return message


def standard_fields(message: Json) -> Json:
    """Rebuilds a turn as agent frameworks do, keeping nothing that OpenAI does not define."""
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {key: call["function"][key] for key in ("name", "arguments")},
        }
        for call in message["tool_calls"]
    ]
    return {"role": "assistant", "content": message.get("content") or "", "tool_calls": calls}


def tool_loop(
    client: OpenAI, model: str, ask: Callable[..., ChatCompletion], send_back: Callable[[Json], Json]
) -> list[Json]:
    """Gives the assistant's two messages."""
    messages: list[Json] = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "How is the weather in Paris and Tokyo?"},
    ]
    request = {"model": model, "messages": messages, "tools": TOOLS, "reasoning_effort": "low"}

    [first] = ask(client, **request).choices
    calling = first.message.to_dict()
    calls = cast(list[Json], calling["tool_calls"])
    cities = [json.loads(call["function"]["arguments"])["city"] for call in calls]
    assert first.finish_reason == "tool_calls"
    assert cities == script.CITIES
    assert {call["function"]["name"] for call in calls} == {"weather_forecast"}
    assert len({call["id"] for call in calls}) == 2

    messages.append(send_back(calling))
    # In the order in which parallel tools might finish.
    for call, city in reversed(list(zip(calls, cities, strict=True))):
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": FORECASTS[city]})
    [second] = ask(client, **request).choices
    assert second.finish_reason == "stop"
    assert sorted((second.message.content or "").split("; ")) == REPORT.split("; ")
    return [calling, second.message.to_dict()]


@pytest.mark.parametrize("ask", [whole, streamed])
def test_tool_loop_in_openais_own_api(
    native: Callable[[str], Endpoint], ask: Callable[..., ChatCompletion]
) -> None:
    tool_loop(native("openai").openai(), openai_api.CHAT, ask, as_received)


@every_provider
@pytest.mark.parametrize("ask", [whole, streamed])
@pytest.mark.parametrize("send_back", [as_received, standard_fields])
def test_tool_loop_with_parallel_calls_and_reasoning(
    client: OpenAI, model: str, ask: Callable[..., ChatCompletion], send_back: Callable[[Json], Json]
) -> None:
    turns = tool_loop(client, model, ask, send_back)
    # OpenAI shows no reasoning on this route.
    thought = None if model == GPT else script.THOUGHT
    assert [turn.get("reasoning_content") for turn in turns] == [thought, thought]


@every_provider
@pytest.mark.parametrize("ask", [whole, streamed])
def test_usage_counts_cached_and_reasoning_tokens_as_openai_does(
    client: OpenAI, model: str, ask: Callable[..., ChatCompletion]
) -> None:
    reply = ask(client, model=model, messages=HELLO)
    prompt = script.PROMPT + (script.CACHE_WRITE if model == CLAUDE else 0)
    assert reply.choices[0].message.content == script.GREETING
    assert reply.usage and reply.usage.prompt_tokens_details
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt, script.OUTPUT)
    assert reply.usage.total_tokens == prompt + script.OUTPUT
    assert reply.usage.prompt_tokens_details.cached_tokens == script.CACHE_READ


@every_provider
def test_a_stream_has_no_usage_unless_asked(client: OpenAI, model: str) -> None:
    chunks = list(client.chat.completions.create(model=model, messages=HELLO, stream=True))
    assert [chunk for chunk in chunks if chunk.usage or not chunk.choices] == []
    texts = [text for chunk in chunks if (text := chunk.choices[0].delta.content)]
    assert texts == script.pieces(script.GREETING)


@every_provider
def test_structured_output_is_parsed(client: OpenAI, model: str) -> None:
    class Place(BaseModel):
        city: str

    reply = client.chat.completions.parse(model=model, messages=HELLO, response_format=Place)
    assert reply.choices[0].message.parsed == Place(**script.STRUCTURED)


@every_provider
def test_an_untidy_history_and_common_parameters_are_accepted(client: OpenAI, model: str) -> None:
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": ""},
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "Anyone there?", "name": "alice"},
        {"role": "assistant", "content": ""},
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": ""}, {"type": "text", "text": "Hello?"}]},
    ]
    # OpenAI's reasoning models take neither a temperature nor a stop sequence.
    model = f"openai/{openai_rules.NO_REASONING}" if model == GPT else model
    reply = whole(client, model=model, messages=messages, temperature=0.5, stop="END", user="alice", n=1)
    assert reply.choices[0].message.content == script.GREETING


@every_provider
def test_an_image_and_a_pdf_reach_the_provider(client: OpenAI, mocks: dict[str, Api], model: str) -> None:
    image, pdf = script.base64(script.MEDIA), script.base64(b"%PDF-1.7 and so on")
    content = [
        {"type": "text", "text": "What are these?"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{pdf}"}},
    ]
    whole(client, model=model, messages=[{"role": "user", "content": content}])
    received = mocks[model.split("/")[0]].last_body.decode()
    assert all(expected in received for expected in [image, "image/png", pdf, "application/pdf"])


@pytest.mark.parametrize("ask", [whole, streamed])
def test_an_alias_fails_over_to_another_type_of_provider(
    client: OpenAI, mocks: dict[str, Api], ask: Callable[..., ChatCompletion]
) -> None:
    mocks["gemini"].last_body = b""
    assert ask(client, model="resilient", messages=HELLO).choices[0].message.content == script.GREETING
    assert b"Hello?" in mocks["gemini"].last_body
