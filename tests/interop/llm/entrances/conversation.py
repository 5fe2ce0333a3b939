"""Defines a client's side of a conversation, in no API's format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mocks.api import Json
from mocks.model import Call, Media, Result, Tool
from sdks import Endpoint


@dataclass
class Settings:
    """What a client sends with every request."""

    system: str | None = None
    tools: list[Tool] = field(default_factory=list)
    choice: str | None = None
    """`auto`, `none`, `required` or a tool's name."""
    parallel: bool = True
    schema: Json | None = None
    effort: str | None = None
    """Also asks to see the reasoning."""
    max_tokens: int | None = None
    extra: Json = field(default_factory=dict)
    """Further members of the body, in the API's own terms."""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Usage:
    """A reply's tokens. `prompt` includes the cached ones, and `output` the reasoning."""

    prompt: int
    cache_read: int
    output: int


@dataclass
class Reply:
    """What the SDK made of a reply."""

    thought: str
    text: str
    calls: list[Call]
    stop: str
    """`end`, `length`, `refusal` or `calls`."""
    usage: Usage
    headers: Mapping[str, str] = field(compare=False, repr=False)

    @property
    def dropped(self) -> list[str]:
        return [name for name in self.headers.get("greenroom-dropped", "").split(", ") if name]


class StreamFailed(Exception):
    """A Responses stream ended with `response.failed`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Conversation(ABC):
    """A history that grows by what the user says and by each reply as the SDK gave it."""

    def __init__(
        self, endpoint: Endpoint, model: str, stream: bool, settings: Settings | None = None
    ) -> None:
        self.endpoint, self.model, self.stream = endpoint, model, stream
        self.settings = settings or Settings()
        self.history: list[Json] = []

    @abstractmethod
    def say(self, text: str, media: Sequence[Media] = (), cache: bool = False) -> None:
        """Adds a turn of the user. `cache` marks the text as the end of what is to be cached."""

    @abstractmethod
    def instruct(self, text: str) -> None:
        """Adds system text in the middle of the conversation."""

    @abstractmethod
    def recall(self, text: str, calls: Sequence[Call] = ()) -> None:
        """Adds a turn of a model that was not called through the gateway."""

    @abstractmethod
    def give(self, results: Sequence[Result]) -> None:
        """Adds the results of the last turn's calls."""

    @abstractmethod
    def ask(self) -> Reply:
        """Sends the conversation, and adds the reply to it."""

    def count(self) -> int:
        """Returns the number of tokens in the conversation."""
        raise NotImplementedError("this API cannot count tokens")

    def answer_to(self, text: str) -> Reply:
        self.say(text)
        return self.ask()


def given(**members: object) -> Json:
    """Returns the members that have a value."""
    return {name: value for name, value in members.items() if value not in (None, [], {})}
