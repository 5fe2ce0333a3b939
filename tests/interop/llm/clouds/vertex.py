"""Implements Vertex AI: Gemini, Claude, token counts, embeddings and the lists of models."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mocks import anthropic_api, gemini_api, script
from mocks.api import Handler, Json, Refusal, json_body, require
from mocks.refusal import Failure

from . import claude
from .cloud import Cloud, inner
from .identity import Identity

PROJECT, LOCATION = "acme", "us-east5"
GEMINI, CLAUDE = gemini_api.CHAT, f"{anthropic_api.NEWEST}@20260901"
EMBEDDING, OLDER_EMBEDDING = "gemini-embedding-2", "text-embedding-005"
STATUSES = gemini_api.STATUSES | {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
COUNTED = {"contents", "systemInstruction", "tools", "generationConfig"}


def unknown(name: str, place: str = "") -> str:
    return f'Invalid JSON payload received. Unknown name "{name}"{place}: Cannot find field.'


def check_contents(body: Json) -> None:
    for n, turn in enumerate(body["contents"]):
        require(turn.get("role") in ("user", "model"), "Please use a valid role: user, model.")
        for m, part in enumerate(turn["parts"]):
            for key, name in (("functionCall", "function_call"), ("functionResponse", "function_response")):
                if "id" in part.get(key, {}):
                    raise Failure(400, unknown("id", f" at 'contents[{n}].parts[{m}].{name}'"))


def vector(request: Json) -> Json:
    for name in request.keys() - {"content", "embedContentConfig"}:
        raise Refusal(400, unknown(name))
    size = request.get("embedContentConfig", {}).get("outputDimensionality")
    return {"values": script.embedding(script.text_of(request["content"]["parts"]), size)}


class Vertex(Cloud):
    """A mock of Vertex AI, for one project in one location."""

    key = "unused"

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self.identity = identity
        self.gemini, self.anthropic = (
            self.behind(gemini_api.GeminiApi()),
            self.behind(anthropic_api.AnthropicApi()),
        )

    def routes(self) -> dict[str, Handler]:
        publishers = f"projects/{PROJECT}/locations/{LOCATION}/publishers"
        return {
            "GET /v1beta1/publishers/{publisher}/models": self.models,
            f"POST /v1/{publishers}/anthropic/models/{{model}}:{{verb}}": self.claude,
            f"POST /v1beta1/{publishers}/google/models/{{model}}:{{verb}}": self.google,
        }

    def authenticate(self, request: Request) -> None:
        given = self.keys(request)
        grant = self.identity.find(given.pop("authorization", "").removeprefix("Bearer "))
        if not grant or given:
            raise Failure(401, "Request had invalid authentication credentials.")
        has_project = grant.source != "user" or request.headers.get("x-goog-user-project") == PROJECT
        require(has_project, "The API requires a quota project, which is not set by default.", 403)

    def error(self, refusal: Refusal) -> Json:
        status = STATUSES.get(refusal.status, "INTERNAL")
        details = [{"reason": refusal.code}] if refusal.code else []
        return {
            "error": {"code": refusal.status, "message": str(refusal), "status": status, "details": details}
        }

    def refuse(self, refusal: Refusal, request: Request) -> Response:
        if "/anthropic/models/" in request.url.path and refusal.status == 400 and refusal is not self.outage:
            return JSONResponse(self.anthropic.error(refusal), refusal.status)
        in_array = request.path_params.get("verb") == "streamRawPredict"
        return JSONResponse([self.error(refusal)] if in_array else self.error(refusal), refusal.status)

    def overflow(self) -> Failure:
        return (self.anthropic if self.questions[-1].model.startswith("claude") else self.gemini).overflow()

    async def models(self, request: Request) -> Json:
        publisher = request.path_params["publisher"]
        more: Json = {}
        if publisher == "anthropic":
            page = [CLAUDE]
        elif request.query_params.get("pageToken") == gemini_api.PAGE_TOKEN:
            page = [f"{EMBEDDING}@001", f"{OLDER_EMBEDDING}@001"]
        else:
            page, more = [f"{GEMINI}@001", "bert-base@001"], {"nextPageToken": gemini_api.PAGE_TOKEN}
        parts = [model.split("@") for model in page]
        listed = [
            {"name": f"publishers/{publisher}/models/{name}", "versionId": version} for name, version in parts
        ]
        return {"publisherModels": listed} | more

    async def claude(self, request: Request) -> Json | Response:
        body, (name, verb) = await json_body(request), request.path_params.values()
        is_count = name == "count-tokens"
        named = body.get("model") if is_count else name
        require(named == CLAUDE, f"Publisher Model `{named}` was not found.", 404)
        require(
            verb == ("streamRawPredict" if body.get("stream") else "rawPredict"), "The method does not fit."
        )
        flags = [flag for flag in request.headers.get("anthropic-beta", "").split(",") if flag]
        if refused := ", ".join(f"`{it}`" for it in claude.unknown_betas(anthropic_api.NEWEST, flags)):
            raise Failure(400, f"Unexpected value(s) {refused} for the `anthropic-beta` header.")
        claude.check_fields(
            body, flags, ["vertex-2023-10-16", anthropic_api.VERSION], [] if is_count else ["model"]
        )
        passed = inner(request, body | {"model": anthropic_api.NEWEST}, claude.vendor_headers(flags))
        return await (self.anthropic.count_tokens(passed) if is_count else self.anthropic.messages(passed))

    async def google(self, request: Request) -> Json | Response:
        body, (model, verb) = await json_body(request), request.path_params.values()
        usage = {"usageMetadata": {"promptTokenCount": 3 * len(body.get("requests", [body]))}}
        if (model, verb) == (EMBEDDING, "embedContent"):
            return {"embedding": vector(body)} | usage
        if (model, verb) == (EMBEDDING, "batchEmbedContents"):
            return {"embeddings": [vector(one) for one in body["requests"]]} | usage
        if (model, verb) == (OLDER_EMBEDDING, "predict"):
            size = body.get("parameters", {}).get("outputDimensionality")
            vectors = [script.embedding(instance["content"], size) for instance in body["instances"]]
            return {
                "predictions": [
                    {"embeddings": {"values": it, "statistics": {"token_count": 3}}} for it in vectors
                ]
            }
        require(model == GEMINI, f"Publisher Model `{model}` was not found.", 404)
        if verb == "countTokens":
            for name in body.keys() - COUNTED:
                raise Refusal(400, unknown(name))
            check_contents(body)
            whole = {"generateContentRequest": body | {"model": f"models/{model}"}}
            return await self.gemini.count_tokens(inner(request, whole, model=model))
        check_contents(body)
        run = self.gemini.routes()[f"POST /v1beta/models/{{model}}:{verb}"]
        return await run(inner(request, body, model=model))
