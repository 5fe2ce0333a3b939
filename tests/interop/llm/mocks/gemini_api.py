"""Implements the Gemini API: models, content, token counts, embeddings and Imagen."""

import json
from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response

from . import gemini_rules as rules
from . import script
from .api import OVERLOADED, Api, Handler, Json, event_stream, json_body, require

CHAT, EMBEDDING, IMAGE = "gemini-3-flash-preview", "gemini-embedding-001", "imagen-4.0-generate-001"
METHODS = {IMAGE: ["predict"], EMBEDDING: ["embedContent"], CHAT: ["generateContent", "countTokens"]}
MODELS = list(METHODS)
# With characters that a query string must escape.
PAGE_TOKEN = "Cg+h/b2Rl=="

STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
USAGE = {
    "promptTokenCount": script.PROMPT,
    "cachedContentTokenCount": script.CACHE_READ,
    "candidatesTokenCount": script.VISIBLE,
    "thoughtsTokenCount": script.REASONING,
    "totalTokenCount": script.PROMPT + script.OUTPUT,
}


async def body_for(model: str, request: Request) -> Json:
    asked = request.path_params["model"]
    require(asked == model, f"models/{asked} is not found, or is not supported for this method", 404)
    return await json_body(request)


def call_parts(answer: script.Answer) -> list[Json]:
    """Returns the answer's function calls as parts."""
    parts: list[Json] = [{"functionCall": {"name": name, "args": args}} for name, args in answer.calls]
    # Of parallel calls, only the first is signed.
    for part in parts[:1]:
        part["thoughtSignature"] = script.base64(script.signature(part["functionCall"]["name"]))
    return parts


def reply(parts: list[Json], finished: bool) -> Json:
    """Returns a response that holds these parts."""
    candidate: Json = {"content": {"role": "model", "parts": parts}, "index": 0}
    so_far = {"promptTokenCount": script.PROMPT, "totalTokenCount": script.PROMPT}
    return {
        # The reason is STOP after calls too.
        "candidates": [candidate | {"finishReason": "STOP"} if finished else candidate],
        "usageMetadata": USAGE if finished else so_far,
        "modelVersion": CHAT,
        "responseId": "response-1",
    }


def chunks(answer: script.Answer) -> Iterator[Json]:
    """Yields the chunks that stream an answer."""
    yield from (reply([{"text": piece, "thought": True}], False) for piece in script.pieces(answer.thought))
    yield from (reply([{"text": piece}], False) for piece in script.pieces(answer.text))
    yield from (reply([part], False) for part in call_parts(answer))
    yield reply([{"text": ""}], True)


class GeminiApi(Api):
    """A mock of the Gemini API."""

    key = "key-of-the-gemini-mock"

    def routes(self) -> dict[str, Handler]:
        methods: dict[str, Handler] = {
            "generateContent": self.generate,
            "streamGenerateContent": self.stream,
            "countTokens": self.count_tokens,
            "batchEmbedContents": self.embed,
        }
        routes: dict[str, Handler] = {"POST /v1beta/models/{model}:predict": self.predict}
        for version in ("v1", "v1beta"):
            routes[f"GET /{version}/models"] = self.models
            routes |= {f"POST /{version}/models/{{model}}:{name}": run for name, run in methods.items()}
        return routes

    def authenticate(self, request: Request) -> None:
        # Unlike the others, this API answers a wrong key with 400.
        require(self.keys(request) in [{"x-goog-api-key": self.key}, {"key": self.key}], "API key not valid")

    def error(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": STATUSES.get(status, "INTERNAL")}}

    async def models(self, request: Request) -> Json:
        token = request.query_params.get("pageToken")
        require(token in (None, PAGE_TOKEN), "Invalid page token")
        models = [{"name": f"models/{name}", "supportedGenerationMethods": METHODS[name]} for name in MODELS]
        return {"models": models[2:]} if token else {"models": models[:2], "nextPageToken": PAGE_TOKEN}

    async def generate(self, request: Request) -> Json:
        answer = script.answer(rules.question(await body_for(CHAT, request)))
        texts: list[Json] = [{"text": answer.thought, "thought": True}, {"text": answer.text}]
        return reply([part for part in texts if part["text"]] + call_parts(answer), True)

    async def stream(self, request: Request) -> Response:
        asked = rules.question(await body_for(CHAT, request))
        replies = list(chunks(script.answer(asked)))
        if request.query_params.get("alt") != "sse":
            return Response(json.dumps(replies), media_type="application/json")
        # An error in mid-stream is not an event, but bare JSON on several lines.
        error = json.dumps(self.error(503, OVERLOADED), indent=2) + "\n"
        return event_stream((f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in replies), asked.prompt, error)

    async def count_tokens(self, request: Request) -> Json:
        rules.parse(rules.Count, await body_for(CHAT, request))
        return {"totalTokens": script.PROMPT}

    async def embed(self, request: Request) -> Json:
        batch = rules.parse(rules.EmbedBatch, await body_for(EMBEDDING, request)).requests
        require(all(one.model == f"models/{EMBEDDING}" for one in batch), "model: unexpected name format")
        vectors = [script.embedding(rules.text_of(one.content), one.output_dimensionality) for one in batch]
        return {"embeddings": [{"values": vector} for vector in vectors]}

    async def predict(self, request: Request) -> Json:
        count = rules.parse(rules.Predict, await body_for(IMAGE, request)).parameters.sample_count
        image = {"bytesBase64Encoded": script.base64(script.MEDIA), "mimeType": "image/png"}
        return {"predictions": [image] * count}
