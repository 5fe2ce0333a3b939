"""Implements the model behind every stand-in. Its answers follow from the request, so a test can
tell what arrived.
"""

import hashlib
import json
import re
from base64 import b64encode
from dataclasses import dataclass

from .api import FIRST_WORD, Json, Refusal

GREETING = f"{FIRST_WORD}, wörld 🌍"
THOUGHT = "Each city needs a call of its own."
CITIES = ["Paris", "東京"]
STRUCTURED = {"city": "Paris"}
# Every value of a byte, and what looks like the end of a multipart field.
MEDIA = bytes(range(256)) * 64 + b'\r\n--\r\nContent-Disposition: form-data; name="model"\r\n\r\n'

# The tokens of every answer. None is part of another.
UNCACHED, CACHE_READ, CACHE_WRITE, VISIBLE, REASONING = 100, 40, 20, 23, 7
PROMPT, OUTPUT = UNCACHED + CACHE_READ, VISIBLE + REASONING


@dataclass
class Question:
    """A request to the model, in no provider's format."""

    prompt: str
    tools: list[str]
    results: list[tuple[Json, str]]
    """The arguments of each call so far, with the result that was given for it."""
    thinking: bool = False
    structured: bool = False


@dataclass
class Answer:
    """The model's answer, in no provider's format."""

    thought: str
    text: str
    calls: list[tuple[str, Json]]


def failing_with(status: int) -> str:
    """Returns a prompt that makes the provider fail with this status."""
    return f"Fail with {status}."


def answer(question: Question) -> Answer:
    """Returns the scripted answer to a request."""
    if status := re.fullmatch(r"Fail with (\d+)\.", question.prompt):
        raise Refusal(int(status[1]), "Failed as asked.")
    thought = THOUGHT if question.thinking else ""
    if question.results:
        reports = (f"{arguments['city']}: {result}" for arguments, result in question.results)
        return Answer(thought, "; ".join(reports), [])
    if question.tools:
        return Answer(thought, "", [(question.tools[0], {"city": city}) for city in CITIES])
    return Answer(thought, json.dumps(STRUCTURED) if question.structured else GREETING, [])


def pieces(text: str) -> list[str]:
    """Splits text into the pieces in which it is streamed."""
    return [text[start : start + len(FIRST_WORD)] for start in range(0, len(text), len(FIRST_WORD))]


def text_of(content: str | list[Json] | None) -> str:
    """Returns the text of a message's content."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def signature(signed: str) -> bytes:
    """Returns a signature that is as long as real ones. Its base64 has padding, `+` and `/`."""
    return b"\xfb\xff\xfe" + hashlib.shake_256(signed.encode()).digest(700)


def base64(data: bytes) -> str:
    """Encodes bytes as base64 text."""
    return b64encode(data).decode()


def embedding(text: str, dimensions: int | None) -> list[float]:
    """Returns a vector whose values are exact in 32 bits."""
    return [byte / 256 for byte in hashlib.shake_256(text.encode()).digest(dimensions or 8)]
