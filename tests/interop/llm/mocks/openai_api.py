"""Implements OpenAI's API: models, chat completions, responses, embeddings, images and audio."""

import hashlib
import struct
from typing import ClassVar

from openai.types import EmbeddingCreateParams, ImageGenerateParams
from openai.types.audio import SpeechCreateParams, TranscriptionCreateParams
from openai.types.responses import InputTokenCountParams, ResponseCompactParams, ResponseCreateParams
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from . import openai_chat, openai_responses, openai_rules, responses_rules, script
from .api import OVERLOADED, Api, Handler, event_stream, json_body
from .refusal import Failure, Json, Refusal, require
from .shape import conform
from .signature import sign

CHAT, EMBEDDING, IMAGE = openai_rules.CHAT, "text-embedding-3-small", "gpt-image-1"
SPEECH, TRANSCRIPTION = "tts-1", "gpt-4o-transcribe"
MODELS = [*openai_rules.EFFORTS, EMBEDDING, IMAGE, SPEECH, TRANSCRIPTION]
LITE_HEADER = "x-openai-internal-codex-responses-lite"

MEDIA_USAGE = {
    "input_tokens": script.UNCACHED,
    "output_tokens": script.OUTPUT,
    "total_tokens": script.UNCACHED + script.OUTPUT,
}


def accept(body: Json, shape: object, model: str) -> Json:
    """Checks a body against its type and the expected model."""
    conform(body, shape)
    openai_rules.require_model(body, [model])
    return body


class OpenAiApi(Api):
    """A mock of OpenAI's API."""

    key = "key-of-the-openai-mock"
    listed: ClassVar[list[str]] = MODELS

    def reset(self) -> None:
        super().reset()
        self.stored: set[str] = set()

    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v1/models": self.models,
            "POST /v1/chat/completions": self.chat,
            "POST /v1/responses": self.responses,
            "POST /v1/responses/input_tokens": self.count_tokens,
            "POST /v1/responses/compact": self.compact,
            "POST /v1/embeddings": self.embeddings,
            "POST /v1/images/generations": self.images,
            "POST /v1/audio/speech": self.speech,
            "POST /v1/audio/transcriptions": self.transcription,
        }

    def authenticate(self, request: Request) -> None:
        is_right = self.keys(request) == {"authorization": f"Bearer {self.key}"}
        require(is_right, "Incorrect API key provided", 401, "invalid_api_key")

    def error(self, refusal: Refusal) -> Json:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}
        }

    def overflow(self) -> Failure:
        message = (
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        )
        return Failure(400, message, "context_length_exceeded", "input")

    async def models(self, _: Request) -> Json:
        data = [{"id": model, "object": "model", "created": 1, "owned_by": "system"} for model in self.listed]
        return {"object": "list", "data": data}

    async def chat(self, request: Request) -> Json | Response:
        body = await json_body(request)
        asked = openai_chat.question(body, list(openai_rules.EFFORTS))
        openai_chat.check_openai_model(body)
        return openai_chat.reply(body, asked, self.ask(asked), self.error(Failure(500, OVERLOADED)))

    async def responses(self, request: Request) -> Json | Response:
        body = await json_body(request)
        asked = responses_rules.question(body, ResponseCreateParams, self.key, self.stored)
        is_lite = LITE_HEADER in request.headers
        require(
            not (is_lite and asked.parallel), f"{LITE_HEADER} requires `parallel_tool_calls` to be false."
        )
        try:
            answer = self.ask(asked)
        except Failure as failure:
            # An error with a code is found only once the stream has begun.
            if not body.get("stream") or not failure.code:
                raise
            steps = openai_responses.opening(asked) + openai_responses.failing(asked, failure)
            return Response("".join(openai_responses.numbered(steps)), media_type="text/event-stream")
        encrypts = "reasoning.encrypted_content" in (body.get("include") or [])
        items = openai_responses.output(asked, answer, self.key if encrypts else None)
        if body.get("store") is not False:
            self.stored |= {item["id"] for item in items}
        whole = openai_responses.finished(asked, answer, items)
        if not body.get("stream"):
            return whole
        error = openai_responses.numbered(
            openai_responses.failing(asked, Failure(500, OVERLOADED)), first=100
        )
        return event_stream(openai_responses.events(asked, answer, whole), asked, answer, "".join(error))

    async def count_tokens(self, request: Request) -> Json:
        body = await json_body(request)
        self.questions.append(responses_rules.question(body, InputTokenCountParams, self.key, self.stored))
        return {"object": "response.input_tokens", "input_tokens": script.PROMPT}

    async def compact(self, request: Request) -> Json:
        asked = responses_rules.question(
            await json_body(request), ResponseCompactParams, self.key, self.stored
        )
        name = asked.new_id("cmp")
        item = {"type": "compaction", "id": name, "encrypted_content": sign(self.key, name)}
        head = {"id": asked.new_id("resp"), "object": "response.compaction", "created_at": 1}
        return head | {"output": [item], "usage": openai_responses.USAGE}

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
