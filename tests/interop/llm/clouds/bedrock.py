"""Implements Amazon Bedrock: Claude, Converse, token counts, embeddings and the lists of models."""

import hashlib
import json
import re
from base64 import b64decode

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from mocks import anthropic_api, anthropic_rules, script
from mocks.api import OVERLOADED, Handler, Json, Refusal, json_body, require
from mocks.refusal import Failure

from . import claude, converse, event_stream
from .cloud import Cloud, inner
from .identity import Identity

REGION = "us-east-1"
KEY_ID, SECRET = "AKIAMADEUPKEY0123456", "made/up+Secret0123456789abcdefghijklmnop"
FOUNDATION = f"anthropic.{anthropic_api.NEWEST}-v1:0"
CLAUDE, HAIKU = f"us.{FOUNDATION}", f"anthropic.{anthropic_rules.HAIKU}-v1:0"
CLAUDE_ARN = f"arn:aws:bedrock:{REGION}:123456789012:inference-profile/{CLAUDE}"
CLAUDE_PROFILE = f"arn:aws:bedrock:{REGION}:123456789012:application-inference-profile/c1a2u3d4e5f6"
CLAUDES = dict.fromkeys([CLAUDE, CLAUDE_ARN, CLAUDE_PROFILE], anthropic_api.NEWEST) | {
    HAIKU: anthropic_rules.HAIKU
}
TITAN, COHERE = "amazon.titan-embed-text-v2:0", "cohere.embed-english-v3"
THROTTLED_ONCE = "Throttle the first request for this text."
# A token for the next page, with characters that a signature must escape.
NEXT_TOKEN = "a+b/c=="
ERROR_TYPES = {400: "ValidationException", 429: "ThrottlingException", 503: "ServiceUnavailableException"}
AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential=(\w+)/\d{{8}}/{REGION}/bedrock/aws4_request, SignedHeaders=(\S+), Signature=(\w+)"
)


class Bedrock(Cloud):
    """A mock of Bedrock in one region."""

    key = "ABSKMadeUpBedrockKey0123456789=="

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self.identity, self.anthropic = identity, self.behind(anthropic_api.AnthropicApi())

    def reset(self) -> None:
        super().reset()
        self.stream_error: str | None = None
        """The exception with which every stream begins."""

    def routes(self) -> dict[str, Handler]:
        return {
            "GET /foundation-models": self.foundation_models,
            "GET /inference-profiles": self.inference_profiles,
            "POST /model/{model:path}/converse": self.converse,
            "POST /model/{model:path}/converse-stream": self.converse,
            "POST /model/{model:path}/count-tokens": self.count_tokens,
            "POST /model/{model:path}/invoke": self.invoke,
            "POST /model/{model:path}/invoke-with-response-stream": self.invoke,
        }

    def credentials(self, key_id: str, token: str | None) -> Credentials:
        if (key_id, token) == (KEY_ID, None):
            return Credentials(KEY_ID, SECRET)
        grant = self.identity.find(token)
        if not grant or grant.key_id != key_id:
            raise Failure(
                403, "The security token included in the request is expired", "ExpiredTokenException"
            )
        return Credentials(grant.key_id, grant.secret, token)

    def authenticate(self, request: Request) -> None:
        """Has botocore sign the request as it arrived, and compares."""
        authorization = request.headers.get("authorization", "")
        require(self.keys(request).keys() == {"authorization"}, "Missing Authentication Token", 403)
        if authorization.startswith("Bearer "):
            invalid = "Authentication failed: Please make sure your API Key is valid."
            return require(authorization == f"Bearer {self.key}", invalid, 403, "AccessDeniedException")
        parts = AUTHORIZATION.fullmatch(authorization)
        if not parts:
            raise Refusal(403, f"Malformed: {authorization}", "IncompleteSignatureException")
        key_id, names, signature = parts[1], parts[2].split(";"), parts[3]
        must_be_signed = {"host"} | {name for name in request.headers if name.startswith("x-amz-")}
        digest = hashlib.sha256(request.state.body).hexdigest()
        is_whole = (
            must_be_signed <= set(names) and request.headers.get("x-amz-content-sha256", digest) == digest
        )
        url = f"{self.url}{request.scope['raw_path'].decode()}?{request.scope['query_string'].decode()}"
        headers = {name: request.headers[name] for name in names}
        same = AWSRequest(request.method, url.removesuffix("?"), headers, request.state.body)
        same.context["timestamp"] = request.headers["x-amz-date"]
        signer = SigV4Auth(
            self.credentials(key_id, request.headers.get("x-amz-security-token")), "bedrock", REGION
        )
        canonical = signer.canonical_request(same)
        is_right = is_whole and signature == signer.signature(signer.string_to_sign(same, canonical), same)
        return require(
            is_right, f"The Canonical String should have been {canonical}", 403, "InvalidSignatureException"
        )

    def error(self, refusal: Refusal) -> Json:
        return {"message": str(refusal)}

    def refuse(self, refusal: Refusal, request: Request) -> Response:
        is_named = refusal.code and refusal.code.endswith("Exception")
        name = refusal.code if is_named else ERROR_TYPES.get(refusal.status, "InternalServerException")
        headers = {"x-amzn-errortype": f"{name}:http://internal.amazon.com/coral/com.amazon.bedrock/"}
        return JSONResponse(self.error(refusal), refusal.status, headers)

    def overflow(self) -> Failure:
        return Failure(400, "Input is too long for requested model.")

    async def foundation_models(self, request: Request) -> Json:
        on_demand = [converse.LLAMA, HAIKU, TITAN, COHERE]
        models = (
            on_demand
            if request.query_params.get("byInferenceType") == "ON_DEMAND"
            else [*on_demand, FOUNDATION]
        )
        return {"modelSummaries": [{"modelId": model} for model in models]}

    async def inference_profiles(self, request: Request) -> Json:
        if request.query_params.get("type") == "APPLICATION":
            arns = [converse.PROFILE, CLAUDE_PROFILE]
            return {"inferenceProfileSummaries": [{"inferenceProfileArn": arn} for arn in arns]}
        if request.query_params.get("nextToken") == NEXT_TOKEN:
            return {"inferenceProfileSummaries": [{"inferenceProfileId": CLAUDE}]}
        return {"inferenceProfileSummaries": [{"inferenceProfileId": converse.NOVA}], "nextToken": NEXT_TOKEN}

    def stream(self, frames: list[bytes]) -> Response:
        if self.stream_error:
            frames = [frames[0], event_stream.exception(self.stream_error, "Failed as asked.")]
        return event_stream.respond(frames)

    async def converse(self, request: Request) -> Json | Response:
        model = request.path_params["model"]
        require(
            model in (converse.NOVA, converse.LLAMA, converse.PROFILE),
            "The provided model identifier is invalid.",
        )
        asked = converse.question(model, await json_body(request), self.key)
        answer = self.ask(asked)
        whole = converse.reply(asked, answer, self.key)
        return (
            self.stream([*converse.frames(asked, answer, whole)])
            if request.url.path.endswith("stream")
            else whole
        )

    def for_anthropic(self, request: Request, model: str, body: Json, **members: object) -> Request:
        flags = body.pop("anthropic_beta", [])
        if claude.unknown_betas(model, flags):
            raise Failure(400, "The model returned the following errors: invalid beta flag")
        versions = ["bedrock-2023-05-31"] + [anthropic_api.VERSION] * (model == anthropic_api.NEWEST)
        claude.check_fields(body, flags, versions, ["model", "stream"])
        return inner(request, body | {"model": model} | members, claude.vendor_headers(flags))

    async def invoke(self, request: Request) -> Json | Response:
        model, body = request.path_params["model"], await json_body(request)
        if model in (TITAN, COHERE):
            return self.embed(model, body)
        require(model in CLAUDES, "The provided model identifier is invalid.")
        is_stream = request.url.path.endswith("stream")
        reply = await self.anthropic.messages(
            self.for_anthropic(request, CLAUDES[model], body, stream=is_stream)
        )
        if not isinstance(reply, StreamingResponse):
            return reply
        frames = []
        async for event in reply.body_iterator:
            data = str(event).partition("data: ")[2].strip()
            if json.loads(data)["type"] == "error":
                frames.append(event_stream.exception("serviceUnavailableException", OVERLOADED))
            else:
                frames.append(event_stream.event("chunk", {"bytes": script.base64(data.encode())}))
        return self.stream(frames)

    async def count_tokens(self, request: Request) -> Json:
        if request.path_params["model"] != FOUNDATION:
            raise Failure(400, "The provided model doesn't support counting tokens.")
        body = json.loads(b64decode((await json_body(request))["input"]["invokeModel"]["body"]))
        require(
            body.pop("max_tokens", 0) > body.get("thinking", {}).get("budget_tokens", 0),
            "max_tokens: too low",
        )
        counted = await self.anthropic.count_tokens(self.for_anthropic(request, anthropic_api.NEWEST, body))
        return {"inputTokens": counted["input_tokens"]}

    def embed(self, model: str, body: Json) -> Response:
        if model == TITAN:
            require(
                body.keys() <= {"inputText", "dimensions", "normalize"}, "extraneous key is not permitted"
            )
            texts = [body["inputText"]]
            require(texts != [script.TOO_LONG], "Too many input tokens.")
            if texts == [THROTTLED_ONCE] and sum(sent.body == body for sent in self.posts) == 1:
                raise Failure(429, "Too many requests, please wait before trying again.")
            answer: Json = {"embedding": script.embedding(body["inputText"], body.get("dimensions"))}
        else:
            require(
                body.keys() == {"texts", "input_type"} and len(body["texts"]) <= 96, "Malformed input request"
            )
            texts = body["texts"]
            answer = {"embeddings": [script.embedding(text, None) for text in texts]}
        return JSONResponse(answer, headers={"x-amzn-bedrock-input-token-count": str(3 * len(texts))})
