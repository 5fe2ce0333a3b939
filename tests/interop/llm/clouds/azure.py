"""Implements Azure OpenAI, in its `v1` API and in its dated one."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mocks import openai_api
from mocks.api import Handler, Json, Refusal, data_event, json_body, require
from mocks.refusal import Failure

from .cloud import Cloud, inner
from .identity import Identity

CHAT, EMBEDDING = "team-gpt", "team-vectors"
DEPLOYMENTS = {CHAT: openai_api.CHAT, EMBEDDING: openai_api.EMBEDDING}
DATED, BEFORE_RESPONSES = "2025-04-01-preview", "2024-10-21"
# The first chunk of a chat has the content filter's verdict, and no choice.
FILTER_CHUNK: Json = {"choices": [], "created": 0, "id": "", "model": "", "prompt_filter_results": []}


class Azure(Cloud):
    """A mock of one Azure resource."""

    key = "AzureKey0123456789abcdefMadeUp"

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self.identity, self.openai = identity, self.behind(openai_api.OpenAiApi())

    def routes(self) -> dict[str, Handler]:
        routes: dict[str, Handler] = {"GET /openai/deployments": self.deployments}
        for root in ("/openai/v1", "/openai/deployments/{deployment}"):
            routes[f"POST {root}/chat/completions"] = self.chat
            routes[f"POST {root}/embeddings"] = self.deployed(self.openai.embeddings)
        for root in ("/openai/v1", "/openai"):
            routes[f"POST {root}/responses"] = self.responses
            routes[f"POST {root}/responses/compact"] = self.deployed(self.openai.compact)
        return routes

    def authenticate(self, request: Request) -> None:
        key, bearer = request.headers.get("api-key"), request.headers.get("authorization")
        token = bearer and bearer.removeprefix("Bearer ")
        is_right = (key, bearer) == (self.key, None) or (
            not key and (token == self.key or self.identity.find(token))
        )
        require(is_right, "Access denied due to invalid subscription key or wrong API endpoint.", 401, "401")
        version = request.query_params.get("api-version")
        if request.url.path.startswith("/openai/v1/"):
            require(version in (None, "preview"), "API version not supported", 400, "BadRequest")
        else:
            require(
                version and len(request.query_params.getlist("api-version")) == 1,
                "Resource not found",
                404,
                "404",
            )

    def error(self, refusal: Refusal) -> Json:
        return {"error": {"code": refusal.code, "message": str(refusal), "param": refusal.param}}

    def overflow(self) -> Failure:
        return self.openai.overflow()

    async def deployments(self, request: Request) -> Json:
        require(request.query_params["api-version"] <= "2023-03-15-preview", "Resource not found", 404, "404")
        return {
            "data": [
                {"id": name, "model": model, "status": "succeeded"} for name, model in DEPLOYMENTS.items()
            ]
        }

    def deployed(self, handler: Handler) -> Callable[[Request], Awaitable[Json | Response]]:
        """Returns a handler that puts a deployment's model in the place of its name."""

        async def handle(request: Request) -> Json | Response:
            body = await json_body(request)
            name = str(request.path_params.get("deployment", body.get("model")))
            missing = "The API deployment for this resource does not exist."
            require(name in DEPLOYMENTS, missing, 404, "DeploymentNotFound")
            return await handler(inner(request, body | {"model": DEPLOYMENTS[name]}, dict(request.headers)))

        return handle

    async def chat(self, request: Request) -> Json | Response:
        # A deployment's name does not tell that its model wants the newer name.
        if "max_tokens" in await json_body(request):
            message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            raise Failure(400, message, "unsupported_parameter", "max_tokens")
        reply = await self.deployed(self.openai.chat)(request)
        if not isinstance(reply, StreamingResponse):
            return reply
        first = data_event(FILTER_CHUNK | {"object": "chat.completion.chunk"})
        return StreamingResponse(
            [first, *[it async for it in reply.body_iterator]], media_type=reply.media_type
        )

    async def responses(self, request: Request) -> Json | Response:
        if request.query_params.get("api-version") == BEFORE_RESPONSES:
            message = (
                "Azure OpenAI Responses API is enabled only for api-version 2025-03-01-preview and later"
            )
            raise Failure(400, message, "BadRequest")
        if "client_metadata" in await json_body(request):
            raise Failure(
                400, "Unknown parameter: 'client_metadata'.", "unknown_parameter", "client_metadata"
            )
        return await self.deployed(self.openai.responses)(request)
