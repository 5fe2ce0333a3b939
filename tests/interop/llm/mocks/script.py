"""Implements the default model of every mock. Its answers follow from the request, so a test can tell
what arrived.
"""

import hashlib
import json
import re
from base64 import b64encode

from .model import Answer, Call, Question
from .refusal import Failure, Json, Overflow

FIRST_WORD = "Hello"
GREETING = f"{FIRST_WORD}, wörld 🌍"
THOUGHT = "Each city needs a call of its own."
CITIES = ["Paris", "東京"]
STRUCTURED = {"city": "Paris"}
# Every value of a byte, and what looks like the end of a multipart field.
MEDIA = bytes(range(256)) * 64 + b'\r\n--\r\nContent-Disposition: form-data; name="model"\r\n\r\n'
TOO_LONG = "Take this for a very long prompt."

# The tokens of every answer. None is part of another.
UNCACHED, CACHE_READ, CACHE_WRITE, VISIBLE, REASONING = 100, 40, 20, 23, 7
PROMPT, OUTPUT = UNCACHED + CACHE_READ, VISIBLE + REASONING


def failing_with(status: int) -> str:
    """Returns a prompt that makes the provider fail with this status."""
    return f"Fail with {status}."


def answer(question: Question) -> Answer:
    """Returns the scripted answer to a request."""
    if status := re.fullmatch(r"Fail with (\d+)\.", question.prompt):
        raise Failure(int(status[1]), "Failed as asked.")
    if question.prompt == TOO_LONG:
        raise Overflow
    if question.results:
        return Answer(THOUGHT, "; ".join(f"{city_of(it.call)}: {it.text}" for it in question.results))
    if question.tools and question.choice != "none":
        return Answer(THOUGHT, calls=[Call(question.tools[0].name, {"city": city}) for city in CITIES])
    return Answer(THOUGHT, json.dumps(STRUCTURED) if question.schema else GREETING)


def city_of(call: Call) -> object:
    return call.arguments if isinstance(call.arguments, str) else call.arguments.get("city")


def pieces(text: str) -> list[str]:
    """Splits text into the pieces in which it is streamed."""
    return Answer().pieces(text)


def text_of(content: str | list[Json] | None) -> str:
    """Returns the text of a message's content."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def base64(data: bytes) -> str:
    """Encodes bytes as base64 text."""
    return b64encode(data).decode()


def embedding(text: str, dimensions: int | None) -> list[float]:
    """Returns a vector whose values are exact in 32 bits."""
    return [byte / 256 for byte in hashlib.shake_256(text.encode()).digest(dimensions or 8)]
