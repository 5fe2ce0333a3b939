"""Holds a conversation through Anthropic's Messages API."""

from collections.abc import Mapping, Sequence
from typing import Any

from anthropic.types import Message

from mocks.api import Json
from mocks.model import Call, Media, Result

from .conversation import Conversation, Reply, Usage, given

STOPS = {"end_turn": "end", "max_tokens": "length", "refusal": "refusal", "tool_use": "calls"}
CHOICES = {"auto": "auto", "none": "none", "required": "any"}
DEFAULT_MAX_TOKENS = 4096


def media_block(media: Media) -> Json:
    source = {"type": "base64", "media_type": media.mime_type, "data": media.base64}
    return {"type": "image" if media.mime_type.startswith("image/") else "document", "source": source}


def result_block(result: Result) -> Json:
    blocks = [{"type": "text", "text": result.text}, *map(media_block, result.media)]
    content = blocks if result.media else result.text
    return given(
        type="tool_result", tool_use_id=result.call.id, content=content, is_error=result.is_error or None
    )


class Messages(Conversation):
    def say(self, text: str, media: Sequence[Media] = (), cache: bool = False) -> None:
        block = given(type="text", text=text, cache_control={"type": "ephemeral"} if cache else None)
        self.history.append({"role": "user", "content": [block, *map(media_block, media)]})

    def instruct(self, text: str) -> None:
        self.history.append({"role": "system", "content": text})

    def recall(self, text: str, calls: Sequence[Call] = ()) -> None:
        uses = [{"type": "tool_use", "id": it.id, "name": it.name, "input": it.arguments} for it in calls]
        self.history.append({"role": "assistant", "content": [{"type": "text", "text": text}, *uses]})

    def give(self, results: Sequence[Result]) -> None:
        self.history.append({"role": "user", "content": list(map(result_block, results))})

    def request(self) -> Json:
        settings, name = self.settings, self.settings.choice or "auto"
        choice: Json = {"type": CHOICES[name]} if name in CHOICES else {"type": "tool", "name": name}
        choice |= {} if settings.parallel else {"disable_parallel_tool_use": True}
        answer = settings.schema and {"type": "json_schema", "schema": settings.schema}
        return given(
            model=self.model,
            system=settings.system,
            messages=self.history,
            tools=[{"name": tool.name, "input_schema": tool.schema} for tool in settings.tools],
            tool_choice=choice if settings.choice or not settings.parallel else None,
            thinking=settings.effort and {"type": "adaptive", "display": "summarized"},
            output_config=given(effort=settings.effort, format=answer),
            extra_body=settings.extra,
            extra_headers=settings.headers,
        )

    def ask(self) -> Reply:
        api = self.endpoint.anthropic().messages
        request: Json = self.request() | {"max_tokens": self.settings.max_tokens or DEFAULT_MAX_TOKENS}
        message: Message
        headers: Mapping[str, str]
        if self.stream:
            with api.stream(**request) as stream:
                message, headers = stream.get_final_message(), stream.response.headers
        else:
            raw: Any = api.with_raw_response.create(**request)
            message, headers = raw.parse(), raw.headers
        content: list[Any] = message.content
        usage = message.usage
        self.history.append({"role": "assistant", "content": content})
        cache_read, cache_write = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        return Reply(
            thought="".join(block.thinking for block in content if block.type == "thinking"),
            text="".join(block.text for block in content if block.type == "text"),
            calls=[
                Call(block.name, block.input, id=block.id) for block in content if block.type == "tool_use"
            ],
            stop=STOPS[message.stop_reason or "missing"],
            usage=Usage(usage.input_tokens + cache_read + cache_write, cache_read, usage.output_tokens),
            headers=headers,
        )

    def count(self) -> int:
        return self.endpoint.anthropic().messages.count_tokens(**self.request()).input_tokens
