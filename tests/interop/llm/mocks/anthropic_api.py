"""Implements Anthropic's API: models, messages and token counts."""

import json
import re
from collections.abc import Iterator

from anthropic.types import MessageCountTokensParams, MessageCreateParams
from starlette.requests import Request
from starlette.responses import Response

from . import script
from .api import OVERLOADED, Api, Handler, Json, event_stream, json_body, named_event, require
from .shape import conform

CHAT = "claude-sonnet-4-6"
MODELS = ["claude-opus-4-6", "claude-haiku-4-5", CHAT]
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
USAGE = {
    "input_tokens": script.UNCACHED,
    "cache_read_input_tokens": script.CACHE_READ,
    "cache_creation_input_tokens": script.CACHE_WRITE,
    "output_tokens": script.OUTPUT,
}


def blocks(content: str | list[Json]) -> list[Json]:
    """Returns a message's content as a list of blocks."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def turns(messages: list[Json]) -> list[tuple[str, list[Json]]]:
    """Returns the conversation's turns. Neighbouring messages of one role count as one."""
    merged: list[tuple[str, list[Json]]] = []
    for message in messages:
        require(message["content"], "messages: all messages must have non-empty content")
        if not merged or merged[-1][0] != message["role"]:
            merged.append((message["role"], []))
        merged[-1][1].extend(blocks(message["content"]))
    return merged


def check_block(block: Json) -> None:
    """Refuses a content block that the API would refuse."""
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        case "thinking":
            expected = script.base64(script.signature(block["thinking"]))
            require(block["signature"] == expected, "Invalid `signature` in `thinking` block")
        case "tool_use":
            require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "tool_use.id: should match pattern")
        case "tool_result" if isinstance(block.get("content"), list):
            for inner in block["content"]:
                check_block(inner)


def tool_results(conversation: list[tuple[str, list[Json]]]) -> list[tuple[Json, str]]:
    """Returns each tool call with its result."""
    unanswered = "`tool_use` ids were found without `tool_result` blocks immediately after"
    results = []
    waiting: dict[str, Json] = {}
    for _, content in conversation:
        for block in content:
            if block["type"] == "tool_result":
                require(block["tool_use_id"] in waiting, "unexpected `tool_use_id` in `tool_result` blocks")
                results.append((waiting.pop(block["tool_use_id"]), script.text_of(block.get("content"))))
            else:
                require(not waiting, unanswered)
        require(not waiting, unanswered)
        calls = [block for block in content if block["type"] == "tool_use"]
        waiting = {call["id"]: call["input"] for call in calls}
        require(len(waiting) == len(calls), "`tool_use` ids must be unique")
    require(not waiting, unanswered)
    return results


def check_tool(tool: Json) -> None:
    """Refuses a tool definition that the API would refuse."""
    require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools.name: should match pattern")
    schema = tool["input_schema"]
    require(schema.get("type") == "object", "tools.input_schema.type: Input should be 'object'")
    combined = schema.keys() & {"oneOf", "allOf", "anyOf"}
    require(not combined, "input_schema does not support oneOf, allOf, or anyOf at the top level")


def check_thinking(body: Json, conversation: list[tuple[str, list[Json]]]) -> None:
    """Refuses a request that breaks the rules of extended thinking."""
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not forced, "Thinking may not be enabled when tool_choice forces tool use")
    if budget := body["thinking"].get("budget_tokens"):
        require(budget >= 1024, "thinking.budget_tokens: Input should be at least 1024")
        require(body.get("max_tokens", budget + 1) > budget, "`max_tokens` must exceed `budget_tokens`")
    for _, content in conversation[-2:]:
        if any(block["type"] == "tool_use" for block in content):
            leads = content[0]["type"] in ("thinking", "redacted_thinking")
            require(leads, "a final `assistant` message must start with a thinking block")


def thinks(body: Json) -> bool:
    """Returns whether the request turns thinking on."""
    return body.get("thinking", {}).get("type") in ("enabled", "adaptive")


def take_sampling(body: Json) -> None:
    """Checks and removes the parameters that only the older version has."""
    given = {name: body.pop(name) for name in ("temperature", "top_p", "top_k") if name in body}
    temperature = given.get("temperature", 1)
    require(0 <= temperature <= 1, "temperature: range: 0..1")
    require(temperature == 1 or not thinks(body), "`temperature` may only be 1 when thinking is enabled")


def question(body: Json, shape: object) -> script.Question:
    """Checks a request and returns what it asks the model."""
    conform(body, shape)
    require(body["model"] in MODELS, f"model: {body['model']}", 404)
    require(body["messages"], "messages: at least one message is required")
    conversation = turns(body["messages"])
    require(conversation[0][0] != "system", "messages.0: use the top-level `system` parameter")
    for content in [blocks(body.get("system") or []), *(content for _, content in conversation)]:
        for block in content:
            check_block(block)
    for tool in body.get("tools", []):
        check_tool(tool)
    require("tools" in body or "tool_choice" not in body, "tool_choice may only be given with tools")
    if thinks(body):
        check_thinking(body, conversation)
    return script.Question(
        prompt=script.text_of(conversation[-1][1]),
        tools=[tool["name"] for tool in body.get("tools", [])],
        results=tool_results(conversation),
        thinking=thinks(body),
        structured=bool(body.get("output_config", {}).get("format")),
    )


def message(model: str, answer: script.Answer) -> Json:
    """Returns an answer as a whole message."""
    content: list[Json] = []
    if answer.thought:
        signature = script.base64(script.signature(answer.thought))
        content.append({"type": "thinking", "thinking": answer.thought, "signature": signature})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for n, (name, input) in enumerate(answer.calls):
        content.append({"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": input})
    ending = {"stop_reason": "tool_use" if answer.calls else "end_turn", "stop_sequence": None}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return head | ending | {"content": content, "usage": USAGE}


def in_pieces(block: Json) -> tuple[Json, list[Json]]:
    """Returns the block as it starts, and the deltas that complete it."""
    match block["type"]:
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": p} for p in script.pieces(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return block | {"thinking": "", "signature": ""}, deltas
        case "text":
            deltas = [{"type": "text_delta", "text": piece} for piece in script.pieces(block["text"])]
            return block | {"text": ""}, deltas
        case _:
            pieces = ["", *script.pieces(json.dumps(block["input"]))]
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]


def events(whole: Json) -> Iterator[Json]:
    """Yields the events that stream a message."""
    start: Json = {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | start}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        empty, deltas = in_pieces(block)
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

    def error(self, status: int, message: str) -> Json:
        return {"type": "error", "error": {"type": ERROR_TYPES.get(status, "api_error"), "message": message}}

    async def models(self, request: Request) -> Json:
        after = request.query_params.get("after_id")
        rest = MODELS[MODELS.index(after) + 1 :] if after else MODELS
        page = rest[:PAGE_SIZE]
        facts = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        data = [{"id": model, "display_name": model} | facts for model in page]
        return {"data": data, "has_more": page != rest, "first_id": page[0], "last_id": page[-1]}

    async def messages(self, request: Request) -> Json | Response:
        body = await json_body(request)
        if request.headers["anthropic-version"] == OLDER_VERSION:
            take_sampling(body)
        asked = question(body, MessageCreateParams)
        whole = message(body["model"], script.answer(asked))
        if not body.get("stream"):
            return whole
        error = named_event(self.error(529, OVERLOADED))
        return event_stream(map(named_event, events(whole)), asked.prompt, error)

    async def count_tokens(self, request: Request) -> Json:
        question(await json_body(request), MessageCountTokensParams)
        return {"input_tokens": script.PROMPT}
