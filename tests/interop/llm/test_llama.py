"""Tests a real model server as a provider of type `openai`."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from openai import BadRequestError
from openai.types.chat import ChatCompletionMessageParam

import llama
from gateway import running
from sdks import Endpoint

MODEL = f"local/{llama.MODEL}"
QUESTION: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Endpoint]:
    with llama.serving(tmp_path / "llama.log") as server:
        yield server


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
