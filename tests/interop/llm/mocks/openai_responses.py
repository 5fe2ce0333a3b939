"""Writes the replies of OpenAI's Responses API."""

import json
from collections.abc import Iterable, Iterator

from . import openai_rules, script
from .api import named_event
from .model import Answer, Call, Question
from .refusal import Json, Refusal
from .responses_rules import TOOL_SEARCH
from .signature import sign

INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
USAGE = {
    "input_tokens": script.PROMPT,
    "input_tokens_details": {"cached_tokens": script.CACHE_READ, "cache_write_tokens": 0},
    "output_tokens": script.OUTPUT,
    "output_tokens_details": {"reasoning_tokens": script.REASONING},
    "total_tokens": script.PROMPT + script.OUTPUT,
}

Step = tuple[str, Json]


def call_item(asked: Question, call: Call, n: int) -> Json:
    item: Json = {"call_id": asked.new_id("call", n), "status": "completed"}
    if call.name == TOOL_SEARCH and not isinstance(call.arguments, str):
        search = {"type": "tool_search_call", "id": asked.new_id("tsc", n), "execution": "client"}
        return item | search | {"arguments": call.arguments}
    item |= {"name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if isinstance(call.arguments, str):
        return item | {"type": "custom_tool_call", "id": asked.new_id("ctc", n), "input": call.arguments}
    return item | {
        "type": "function_call",
        "id": asked.new_id("fc", n),
        "arguments": json.dumps(call.arguments),
    }


def output(asked: Question, answer: Answer, account: str | None) -> list[Json]:
    """Returns an answer's items. The reasoning is encrypted for the account, if one is given."""
    items: list[Json] = []
    if answer.thought and openai_rules.EFFORTS[asked.model] and asked.effort != "none":
        name = asked.new_id("rs")
        summary = [{"type": "summary_text", "text": answer.thought}] if asked.shows_thought else []
        encrypted = {"encrypted_content": sign(account, name)} if account else {}
        items.append({"type": "reasoning", "id": name, "summary": summary, **encrypted})
    if answer.text:
        message = {"type": "message", "id": asked.new_id("msg"), "role": "assistant", "status": "completed"}
        items.append(message | {"content": [{"type": "output_text", "text": answer.text, "annotations": []}]})
    return items + [call_item(asked, call, n) for n, call in enumerate(answer.calls)]


def started(asked: Question) -> Json:
    """Returns a response that is still in progress."""
    head = {"id": asked.new_id("resp"), "object": "response", "created_at": 1, "model": asked.model}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | settings | {"status": "in_progress", "error": None, "output": [], "usage": None}


def finished(asked: Question, answer: Answer, items: list[Json]) -> Json:
    """Returns a response that has ended with these items."""
    ending: Json = {"status": "completed", "output": items, "usage": USAGE}
    if answer.stop in INCOMPLETE:
        ending |= {"status": "incomplete", "incomplete_details": {"reason": INCOMPLETE[answer.stop]}}
    return started(asked) | ending


def item_steps(item: Json, answer: Answer) -> Iterator[Step]:
    """Yields the events from an item's start to its end."""

    def text(kind: str, field: str, whole: str, rest: Json) -> Iterator[Step]:
        yield from ((f"{kind}.delta", rest | {"delta": piece}) for piece in answer.pieces(whole))
        yield f"{kind}.done", rest | {field: whole}

    place, begun = {"item_id": item["id"]}, item | {"status": "in_progress"}
    match item["type"]:
        case "reasoning":
            yield "output_item.added", {"item": {"type": "reasoning", "id": item["id"], "summary": []}}
            place["summary_index"] = 0
            for part in item["summary"]:
                yield "reasoning_summary_part.added", place | {"part": part | {"text": ""}}
                yield from text("reasoning_summary_text", "text", part["text"], place)
                yield "reasoning_summary_part.done", place | {"part": part}
        case "message":
            [part] = item["content"]
            place["content_index"] = 0
            yield "output_item.added", {"item": begun | {"content": []}}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield from text("output_text", "text", part["text"], place | {"logprobs": []})
            yield "content_part.done", place | {"part": part}
        case "function_call":
            yield "output_item.added", {"item": begun | {"arguments": ""}}
            yield from text("function_call_arguments", "arguments", item["arguments"], place)
        case "custom_tool_call":
            yield "output_item.added", {"item": begun | {"input": ""}}
            yield from text("custom_tool_call_input", "input", item["input"], place)
        case _:
            yield "output_item.added", {"item": begun}
    yield "output_item.done", {"item": item}


def numbered(steps: Iterable[Step], first: int = 0) -> Iterator[str]:
    for n, (kind, rest) in enumerate(steps, first):
        name = kind if kind == "error" else f"response.{kind}"
        yield named_event({"type": name, "sequence_number": n} | rest)


def opening(asked: Question) -> list[Step]:
    return [("created", {"response": started(asked)}), ("in_progress", {"response": started(asked)})]


def events(asked: Question, answer: Answer, whole: Json) -> Iterator[str]:
    """Yields the events that stream a response."""
    steps = opening(asked)
    for index, item in enumerate(whole["output"]):
        steps += [(kind, rest | {"output_index": index}) for kind, rest in item_steps(item, answer)]
    return numbered([*steps, (whole["status"], {"response": whole})])


def failing(asked: Question, refusal: Refusal) -> list[Step]:
    """Returns the two events with which a stream fails."""
    error = {"code": refusal.code or "server_error", "message": str(refusal)}
    failed = started(asked) | {"status": "failed", "error": error}
    return [("error", error | {"param": refusal.param}), ("failed", {"response": failed})]
