"""Implements Anthropic's API: models, messages and token counts."""

import json
from collections.abc import Iterator

from anthropic.types import MessageCountTokensParams, MessageCreateParams
from anthropic.types.beta import message_count_tokens_params, message_create_params
from starlette.requests import Request
from starlette.responses import Response

from . import anthropic_rules as rules
from . import script
from .anthropic_rules import MODELS, NEWEST
from .anthropic_thinking import Prefix
from .api import OVERLOADED, Api, Handler, event_stream, json_body, named_event
from .model import Answer, Question
from .refusal import Failure, Json, Refusal, require
from .shape import conform

CHAT = rules.CHAT
PAGE_SIZE = 2
# The SDK and its types speak the second.
OLDER_VERSION, VERSION = "2023-06-01", "2026-10-21"

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
STOP_REASONS = {"end": "end_turn", "length": "max_tokens", "refusal": "refusal"}
USAGE = {
    "input_tokens": script.UNCACHED,
    "cache_read_input_tokens": script.CACHE_READ,
    "cache_creation_input_tokens": script.CACHE_WRITE,
    "output_tokens": script.OUTPUT,
}


def message(asked: Question, answer: Answer, thinking: list[Json]) -> Json:
    """Returns an answer as a whole message."""
    content = thinking + ([{"type": "text", "text": answer.text}] if answer.text else [])
    for n, call in enumerate(answer.calls):
        use = {"type": "tool_use", "id": asked.new_id("toolu", n)}
        content.append(use | {"name": call.name, "input": call.arguments})
    ending = {"stop_reason": "tool_use" if answer.calls else STOP_REASONS[answer.stop], "stop_sequence": None}
    head = {"id": asked.new_id("msg"), "type": "message", "role": "assistant", "model": asked.model}
    return head | ending | {"content": content, "usage": USAGE}


def in_pieces(block: Json, answer: Answer) -> tuple[Json, list[Json]]:
    """Returns the block as it starts, and the deltas that complete it."""
    match block["type"]:
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": p} for p in answer.pieces(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return block | {"thinking": "", "signature": ""}, deltas
        case "text":
            deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces(block["text"])]
            return block | {"text": ""}, deltas
        case _:
            # A call with no arguments has only the empty piece.
            pieces = ["", *answer.pieces(json.dumps(block["input"]) if block["input"] else "")]
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]


def events(whole: Json, answer: Answer) -> Iterator[Json]:
    """Yields the events that stream a message."""
    start: Json = {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | start}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        empty, deltas = in_pieces(block, answer)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    # The counts are totals, so they repeat those of the start.
    yield {"type": "message_delta", "delta": ending, "usage": USAGE}
    yield {"type": "message_stop"}


class AnthropicApi(Api):
    """A mock of Anthropic's API."""

    key = "key-of-the-anthropic-mock"

    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v1/models": self.models,
            "POST /v1/messages": self.messages,
            "POST /v1/messages/count_tokens": self.count_tokens,
        }

    def authenticate(self, request: Request) -> None:
        accepted = [{"x-api-key": self.key}, {"authorization": f"Bearer {self.key}"}]
        require(self.keys(request) in accepted, "invalid x-api-key", 401)
        versions = request.headers.getlist("anthropic-version")
        require(versions in ([OLDER_VERSION], [VERSION]), "anthropic-version: one is required")

    def error(self, refusal: Refusal) -> Json:
        kind = ERROR_TYPES.get(refusal.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def overflow(self) -> Failure:
        return Failure(400, "prompt is too long: 210000 tokens > 200000 maximum")

    async def models(self, request: Request) -> Json:
        after = request.query_params.get("after_id")
        rest = MODELS[MODELS.index(after) + 1 :] if after else MODELS
        page = rest[:PAGE_SIZE]
        facts = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        data = [{"id": model, "display_name": model} | facts for model in page]
        return {"data": data, "has_more": page != rest, "first_id": page[0], "last_id": page[-1]}

    def read(self, body: Json) -> tuple[Question, Prefix]:
        asked = rules.question(body)
        prefix = Prefix(self.key, body, is_bound=asked.model == NEWEST)
        asked.signatures = prefix.signatures
        return asked, prefix

    async def messages(self, request: Request) -> Json | Response:
        body = await json_body(request)
        if request.headers.get("anthropic-version") != VERSION:
            rules.take_sampling(body)
        is_beta = "anthropic-beta" in request.headers
        conform(body, message_create_params.MessageCreateParams if is_beta else MessageCreateParams)
        asked, prefix = self.read(body)
        answer = self.ask(asked)
        thinking = prefix.block(answer.thought if asked.shows_thought else "")
        whole = message(asked, answer, [thinking] if answer.thought and rules.thinks(body) else [])
        if not body.get("stream"):
            return whole
        error = named_event(self.error(Failure(529, OVERLOADED)))
        return event_stream(map(named_event, events(whole, answer)), asked, answer, error)

    async def count_tokens(self, request: Request) -> Json:
        body = await json_body(request)
        is_beta = "anthropic-beta" in request.headers
        conform(
            body,
            message_count_tokens_params.MessageCountTokensParams if is_beta else MessageCountTokensParams,
        )
        self.questions.append(self.read(body)[0])
        return {"input_tokens": script.PROMPT}
