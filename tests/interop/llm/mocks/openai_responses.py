"""Implements the replies of OpenAI's Responses API, for an answer that is only text."""

from . import script
from .api import Json

USAGE = {
    "input_tokens": script.PROMPT,
    "input_tokens_details": {"cached_tokens": script.CACHE_READ, "cache_write_tokens": 0},
    "output_tokens": script.OUTPUT,
    "output_tokens_details": {"reasoning_tokens": script.REASONING},
    "total_tokens": script.PROMPT + script.OUTPUT,
}


def part(text: str) -> Json:
    """Returns a content part with this text."""
    return {"type": "output_text", "text": text, "annotations": []}


def item(status: str, content: list[Json]) -> Json:
    """Returns an output item with this content."""
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": content}


def started(model: str) -> Json:
    """Returns a response that is still in progress."""
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    state: Json = {"status": "in_progress", "error": None, "output": [], "usage": None}
    return {"id": "resp_1", "object": "response", "created_at": 1, "model": model} | settings | state


def completed(model: str, text: str) -> Json:
    """Returns a completed response with this text."""
    output = [item("completed", [part(text)])]
    return started(model) | {"status": "completed", "output": output, "usage": USAGE}


def events(model: str, text: str) -> list[Json]:
    """Returns the events that stream this text."""
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    steps: list[tuple[str, Json]] = [
        ("created", {"response": started(model)}),
        ("output_item.added", {"output_index": 0, "item": item("in_progress", [])}),
        ("content_part.added", place | {"part": part("")}),
        *(("output_text.delta", place | {"delta": piece, "logprobs": []}) for piece in script.pieces(text)),
        ("output_text.done", place | {"text": text, "logprobs": []}),
        ("content_part.done", place | {"part": part(text)}),
        ("output_item.done", {"output_index": 0, "item": item("completed", [part(text)])}),
        ("completed", {"response": completed(model, text)}),
    ]
    return [{"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(steps)]


def error(message: str) -> Json:
    """Returns an error event."""
    return {"type": "error", "code": "server_error", "message": message, "param": None, "sequence_number": 4}
