"""Tests the OpenAI SDK on the routes for models, embeddings, images and audio."""

import hashlib
from collections.abc import Callable
from typing import Literal

import pytest
from openai import Omit, OpenAI, omit

from gateway import Gateway, key_of
from mocks import anthropic_api, gemini_api, openai_api, script
from sdks import Endpoint
from team import ALIASES

EMBEDDING_MODELS = [f"gemini/{gemini_api.EMBEDDING}", f"openai/{openai_api.EMBEDDING}"]


def check_embeddings(client: OpenAI, model: str, encoding: Literal["float"] | Omit = omit) -> None:
    # The SDK asks for base64 by default, which its own strict validation refuses.
    client = OpenAI(base_url=client.base_url, api_key=client.api_key, max_retries=0)
    texts = ["one", "zwei", "三"]
    reply = client.embeddings.create(model=model, input=texts, dimensions=4, encoding_format=encoding)
    expected = [script.embedding(text, 4) for text in texts]
    assert [(entry.index, entry.embedding) for entry in reply.data] == list(enumerate(expected))


def check_images(client: OpenAI, model: str) -> None:
    # Gemini's models draw one image for each request.
    n = 1 if gemini_api.IMAGE in model else 2
    reply = client.images.generate(model=model, prompt="A green room", n=n, size="1024x1024")
    assert [image.b64_json for image in reply.data or []] == [script.base64(script.MEDIA)] * n


def check_speech(client: OpenAI, model: str) -> None:
    reply = client.audio.speech.create(model=model, voice="alloy", input="Hello", response_format="wav")
    assert reply.response.headers["content-type"] == "audio/wav"
    assert reply.content == script.MEDIA + b"Hello"


def check_transcription(client: OpenAI, model: str) -> None:
    audio = script.MEDIA * 200
    reply = client.audio.transcriptions.create(model=model, file=("réunion.wav", audio), language="fr")
    assert reply.text == hashlib.sha256(audio).hexdigest()


OPENAI_MEDIA = [
    (check_embeddings, openai_api.EMBEDDING),
    (check_images, openai_api.IMAGE),
    (check_speech, openai_api.SPEECH),
    (check_transcription, openai_api.TRANSCRIPTION),
]
GEMINI_MEDIA = [(check_embeddings, gemini_api.EMBEDDING), (check_images, gemini_api.IMAGE)]
Check = Callable[[OpenAI, str], None]


@pytest.mark.parametrize(("check", "model"), OPENAI_MEDIA)
def test_media_in_openais_own_api(native: Callable[[str], Endpoint], check: Check, model: str) -> None:
    check(native("openai").openai(), model)


@pytest.mark.parametrize(
    ("check", "model"),
    [
        *((check, f"openai/{model}") for check, model in OPENAI_MEDIA),
        *((check, f"gemini/{model}") for check, model in GEMINI_MEDIA),
        (check_transcription, openai_api.TRANSCRIPTION),
    ],
)
def test_media_is_routed_by_model(client: OpenAI, check: Check, model: str) -> None:
    check(client, model)


@pytest.mark.parametrize("model", EMBEDDING_MODELS)
def test_embeddings_come_as_floats_too(client: OpenAI, model: str) -> None:
    check_embeddings(client, model, "float")


def test_models_of_every_provider_and_page_are_listed(client: OpenAI) -> None:
    listed = {"openai": openai_api.MODELS, "anthropic": anthropic_api.MODELS, "gemini": gemini_api.MODELS}
    expected = [f"{provider}/{model}" for provider, models in listed.items() for model in models]
    assert sorted(model.id for model in client.models.list()) == sorted([*expected, *ALIASES])


def test_a_group_sees_only_its_models(gateway: Gateway) -> None:
    for path, expected in [("", EMBEDDING_MODELS), ("/openai", [openai_api.EMBEDDING])]:
        bob = Endpoint(gateway.url + path, key_of("bob")).openai()
        assert sorted(model.id for model in bob.models.list()) == expected


def test_a_groups_models_are_found_after_a_page_with_none_of_them(gateway: Gateway) -> None:
    dave = Endpoint(f"{gateway.url}/anthropic", key_of("dave")).anthropic()
    assert [model.id for model in dave.models.list()] == [anthropic_api.CHAT]


def test_a_groups_models_are_listed_before_a_page_with_none_of_them(gateway: Gateway) -> None:
    with Endpoint(f"{gateway.url}/gemini", key_of("bob")).gemini() as bob:
        assert [model.name for model in bob.models.list()] == [f"models/{gemini_api.EMBEDDING}"]
