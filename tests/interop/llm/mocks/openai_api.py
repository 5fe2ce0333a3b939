"""Implements OpenAI's API: models, chat completions, responses, embeddings, images and audio."""

import hashlib
import json
import re
import struct
from collections.abc import Iterator

from openai.types import EmbeddingCreateParams, ImageGenerateParams
from openai.types.audio import SpeechCreateParams, TranscriptionCreateParams
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from . import openai_responses, script
from .api import OVERLOADED, Api, Handler, Json, Refusal, event_stream, json_body, named_event, require
from .shape import conform

CHAT, EMBEDDING, IMAGE = "gpt-5", "text-embedding-3-small", "gpt-image-1"
SPEECH, TRANSCRIPTION = "tts-1", "gpt-4o-transcribe"
MODELS = [CHAT, EMBEDDING, IMAGE, SPEECH, TRANSCRIPTION]

USAGE = {
    "prompt_tokens": script.PROMPT,
    "completion_tokens": script.OUTPUT,
    "total_tokens": script.PROMPT + script.OUTPUT,
    "prompt_tokens_details": {"cached_tokens": script.CACHE_READ},
    "completion_tokens_details": {"reasoning_tokens": script.REASONING},
}
MEDIA_USAGE = {
    "input_tokens": script.UNCACHED,
    "output_tokens": script.OUTPUT,
    "total_tokens": script.UNCACHED + script.OUTPUT,
}


def accept(body: Json, shape: object, model: str) -> Json:
    """Checks a body against its type and the expected model."""
    conform(body, shape)
    require(body.get("model") == model, f"The model `{body.get('model')}` does not exist", 404)
    return body


def without_sdk_additions(message: Json) -> Json:
    """Removes what the SDK's stream helper leaves on a reply, which the API overlooks."""
    kept = {key: value for key, value in message.items() if key not in ("annotations", "parsed")}
    if calls := kept.pop("tool_calls", None):
        kept["tool_calls"] = [
            {key: value for key, value in call.items() if key != "index"}
            | {"function": {key: call["function"].get(key) for key in ("name", "arguments")}}
            for call in calls
        ]
    return kept


def tool_results(messages: list[Json]) -> list[tuple[Json, str]]:
    """Returns each tool call with its result."""
    unanswered = "An assistant message with 'tool_calls' must be followed by a tool message for each"
    results = []
    waiting: dict[str, Json] = {}
    for message in messages:
        if message["role"] == "tool":
            call = waiting.pop(message["tool_call_id"], None)
            if call is None:
                raise Refusal(400, "A message with role 'tool' must answer a preceding 'tool_calls'")
            results.append((json.loads(call["arguments"]), script.text_of(message["content"])))
        else:
            require(not waiting, unanswered)
            waiting = {call["id"]: call["function"] for call in message.get("tool_calls", [])}
    require(not waiting, unanswered)
    return results


def question(body: Json) -> script.Question:
    """Checks a request and returns what it asks the model."""
    require(body["messages"], "messages: empty array")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream'")
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    require(all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in tools), "Invalid function name")
    return script.Question(
        prompt=script.text_of(body["messages"][-1].get("content")),
        tools=tools,
        results=tool_results(body["messages"]),
        structured=body.get("response_format", {}).get("type") == "json_schema",
    )


def tool_calls(answer: script.Answer) -> list[Json]:
    """Returns the answer's tool calls in OpenAI's format."""
    return [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(input)}}
        for n, (name, input) in enumerate(answer.calls)
    ]


def deltas(answer: script.Answer) -> Iterator[Json]:
    """Yields the deltas that stream an answer."""
    yield {"role": "assistant", "content": None if answer.calls else "", "refusal": None}
    for piece in script.pieces(answer.text):
        yield {"content": piece}
    for index, call in enumerate(tool_calls(answer)):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in script.pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def completion(kind: str, choices: list[Json], **rest: object) -> Json:
    """Returns a completion or a chunk with these choices."""
    choices = [{"index": 0, "finish_reason": None} | choice for choice in choices]
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": CHAT, "choices": choices, **rest}


def chunks(answer: script.Answer, ending: Json, include_usage: bool) -> Iterator[str]:
    """Yields the events that stream an answer."""

    def chunk(choices: list[Json], usage: Json | None = None) -> str:
        rest = {"usage": usage} if include_usage else {}
        return f"data: {json.dumps(completion('chat.completion.chunk', choices, **rest))}\n\n"

    yield from (chunk([{"delta": delta}]) for delta in deltas(answer))
    yield chunk([ending | {"delta": {}}])
    if include_usage:
        yield chunk([], USAGE)
    yield "data: [DONE]\n\n"


class OpenAiApi(Api):
    """A mock of OpenAI's API."""

    key = "key-of-the-openai-mock"

    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v1/models": self.models,
            "POST /v1/chat/completions": self.chat,
            "POST /v1/responses": self.responses,
            "POST /v1/embeddings": self.embeddings,
            "POST /v1/images/generations": self.images,
            "POST /v1/audio/speech": self.speech,
            "POST /v1/audio/transcriptions": self.transcription,
        }

    def authenticate(self, request: Request) -> None:
        require(self.keys(request) == {"authorization": f"Bearer {self.key}"}, "Incorrect API key", 401)

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    async def models(self, _: Request) -> Json:
        data = [{"id": model, "object": "model", "created": 1, "owned_by": "system"} for model in MODELS]
        return {"object": "list", "data": data}

    async def chat(self, request: Request) -> Json | Response:
        body = await json_body(request)
        body["messages"] = [without_sdk_additions(message) for message in body.get("messages", [])]
        asked = question(accept(body, CompletionCreateParams, CHAT))
        answer = script.answer(asked)
        ending = {"finish_reason": "tool_calls" if answer.calls else "stop"}
        if body.get("stream"):
            events = chunks(answer, ending, (body.get("stream_options") or {}).get("include_usage", False))
            return event_stream(events, asked.prompt, f"data: {json.dumps(self.error(500, OVERLOADED))}\n\n")
        message: Json = {"role": "assistant", "content": answer.text or None, "refusal": None}
        if answer.calls:
            message["tool_calls"] = tool_calls(answer)
        return completion("chat.completion", [ending | {"message": message}], usage=USAGE)

    async def responses(self, request: Request) -> Json | Response:
        body = accept(await json_body(request), ResponseCreateParams, CHAT)
        require(isinstance(body.get("input"), str), "input: this stand-in takes only a string")
        text = script.answer(script.Question(body["input"], tools=[], results=[])).text
        if not body.get("stream"):
            return openai_responses.completed(CHAT, text)
        events = map(named_event, openai_responses.events(CHAT, text))
        return event_stream(events, body["input"], named_event(openai_responses.error(OVERLOADED)))

    async def embeddings(self, request: Request) -> Json:
        body = accept(await json_body(request), EmbeddingCreateParams, EMBEDDING)
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        require(texts and all(texts), "input: cannot be empty")
        data = []
        for index, text in enumerate(texts):
            vector = script.embedding(text, body.get("dimensions"))
            packed = script.base64(struct.pack(f"<{len(vector)}f", *vector))
            encoded = packed if body.get("encoding_format") == "base64" else vector
            data.append({"object": "embedding", "index": index, "embedding": encoded})
        usage = {"prompt_tokens": script.UNCACHED, "total_tokens": script.UNCACHED}
        return {"object": "list", "model": EMBEDDING, "data": data, "usage": usage}

    async def images(self, request: Request) -> Json:
        body = accept(await json_body(request), ImageGenerateParams, IMAGE)
        usage = MEDIA_USAGE | {"input_tokens_details": {"text_tokens": script.UNCACHED, "image_tokens": 0}}
        data = [{"b64_json": script.base64(script.MEDIA)}] * (body.get("n") or 1)
        return {"created": 1, "data": data, "usage": usage}

    async def speech(self, request: Request) -> Response:
        body = accept(await json_body(request), SpeechCreateParams, SPEECH)
        kind = "audio/wav" if body.get("response_format") == "wav" else "audio/mpeg"
        return StreamingResponse([script.MEDIA, body["input"].encode()], media_type=kind)

    async def transcription(self, request: Request) -> Json:
        """Returns the file's SHA-256 as its transcription."""
        async with request.form() as form:
            require(len(form.getlist("model")) == 1, "model: give exactly one")
            file = form.get("file")
            if not isinstance(file, UploadFile) or not (file.filename or "").endswith((".wav", ".mp3")):
                raise Refusal(400, "file: unrecognized format")
            audio = await file.read()
            accept(dict(form) | {"file": audio}, TranscriptionCreateParams, TRANSCRIPTION)
        return {"text": hashlib.sha256(audio).hexdigest(), "usage": MEDIA_USAGE | {"type": "tokens"}}
