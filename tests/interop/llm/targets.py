"""Defines a provider for each API, and the gateway's config for them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from mocks import anthropic_api, chat_server, gemini_api, openai_api
from mocks.api import Api, Json
from mocks.model import Question


@dataclass
class Target:
    """A mock as one provider of the gateway."""

    name: str
    api: str
    mock: Api
    settings: Json
    model_id: str

    @property
    def model(self) -> str:
        return f"{self.name}/{self.model_id}"

    @property
    def provider(self) -> Json:
        return {"baseUrl": self.mock.url, "apiKey": self.mock.key} | self.settings

    @property
    def asked(self) -> Question:
        """Returns the last request that passed the mock's checks."""
        return self.mock.questions[-1]

    @property
    def signs(self) -> bool:
        """Returns whether its models sign their reasoning."""
        return self.api != "chat"


FOUR_APIS = ["chat", "responses", "messages", "gemini"]
# The gateway is not told that this one has only chat.
CHAT_ONLY = "local"


def targets(account: str) -> list[Target]:
    """Returns a provider for each API. Those of another account cannot read their signatures."""
    key = f"key-of-the-{account}-account"
    openai = {api: {"type": "openai", "api": api} for api in ("chat", "responses")}
    return [
        Target("chat", "chat", openai_api.OpenAiApi(key), openai["chat"], openai_api.CHAT),
        Target("responses", "responses", openai_api.OpenAiApi(key), openai["responses"], openai_api.CHAT),
        Target(
            "messages",
            "messages",
            anthropic_api.AnthropicApi(key),
            {"type": "anthropic"},
            anthropic_api.NEWEST,
        ),
        Target("gemini", "gemini", gemini_api.GeminiApi(key), {"type": "gemini"}, gemini_api.CHAT),
        Target(CHAT_ONLY, "chat", chat_server.ChatServer(key), {"type": "openai"}, chat_server.CHAT),
    ]


@contextmanager
def serving() -> Iterator[dict[str, Target]]:
    """Runs every target, and for each that signs a twin such as `gemini-2` with another account."""
    twins = [target for target in targets("second") if target.signs]
    for twin in twins:
        twin.name += "-2"
    every = {target.name: target for target in targets("first") + twins}
    with ExitStack() as stack:
        for target in every.values():
            stack.enter_context(target.mock.serving())
        yield every
