"""Tests a real model server as a provider of type `openai`."""

import json
from collections.abc import Iterator
from pathlib import Path

import anthropic
import pytest
from google.genai.errors import ClientError
from openai import BadRequestError
from openai.types.chat import ChatCompletionMessageParam

import llama
from entrances import ENTRANCES, Settings, StreamFailed
from gateway import running
from mocks.api import Json
from mocks.model import Call, Result, Tool
from sdks import Endpoint

MODEL = f"local/{llama.MODEL}"
QUESTION: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]
CITY: Json = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
# What each API says when the context is full.
OVERFLOWS = {
    "chat": "context_length_exceeded",
    "responses": "context_length_exceeded",
    "messages": "prompt is too long",
    "gemini": "exceeds the maximum number of tokens allowed",
}

every_entrance = pytest.mark.parametrize("entrance", ENTRANCES)


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Endpoint]:
    with llama.serving(tmp_path_factory.mktemp("llama") / "llama.log") as server:
        yield server


@pytest.fixture(scope="module", params=[{"api": "chat"}, {}], ids=["chat", "unspecified"])
def front(
    request: pytest.FixtureRequest, server: Endpoint, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Endpoint]:
    """Runs a gateway in front of the server, with `api: chat` or with no `api`."""
    provider = {"type": "openai", "baseUrl": f"{server.url}/v1", "apiKey": server.key} | request.param
    with running({"providers": {"local": provider}}, tmp_path_factory.mktemp("gateway")) as gateway:
        # llama.cpp's own Responses API leaves out fields that the SDK's types require.
        yield Endpoint(gateway.url, gateway.admin_key, is_strict=False)


def test_llama_cpp_answers_and_is_metered(server: Endpoint, tmp_path: Path) -> None:
    provider = {"type": "openai", "baseUrl": f"{server.url}/v1", "apiKey": server.key}
    with running({"providers": {"local": provider}}, tmp_path) as gateway:
        client = Endpoint(gateway.url, gateway.admin_key).openai()
        assert [model.id for model in client.models.list()] == [MODEL]

        create = client.chat.completions.create
        reply = create(model=MODEL, messages=QUESTION, temperature=0, max_tokens=12)
        assert "Paris" in (reply.choices[0].message.content or "")

        # The gateway asks for this stream's usage, and keeps it from the client.
        chunks = list(create(model=MODEL, messages=QUESTION, temperature=0, max_tokens=12, stream=True))
        assert not any(chunk.usage for chunk in chunks)
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == reply.choices[0].message.content

        used = gateway.usage_by_model(requests=2)[MODEL]
        assert reply.usage
        assert used["tokensIn"] + used["tokensCacheRead"] == 2 * reply.usage.prompt_tokens
        assert used["tokensCacheRead"] > 0, "the second prompt repeats the first"
        assert (used["tokensOut"], used["estimated"]) == (2 * reply.usage.completion_tokens, 0)

        with pytest.raises(BadRequestError, match="context"):
            create(model=MODEL, messages=[{"role": "user", "content": "word " * llama.CONTEXT}])


@every_entrance
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_conversation_of_two_turns(front: Endpoint, entrance: str, stream: bool) -> None:
    conversation = ENTRANCES[entrance](front, MODEL, stream, Settings(system="Be brief.", max_tokens=16))
    first = conversation.answer_to("What is the capital of France?")
    second = conversation.answer_to("What is the capital of Italy?")
    assert "Paris" in first.text and "Rome" in second.text
    assert 0 < first.usage.output <= 16 and second.usage.prompt > first.usage.prompt


@every_entrance
def test_structured_output(front: Endpoint, entrance: str) -> None:
    conversation = ENTRANCES[entrance](front, MODEL, True, Settings(schema=CITY, max_tokens=32))
    assert json.loads(conversation.answer_to("What is the capital of France?").text) == {"city": "Paris"}


@every_entrance
def test_a_history_with_tool_calls_is_accepted(front: Endpoint, entrance: str) -> None:
    settings = Settings(tools=[Tool("weather", CITY)], max_tokens=16)
    conversation = ENTRANCES[entrance](front, MODEL, True, settings)
    call = Call("weather", {"city": "Paris"}, id="call_1")
    conversation.say("How is the weather in Paris?")
    conversation.recall("One moment.", [call])
    conversation.give([Result(call, "It is sunny in Paris.")])
    assert conversation.ask().usage.output > 0


@every_entrance
def test_a_full_context_looks_like_the_entrances_own(front: Endpoint, entrance: str) -> None:
    with pytest.raises((BadRequestError, StreamFailed, anthropic.BadRequestError, ClientError)) as raised:
        ENTRANCES[entrance](front, MODEL, True).answer_to("word " * llama.CONTEXT)
    assert OVERFLOWS[entrance] in f"{getattr(raised.value, 'code', '')} {raised.value}"
