"""Holds a conversation through OpenAI's Responses API, with nothing stored, as Codex does."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from openai.types.responses import Response, ResponseStreamEvent

from mocks.api import Json
from mocks.model import Call, Media, Result, Tool

from .conversation import Conversation, Reply, StreamFailed, Usage, given

STOPS = {"max_output_tokens": "length", "content_filter": "refusal"}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "(.|\\n)+"}


def media_part(media: Media) -> Json:
    if media.mime_type.startswith("image/"):
        return {"type": "input_image", "image_url": media.url, "detail": "auto"}
    return {"type": "input_file", "filename": "a.pdf", "file_data": media.url}


def tool_entry(tool: Tool) -> Json:
    entry: Json = {"type": "function", "name": tool.name, "parameters": tool.schema, "strict": False}
    if tool.schema is None:
        entry = {"type": "custom", "name": tool.name, "description": "Takes text.", "format": GRAMMAR}
    if tool.namespace:
        return {"type": "namespace", "name": tool.namespace, "description": "Some tools.", "tools": [entry]}
    return entry


def call_of(item: Json) -> Call:
    arguments = item["input"] if item["type"] == "custom_tool_call" else json.loads(item["arguments"])
    return Call(item["name"], arguments, item.get("namespace"), item["call_id"])


def text_of(item: Json) -> str:
    """Returns all of an item that is streamed in deltas."""
    parts = (item.get("summary") or []) + (item.get("content") or [])
    return "".join(part["text"] for part in parts) or item.get("arguments") or item.get("input") or ""


def raise_failure(stream: bytes) -> None:
    """Raises the error in a last event of `response.failed`, which is where Codex looks for one."""
    last = json.loads(stream.rpartition(b"\ndata: ")[2])
    if last["type"] == "response.failed":
        raise StreamFailed(last["response"]["error"]["code"], last["response"]["error"]["message"])


def assemble(events: Iterable[ResponseStreamEvent]) -> Response:
    """Returns a stream's last response, once the deltas and the finished items are seen to agree with it."""
    deltas: defaultdict[int, str] = defaultdict(str)
    added: list[str | None] = []
    done: list[Json] = []
    received: list[Any] = list(events)
    assert [event.sequence_number for event in received] == sorted(
        {event.sequence_number for event in received}
    )
    for event in received:
        if event.type == "response.output_item.added":
            added.append(event.item.id)
        elif event.type.endswith(".delta"):
            assert event.item_id == added[event.output_index]
            deltas[event.output_index] += event.delta
        elif event.type == "response.output_item.done":
            done.append(event.item.to_dict())
    assert received[0].type == "response.created"
    response: Response = received[-1].response
    assert received[-1].type == f"response.{response.status}"
    assert done == [item.to_dict() for item in response.output]
    assert [deltas[index] for index in range(len(added))] == list(map(text_of, done))
    return response


class Responses(Conversation):
    def say(self, text: str, media: Sequence[Media] = (), cache: bool = False) -> None:
        marker = {"mode": "explicit"} if cache else None
        part = given(type="input_text", text=text, prompt_cache_breakpoint=marker)
        self.history.append({"role": "user", "content": [part, *map(media_part, media)]})

    def instruct(self, text: str) -> None:
        self.history.append({"role": "developer", "content": text})

    def recall(self, text: str, calls: Sequence[Call] = ()) -> None:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        self.history.append({"type": "message", "role": "assistant", "content": content})
        for call in calls:
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}
            self.history.append(item)

    def give(self, results: Sequence[Result]) -> None:
        kinds = {item["call_id"]: item["type"] for item in self.history if "name" in item}
        for result in results:
            parts = [{"type": "input_text", "text": result.text}, *map(media_part, result.media)]
            item = {"type": f"{kinds[result.call.id]}_output", "call_id": result.call.id}
            self.history.append(item | {"output": parts if result.media else result.text})

    def request(self) -> Json:
        settings = self.settings
        is_named = settings.choice not in (None, "auto", "none", "required")
        answer = {"type": "json_schema", "name": "answer", "schema": settings.schema, "strict": True}
        return given(
            model=self.model,
            instructions=settings.system,
            input=self.history,
            tools=list(map(tool_entry, settings.tools)),
            tool_choice={"type": "function", "name": settings.choice} if is_named else settings.choice,
            parallel_tool_calls=None if settings.parallel else False,
            text=settings.schema and {"format": answer},
            reasoning=settings.effort and {"effort": settings.effort, "summary": "auto"},
            extra_body=settings.extra,
            extra_headers=settings.headers,
        )

    def ask(self) -> Reply:
        create = self.endpoint.openai().responses.with_raw_response.create
        rest = given(
            store=False, include=["reasoning.encrypted_content"], max_output_tokens=self.settings.max_tokens
        )
        raw: Any = create(stream=self.stream, **self.request(), **rest)
        if self.stream:
            raise_failure(raw.http_response.read())
        response: Response = assemble(raw.parse()) if self.stream else raw.parse()
        items: list[Json] = [item.to_dict() for item in response.output]
        self.history += items
        calls, usage = [call_of(item) for item in items if "call_id" in item], response.usage
        assert usage and usage.total_tokens == usage.input_tokens + usage.output_tokens
        reason = response.incomplete_details.reason if response.incomplete_details else None
        assert response.status == ("incomplete" if reason else "completed")
        return Reply(
            thought="".join(text_of(item) for item in items if item["type"] == "reasoning"),
            text=response.output_text,
            calls=calls,
            stop=STOPS[reason] if reason else "calls" if calls else "end",
            usage=Usage(usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
            headers=raw.headers,
        )

    def count(self) -> int:
        return self.endpoint.openai().responses.input_tokens.count(**self.request()).input_tokens
