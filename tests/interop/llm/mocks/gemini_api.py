"""Implements the Gemini API: models, content, token counts, embeddings and images."""

import json

from starlette.requests import Request
from starlette.responses import Response

from . import gemini_rules as rules
from . import script
from .api import OVERLOADED, Api, Handler, data_event, event_stream, json_body
from .model import Answer, Question, Stop
from .refusal import Failure, Json, Refusal, require
from .signature import sign

CHAT, EMBEDDING, IMAGE = "gemini-3-flash-preview", "gemini-embedding-001", "gemini-3.1-flash-image"
IMAGEN = "imagen-4.0-generate-001"
METHODS = {IMAGE: ["generateContent"], EMBEDDING: ["embedContent"], CHAT: ["generateContent", "countTokens"]}
MODELS = list(METHODS)
# With characters that a query string must escape.
PAGE_TOKEN = "Cg+h/b2Rl=="

STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
FINISH_REASONS = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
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


def parts_of(asked: Question, answer: Answer, account: str, is_stream: bool) -> list[Json]:
    """Returns an answer's parts. The first call is signed, or else the last part."""

    def pieces(text: str) -> list[str]:
        return answer.pieces(text) if is_stream else [text] * bool(text)

    thought = answer.thought if asked.shows_thought else ""
    parts: list[Json] = [{"text": piece, "thought": True} for piece in pieces(thought)]
    parts += [{"text": piece} for piece in pieces(answer.text)]
    calls: list[Json] = [{"functionCall": {"name": it.name, "args": it.arguments}} for it in answer.calls]
    parts += calls + ([{"text": ""}] if is_stream else [])
    if calls:
        calls[0]["thoughtSignature"] = sign(account, rules.SIGNED_CALL)
    elif answer.text:
        parts[-1]["thoughtSignature"] = sign(account, "text")
    return parts


def reply(model: str, parts: list[Json], stop: Stop | None) -> Json:
    """Returns a response that holds these parts."""
    candidate: Json = {"content": {"role": "model", "parts": parts}, "index": 0}
    so_far = {"promptTokenCount": script.PROMPT, "totalTokenCount": script.PROMPT}
    return {
        # The reason is STOP after calls too.
        "candidates": [candidate | {"finishReason": FINISH_REASONS[stop]} if stop else candidate],
        "usageMetadata": USAGE if stop else so_far,
        "modelVersion": model,
        "responseId": "response-1",
    }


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
        is_right = self.keys(request) in [{"x-goog-api-key": self.key}, {"key": self.key}]
        require(is_right, "API key not valid. Please pass a valid API key.", 400, "API_KEY_INVALID")

    def error(self, refusal: Refusal) -> Json:
        status = STATUSES.get(refusal.status, "INTERNAL")
        error: Json = {"code": refusal.status, "message": str(refusal), "status": status}
        if refusal.code:
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": refusal.code}]
        return {"error": error}

    def overflow(self) -> Failure:
        message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
        return Failure(400, message)

    async def models(self, request: Request) -> Json:
        token = request.query_params.get("pageToken")
        require(token in (None, PAGE_TOKEN), "Invalid page token")
        models = [{"name": f"models/{name}", "supportedGenerationMethods": METHODS[name]} for name in MODELS]
        return {"models": models[2:]} if token else {"models": models[:2], "nextPageToken": PAGE_TOKEN}

    async def read(self, request: Request) -> Question:
        body = rules.parse(rules.Generate, await body_for(CHAT, request))
        require(body.contents[-1].role != "model", "Requests ending with a model turn are not supported.")
        return rules.question(CHAT, body, self.key)

    async def generate(self, request: Request) -> Json:
        if request.path_params["model"] == IMAGE:
            return await self.draw(request)
        asked = await self.read(request)
        answer = self.ask(asked)
        return reply(CHAT, parts_of(asked, answer, self.key, is_stream=False), answer.stop)

    async def stream(self, request: Request) -> Response:
        asked = await self.read(request)
        answer = self.ask(asked)
        *parts, last = parts_of(asked, answer, self.key, is_stream=True)
        replies = [*(reply(CHAT, [part], None) for part in parts), reply(CHAT, [last], answer.stop)]
        if request.query_params.get("alt") != "sse":
            return Response(json.dumps(replies), media_type="application/json")
        # An error in mid-stream is not an event, but bare JSON on several lines.
        error = json.dumps(self.error(Failure(503, OVERLOADED)), indent=2) + "\n"
        return event_stream((data_event(chunk, "\r\n") for chunk in replies), asked, answer, error)

    async def count_tokens(self, request: Request) -> Json:
        body = rules.parse(rules.Count, await body_for(CHAT, request))
        whole = body.generate_content_request
        require(whole.model if whole else body.contents, "Give contents, or a request with its model")
        # Gemini CLI counts the tools' results alone, so calls and results need not pair up here.
        contents = (whole or body).contents
        self.questions.append(Question(CHAT, prompt=rules.text_of(contents[-1])))
        return {"totalTokens": script.PROMPT}

    async def draw(self, request: Request) -> Json:
        body = await json_body(request)
        # The SDK keeps this member in a type of its own.
        rules.parse(rules.ImageConfig, body.get("generationConfig", {}).pop("imageConfig", {}))
        config = rules.parse(rules.Generate, body).generation_config
        require(config.candidate_count in (None, 1), "Multiple candidates is not enabled for this model")
        image = {"inlineData": {"mimeType": "image/png", "data": script.base64(script.MEDIA)}}
        return reply(IMAGE, [image], "end")

    async def embed(self, request: Request) -> Json:
        batch = rules.parse(rules.EmbedBatch, await body_for(EMBEDDING, request)).requests
        require(all(one.model == f"models/{EMBEDDING}" for one in batch), "model: unexpected name format")
        vectors = [script.embedding(rules.text_of(one.content), one.output_dimensionality) for one in batch]
        return {"embeddings": [{"values": vector} for vector in vectors]}

    async def predict(self, request: Request) -> Json:
        count = rules.parse(rules.Predict, await body_for(IMAGEN, request)).parameters.sample_count
        image = {"bytesBase64Encoded": script.base64(script.MEDIA), "mimeType": "image/png"}
        return {"predictions": [image] * count}
