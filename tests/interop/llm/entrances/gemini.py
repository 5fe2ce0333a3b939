"""Holds a conversation through the Gemini API."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any, cast

from google.genai import types

from mocks.api import Json
from mocks.model import Call, Media, Result

from .conversation import Conversation, Reply, Usage, given

STOPS = {"STOP": "end", "MAX_TOKENS": "length", "SAFETY": "refusal"}
MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def media_part(media: Media) -> Json:
    return {"inline_data": {"mime_type": media.mime_type, "data": b64decode(media.base64)}}


def result_part(result: Result) -> Json:
    response = {"error" if result.is_error else "output": result.text}
    parts = list(map(media_part, result.media))
    return {
        "function_response": given(id=result.call.id, name=result.call.name, response=response, parts=parts)
    }


class Gemini(Conversation):
    def say(self, text: str, media: Sequence[Media] = (), cache: bool = False) -> None:
        self.history.append({"role": "user", "parts": [{"text": text}, *map(media_part, media)]})

    def instruct(self, text: str) -> None:
        # This API has no role for it.
        self.say(text)

    def recall(self, text: str, calls: Sequence[Call] = ()) -> None:
        parts: list[Json] = [
            {"function_call": {"id": it.id, "name": it.name, "args": it.arguments}} for it in calls
        ]
        for first in parts[:1]:
            first["thought_signature"] = b"skip_thought_signature_validator"
        self.history.append({"role": "model", "parts": [{"text": text}, *parts]})

    def give(self, results: Sequence[Result]) -> None:
        # Results go in the order of their calls, which need not have ids.
        parts = [part for part in self.history[-1]["parts"] if "function_call" in part]
        calls = [Call(it["name"], it.get("args", {})) for it in (part["function_call"] for part in parts)]
        ordered = sorted(results, key=lambda result: calls.index(result.call))
        self.history.append({"role": "user", "parts": list(map(result_part, ordered))})

    def config(self) -> types.GenerateContentConfig:
        settings, name = self.settings, self.settings.choice
        declared = [{"name": tool.name, "parameters_json_schema": tool.schema} for tool in settings.tools]
        calling = (
            {"mode": MODES[name]} if name in MODES else {"mode": "ANY", "allowed_function_names": [name]}
        )
        members = given(
            system_instruction=settings.system,
            tools=declared and [{"function_declarations": declared}],
            tool_config=name and {"function_calling_config": calling},
            response_mime_type=settings.schema and "application/json",
            response_json_schema=settings.schema,
            thinking_config=settings.effort
            and {"thinking_level": settings.effort.upper(), "include_thoughts": True},
            max_output_tokens=settings.max_tokens,
            http_options=given(extra_body=settings.extra, headers=settings.headers),
            automatic_function_calling={"disable": True},
        )
        return types.GenerateContentConfig.model_validate(members)

    def ask(self) -> Reply:
        request: Json = {"model": self.model, "contents": self.history, "config": self.config()}
        models = self.endpoint.shared_gemini().models
        chunks = (
            list(models.generate_content_stream(**request))
            if self.stream
            else [models.generate_content(**request)]
        )
        parts = [part for chunk in chunks for part in chunk.parts or [] if part != types.Part(text="")]
        self.history.append(
            {"role": "model", "parts": [part.model_dump(exclude_none=True) for part in parts]}
        )
        [reason] = [it.finish_reason for chunk in chunks for it in chunk.candidates or [] if it.finish_reason]
        called = [part.function_call for part in parts if part.function_call]
        usage, response = chunks[-1].usage_metadata, chunks[0].sdk_http_response
        assert usage and usage.prompt_token_count and response
        output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        assert usage.total_token_count == usage.prompt_token_count + output
        return Reply(
            thought="".join(part.text or "" for part in parts if part.thought),
            text="".join(part.text or "" for part in parts if not part.thought),
            calls=[Call(call.name or "", call.args or {}, id=call.id) for call in called],
            stop="calls" if called and reason == "STOP" else STOPS[reason.value],
            usage=Usage(usage.prompt_token_count, usage.cached_content_token_count or 0, output),
            headers=response.headers or {},
        )

    def count(self) -> int:
        models = self.endpoint.shared_gemini().models
        return models.count_tokens(model=self.model, contents=cast(Any, self.history)).total_tokens or 0
