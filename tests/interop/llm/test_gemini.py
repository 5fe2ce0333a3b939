"""Tests the Google Gen AI SDK, on its provider's own route."""

from collections.abc import Callable, Iterator

import pytest
from google import genai
from google.genai import types

from mocks import script
from mocks.gemini_api import CHAT, EMBEDDING, MODELS
from sdks import Endpoint
from team import FORECASTS, REPORT, WEATHER


@pytest.fixture
def gemini(native: Callable[[str], Endpoint]) -> Iterator[genai.Client]:
    with native("gemini").gemini() as client:
        yield client


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_tool_loop(gemini: genai.Client, stream: bool) -> None:
    weather = types.FunctionDeclaration(name="weather_forecast", parameters_json_schema=WEATHER)
    config = types.GenerateContentConfig(
        system_instruction="Be brief.",
        tools=[types.Tool(function_declarations=[weather])],
        thinking_config=types.ThinkingConfig(include_thoughts=True),
    )
    history: list[types.ContentUnion] = []

    def say(parts: list[types.Part]) -> list[types.Part]:
        history.append(types.Content(role="user", parts=parts))
        if stream:
            replies = list(gemini.models.generate_content_stream(model=CHAT, contents=history, config=config))
        else:
            replies = [gemini.models.generate_content(model=CHAT, contents=history, config=config)]
        answer = [part for reply in replies for part in reply.parts or [] if part.text != ""]
        history.append(types.Content(role="model", parts=answer))
        return answer

    first = say([types.Part(text="How is the weather in Paris and Tokyo?")])
    cities = [
        part.function_call.args["city"] for part in first if part.function_call and part.function_call.args
    ]
    results = [{"output": FORECASTS[city]} for city in cities]
    second = say([types.Part.from_function_response(name="weather_forecast", response=r) for r in results])
    assert "".join(part.text or "" for part in second if part.thought) == script.THOUGHT
    assert "".join(part.text or "" for part in second if not part.thought) == REPORT


def test_token_count(gemini: genai.Client) -> None:
    assert gemini.models.count_tokens(model=CHAT, contents="Hello?").total_tokens == script.PROMPT


def test_embeddings(gemini: genai.Client) -> None:
    config = types.EmbedContentConfig(output_dimensionality=4)
    reply = gemini.models.embed_content(model=EMBEDDING, contents=["one", "zwei"], config=config)
    vectors = [embedding.values for embedding in reply.embeddings or []]
    assert vectors == [script.embedding("one", 4), script.embedding("zwei", 4)]


def test_models_of_every_page(gemini: genai.Client) -> None:
    assert [model.name for model in gemini.models.list()] == [f"models/{model}" for model in MODELS]
