"""Holds a conversation through OpenAI's chat completions."""

import json
from collections.abc import Sequence
from typing import Any

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion

from mocks.api import Json
from mocks.model import Call, Media, Result, Tool

from .conversation import Conversation, Reply, Usage, given

STOPS = {"stop": "end", "length": "length", "content_filter": "refusal", "tool_calls": "calls"}


def media_part(media: Media) -> Json:
    if media.mime_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": media.url}}
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": media.url}}


def tool_entry(tool: Tool) -> Json:
    if tool.schema is None:
        return {"type": "custom", "custom": {"name": tool.name}}
    return {"type": "function", "function": {"name": tool.name, "parameters": tool.schema}}


def call_entry(call: Call) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def call_of(entry: Json) -> Call:
    if entry["type"] == "custom":
        return Call(entry["custom"]["name"], entry["custom"]["input"], id=entry["id"])
    return Call(entry["function"]["name"], json.loads(entry["function"]["arguments"]), id=entry["id"])


class Chat(Conversation):
    def say(self, text: str, media: Sequence[Media] = (), cache: bool = False) -> None:
        part = given(type="text", text=text, prompt_cache_breakpoint={"mode": "explicit"} if cache else None)
        content = [part, *map(media_part, media)] if media or cache else text
        self.history.append({"role": "user", "content": content})

    def instruct(self, text: str) -> None:
        self.history.append({"role": "developer", "content": text})

    def recall(self, text: str, calls: Sequence[Call] = ()) -> None:
        self.history.append(given(role="assistant", content=text, tool_calls=list(map(call_entry, calls))))

    def give(self, results: Sequence[Result]) -> None:
        self.history += [{"role": "tool", "tool_call_id": it.call.id, "content": it.text} for it in results]
        # A tool's message holds only text, so agents send its media after it.
        if media := [media for result in results for media in result.media]:
            self.say("The tools gave these.", media)

    def request(self) -> Json:
        settings = self.settings
        is_named = settings.choice not in (None, "auto", "none", "required")
        answer = {"name": "answer", "schema": settings.schema, "strict": True}
        return given(
            model=self.model,
            messages=([{"role": "system", "content": settings.system}] if settings.system else [])
            + self.history,
            tools=list(map(tool_entry, settings.tools)),
            tool_choice={"type": "function", "function": {"name": settings.choice}}
            if is_named
            else settings.choice,
            parallel_tool_calls=None if settings.parallel else False,
            response_format=settings.schema and {"type": "json_schema", "json_schema": answer},
            reasoning_effort=settings.effort,
            max_completion_tokens=settings.max_tokens,
            extra_body=settings.extra,
            extra_headers=settings.headers,
        )

    def ask(self) -> Reply:
        create = self.endpoint.openai().chat.completions.with_raw_response.create
        streaming: Json = {"stream": True, "stream_options": {"include_usage": True}} if self.stream else {}
        raw: Any = create(**self.request(), **streaming)
        completion: ChatCompletion
        if self.stream:
            state: ChatCompletionStreamState[Any] = ChatCompletionStreamState()
            for chunk in raw.parse():
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = raw.parse()
        [choice], usage = completion.choices, completion.usage
        message: Json = choice.message.to_dict()
        self.history.append(message)
        assert usage and usage.prompt_tokens_details
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        return Reply(
            thought=message.get("reasoning_content") or "",
            text=message.get("content") or "",
            calls=[call_of(entry) for entry in message.get("tool_calls") or []],
            stop=STOPS[choice.finish_reason],
            usage=Usage(
                usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens or 0, usage.completion_tokens
            ),
            headers=raw.headers,
        )
