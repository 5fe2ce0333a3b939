"""Sends one prompt through each SDK, for tests that treat the three alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gateway import Gateway, key_of
from mocks import anthropic_api, gemini_api, openai_api
from sdks import Endpoint
from team import CLAUDE, GEMINI, GPT

Call = Callable[[Endpoint, str, str, bool], Iterator[str]]


def chat(endpoint: Endpoint, model: str, prompt: str, stream: bool) -> Iterator[str]:
    """Yields the answer's text from OpenAI's chat completions."""
    create = endpoint.openai().chat.completions.create
    if stream:
        for chunk in create(model=model, messages=[{"role": "user", "content": prompt}], stream=True):
            yield chunk.choices[0].delta.content or ""
    else:
        reply = create(model=model, messages=[{"role": "user", "content": prompt}])
        yield reply.choices[0].message.content or ""


def responses(endpoint: Endpoint, model: str, prompt: str, stream: bool) -> Iterator[str]:
    """Yields the answer's text from OpenAI's Responses API."""
    create = endpoint.openai().responses.create
    if stream:
        events = create(model=model, input=prompt, stream=True)
        yield from (event.delta for event in events if event.type == "response.output_text.delta")
    else:
        yield create(model=model, input=prompt).output_text


def messages(endpoint: Endpoint, model: str, prompt: str, stream: bool) -> Iterator[str]:
    """Yields the answer's text from Anthropic's Messages API."""
    api = endpoint.anthropic().messages
    if stream:
        with api.stream(model=model, max_tokens=64, messages=[{"role": "user", "content": prompt}]) as events:
            yield from events.text_stream
    else:
        reply = api.create(model=model, max_tokens=64, messages=[{"role": "user", "content": prompt}])
        yield from (block.text for block in reply.content if block.type == "text")


def generate(endpoint: Endpoint, model: str, prompt: str, stream: bool) -> Iterator[str]:
    """Yields the answer's text from the Gemini API."""
    with endpoint.gemini() as client:
        if stream:
            for chunk in client.models.generate_content_stream(model=model, contents=prompt):
                yield chunk.text or ""
        else:
            yield client.models.generate_content(model=model, contents=prompt).text or ""


@dataclass
class Route:
    """A way through the gateway to a chat model."""

    call: Call
    prefix: str
    model: str

    def __str__(self) -> str:
        return f"{self.call.__name__}:{self.prefix}:{self.model}"

    @property
    def listed_model(self) -> str:
        return f"{self.prefix[1:]}/{self.model}" if self.prefix else self.model

    def ask(self, gateway: Gateway, prompt: str, user: str = "alice", stream: bool = False) -> Iterator[str]:
        return self.call(Endpoint(gateway.url + self.prefix, key_of(user)), self.model, prompt, stream)


NATIVE_ROUTES = [
    Route(chat, "/openai", openai_api.CHAT),
    Route(messages, "/anthropic", anthropic_api.CHAT),
    Route(generate, "/gemini", gemini_api.CHAT),
]
CHAT_ROUTES = [
    Route(chat, "", GPT),
    Route(chat, "", CLAUDE),
    Route(chat, "", GEMINI),
    Route(messages, "", CLAUDE),
    *NATIVE_ROUTES,
]
ROUTES = [*CHAT_ROUTES, Route(responses, "", GPT), Route(responses, "/openai", openai_api.CHAT)]
