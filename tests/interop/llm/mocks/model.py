"""Defines what a model is asked and what it answers, in no provider's format."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Literal, TypeVar

from .refusal import Json, require

PIECE_SIZE = 5

Stop = Literal["end", "length", "refusal"]
Cuttable = TypeVar("Cuttable", str, bytes)


@dataclass(frozen=True)
class Media:
    """An image or a document."""

    mime_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"


@dataclass
class Tool:
    """A tool that the model is offered. A free-form tool has no schema, and takes text."""

    name: str
    schema: Json | None
    namespace: str | None = None


@dataclass
class Call:
    """A call of a tool. The arguments of a free-form tool are text."""

    name: str
    arguments: Json | str
    namespace: str | None = None
    id: str | None = field(default=None, compare=False)


@dataclass
class Result:
    """What a tool gave for a call."""

    call: Call
    text: str
    media: list[Media] = field(default_factory=list)
    is_error: bool = False


@dataclass
class Question:
    """A request that has passed a mock's checks."""

    model: str
    prompt: str = ""
    """The text of the last turn of the user."""
    instructions: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """The text of the user and of the model, in order."""
    media: list[Media] = field(default_factory=list)
    """The media outside of the tools' results."""
    tools: list[Tool] = field(default_factory=list)
    """The tools that the model can see, which leaves out those that wait for a tool search."""
    results: list[Result] = field(default_factory=list)
    choice: str = "auto"
    """`auto`, `none`, `required` or a tool's name."""
    parallel: bool = True
    schema: Json | None = None
    effort: str | None = None
    shows_thought: bool = False
    max_tokens: int | None = None
    cache_markers: int = 0
    signatures: int = 0
    """How many of the provider's own signatures came back."""

    def all_media(self) -> list[Media]:
        return [media for result in self.results for media in result.media] + self.media

    def call(self, name: str, arguments: Json | str) -> Call:
        """Calls the tool whose name ends in this one, as a model would that had read its definition.

        Text goes into the only property of a free-form tool that is offered as a function.
        """
        found = sorted((tool for tool in self.tools if tool.name.endswith(name)), key=lambda it: len(it.name))
        require(found, f"The model needs {name}, but has only {[tool.name for tool in self.tools]}")
        tool = found[0]
        if isinstance(arguments, str) and tool.schema is not None:
            [only] = tool.schema["properties"]
            arguments = {only: arguments}
        return Call(tool.name, arguments, tool.namespace)

    def new_id(self, prefix: str, index: int = 0) -> str:
        """Returns an id that is new in this conversation, and the same if the request is repeated."""
        place = f"{prefix} {len(self.texts)} {len(self.results)} {index}"
        return f"{prefix}_{hashlib.sha256(place.encode()).hexdigest()[:24]}"


@dataclass
class Answer:
    """The model's answer."""

    thought: str = ""
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    stop: Stop = "end"
    cuts: Random | None = None
    """Chooses where a stream cuts the text into events, and the events into chunks."""

    def pieces(self, whole: Cuttable, longest: int = 12) -> list[Cuttable]:
        """Splits text or bytes into the pieces in which they are streamed."""
        pieces, start = [], 0
        while start < len(whole):
            end = start + (self.cuts.randint(1, longest) if self.cuts else PIECE_SIZE)
            pieces.append(whole[start:end])
            start = end
        return pieces


Model = Callable[[Question], Answer]
