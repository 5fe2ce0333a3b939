"""Tests the OpenAI SDK's Responses API, on its provider's own route and on /v1/responses."""

from collections.abc import Callable

import pytest
from openai import APIError, BadRequestError, OpenAI

from mocks import script
from mocks.api import FIRST_WORD, HANG_UP, OVERLOADED, REPORT_AN_ERROR
from mocks.openai_api import CHAT, MODELS
from sdks import Endpoint
from team import GPT


def check_responses(client: OpenAI, model: str) -> None:
    assert client.responses.create(model=model, input="Hello?").output_text == script.GREETING
    with client.responses.stream(model=model, input="Hello?") as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        usage = stream.get_final_response().usage
    assert deltas == script.pieces(script.GREETING)
    assert usage and (usage.input_tokens, usage.output_tokens) == (script.PROMPT, script.OUTPUT)


def test_responses_in_openais_own_api(native: Callable[[str], Endpoint]) -> None:
    check_responses(native("openai").openai(), CHAT)


def test_models_in_openais_own_api(native: Callable[[str], Endpoint]) -> None:
    assert [model.id for model in native("openai").openai().models.list()] == MODELS


@pytest.mark.parametrize("model", [GPT, CHAT, "writer"])
def test_responses_are_routed_by_model(client: OpenAI, model: str) -> None:
    check_responses(client, model)


def test_a_background_response_is_refused(client: OpenAI) -> None:
    with pytest.raises(BadRequestError, match="background"):
        client.responses.create(model=GPT, input="Hello?", background=True)


def broken_stream(client: OpenAI, model: str, prompt: str) -> str:
    """Gives the error's message. In this API the SDK raises on one form of error, and yields the other."""
    text, errors = "", []
    try:
        for event in client.responses.create(model=model, input=prompt, stream=True):
            if event.type == "response.output_text.delta":
                text += event.delta
            elif event.type == "error":
                errors.append(event.message)
    except APIError as error:
        assert type(error) is APIError
        errors.append(error.message)
    assert text == FIRST_WORD
    [message] = errors
    return message


def test_an_error_in_mid_stream_arrives(native: Callable[[str], Endpoint]) -> None:
    assert OVERLOADED in broken_stream(native("openai").openai(), CHAT, REPORT_AN_ERROR)


def test_a_stream_that_is_cut_ends_with_an_error(client: OpenAI) -> None:
    assert broken_stream(client, GPT, HANG_UP)
