"""Implements Bedrock's Converse. Its shapes are botocore's, and its rules differ by the model's maker."""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import botocore.session
from botocore.validate import ParamValidator

from mocks import script
from mocks.api import FIRST_WORD, HANG_UP, OVERLOADED, REPORT_AN_ERROR, Json, require
from mocks.model import Answer, Call, Media, Question, Result, Tool
from mocks.refusal import Failure
from mocks.signature import claim_of, sign

from .event_stream import event, exception

NOVA, LLAMA = "us.amazon.nova-2-lite-v1:0", "meta.llama3-3-70b-instruct-v1:0"
# It does not tell its model, which signs its reasoning and has no cache.
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/k3j9x2m4q7w1"
MAX_TOKENS = 10_000
STOP_REASONS = {"end": "end_turn", "length": "max_tokens", "refusal": "content_filtered"}
USAGE = {
    "inputTokens": script.UNCACHED,
    "outputTokens": script.OUTPUT,
    "cacheReadInputTokens": script.CACHE_READ,
    "cacheWriteInputTokens": script.CACHE_WRITE,
    "totalTokens": script.PROMPT + script.CACHE_WRITE + script.OUTPUT,
}
TOTALS = {"usage": USAGE, "metrics": {"latencyMs": 1}}


@cache
def request_shape() -> Any:  # noqa: ANN401
    service = botocore.session.Session().get_service_model("bedrock-runtime")
    return service.operation_model("Converse").input_shape


def check_limits(value: Any, shape: Any) -> None:  # noqa: ANN401
    """Checks the constraints that botocore leaves to the service."""
    limits = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            check_limits(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            check_limits(item, shape.member)
    elif shape.type_name == "string":
        is_listed = value in limits.get("enum", [value]) and len(value) <= limits.get("max", len(value))
        require(
            is_listed and re.fullmatch(limits.get("pattern", "(?s).*"), value),
            f"Invalid {shape.name}: {value}",
        )
    elif shape.type_name == "float":
        require(value <= limits.get("max", value), f"Invalid {shape.name}: {value}")


def members(blocks: list[Json], kind: str) -> list[Any]:
    return [block[kind] for block in blocks if kind in block]


def media_of(blocks: list[Json]) -> list[Media]:
    kinds = {"image": "image", "document": "application"}
    found = [(kinds[kind], it) for block in blocks for kind, it in block.items() if kind in kinds]
    return [Media(f"{kind}/{it['format']}", it["source"]["bytes"]) for kind, it in found]


def check_turns(model: str, body: Json) -> None:
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    require(roles[:1] == ["user"], "A conversation must start with a user message.")
    require(
        all(a != b for a, b in pairwise(roles)),
        "A conversation must alternate between user and assistant roles.",
    )
    for message in messages:
        content, results = message["content"], members(message["content"], "toolResult")
        require(content, "The content field in the Message object is empty.")
        inside = [block for result in results for block in result["content"]]
        require(all(text.strip() for text in members(content + inside, "text")), "The text field is blank.")
        require(
            all(result["content"] for result in results), "The content field at toolResult cannot be empty."
        )
        require(
            not members(content, "document") or members(content, "text"), "A text block must be included."
        )
        has_tools = results or members(content, "toolUse")
        require(
            not has_tools or "toolConfig" in body, "The toolConfig field must be defined when using toolUse."
        )
        if model == LLAMA:
            mixed = "Conversation blocks and tool blocks cannot be provided in the same turn."
            require(len(results + members(content, "toolUse")) in (0, len(content)), mixed)
            require(not any("status" in it for it in results), "This model doesn't support the status field.")
            require(not media_of(inside), "This model doesn't support the image field for tool results.")
            require(not members(content, "reasoningContent"), "This model doesn't support reasoningContent.")


def tool_results(messages: list[Json]) -> list[Result]:
    results = []
    for before, message in pairwise([{"content": []}, *messages]):
        calls = {
            it["toolUseId"]: Call(it["name"], it["input"], id=it["toolUseId"])
            for it in members(before["content"], "toolUse")
        }
        given = members(message["content"], "toolResult")
        require(
            [it["toolUseId"] for it in given] == list(calls),
            "Expected toolResult blocks for the toolUse blocks.",
        )
        for it in given:
            text, is_error = "".join(members(it["content"], "text")), it.get("status") == "error"
            results.append(Result(calls[it["toolUseId"]], text, media_of(it["content"]), is_error))
    return results


def question(model: str, body: Json, account: str) -> Question:
    """Checks a request and returns what it asks the model."""
    report = ParamValidator().validate(body | {"modelId": model}, request_shape())
    require(not report.has_errors() and "modelId" not in body, report.generate_report())
    check_limits(body, request_shape())
    check_turns(model, body)
    messages, system, config = body["messages"], body.get("system", []), body.get("toolConfig", {})
    blocks = [block for message in messages for block in message["content"]]
    inside = [block for result in members(blocks, "toolResult") for block in result["content"]]
    names = [document["name"] for document in members(blocks + inside, "document")]
    require(len(set(names)) == len(names), "Messages can't contain duplicate document names.")
    require(
        all(re.fullmatch(r"([\w()\[\]-] ?)+", it, re.ASCII) for it in names), "The document name is invalid."
    )

    markers = len(members(system + blocks, "cachePoint"))
    require(
        not members(config.get("tools", []), "cachePoint"), "extraneous key [cachePoint] is not permitted"
    )
    require(markers <= 4 * (model != LLAMA), "A maximum of 4 blocks with cachePoint may be provided.")
    if markers and model == PROFILE:
        denied = "You invoked an unsupported model or your request did not allow prompt caching."
        raise Failure(403, denied, "AccessDeniedException")
    limit = body.get("inferenceConfig", {}).get("maxTokens")
    if limit and limit > MAX_TOKENS:
        raise Failure(400, f"The maximum tokens you requested exceeds the model limit of {MAX_TOKENS}.")
    fields = body.get("additionalModelRequestFields", {})
    require(
        fields.keys() <= ({"reasoningConfig"} if model == NOVA else set()), "extraneous key is not permitted"
    )
    signatures = [it["reasoningText"].get("signature", "") for it in members(blocks, "reasoningContent")]
    require(all(claim_of(account, it) for it in signatures), "Invalid `signature` in `thinking` block")

    choice = config.get("toolChoice", {"auto": {}})
    formats = body.get("outputConfig", {}).get("textFormat")
    return Question(
        model=model,
        prompt="".join(members(messages[-1]["content"], "text")),
        instructions=members(system, "text"),
        texts=members(blocks, "text"),
        media=media_of(blocks),
        tools=[
            Tool(it["name"], it["inputSchema"]["json"]) for it in members(config.get("tools", []), "toolSpec")
        ],
        results=tool_results(messages),
        choice=choice["tool"]["name"] if "tool" in choice else "required" if "any" in choice else "auto",
        schema=formats and json.loads(formats["structure"]["jsonSchema"]["schema"]),
        effort=fields.get("reasoningConfig", {}).get("maxReasoningEffort"),
        max_tokens=limit,
        cache_markers=markers,
        signatures=len(signatures),
    )


def reply(asked: Question, answer: Answer, account: str) -> Json:
    """Returns an answer as a whole response."""
    content: list[Json] = []
    if answer.thought and asked.model != LLAMA:
        signature = {"signature": sign(account, answer.thought)} if asked.model == PROFILE else {}
        content.append({"reasoningContent": {"reasoningText": {"text": answer.thought} | signature}})
    content += [{"text": answer.text}] * bool(answer.text)
    for n, call in enumerate(answer.calls):
        content.append(
            {"toolUse": {"toolUseId": asked.new_id("tooluse", n), "name": call.name, "input": call.arguments}}
        )
    stop = "tool_use" if answer.calls else STOP_REASONS[answer.stop]
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": stop} | TOTALS


def deltas(block: Json, answer: Answer) -> list[Json]:
    match block:
        case {"text": text}:
            return [{"text": piece} for piece in answer.pieces(text)]
        case {"toolUse": {"input": arguments}}:
            return [
                {"toolUse": {"input": it}}
                for it in ["", *answer.pieces(json.dumps(arguments) if arguments else "")]
            ]
    reasoning = block["reasoningContent"]["reasoningText"]
    signature = [{"signature": reasoning["signature"]}] if "signature" in reasoning else []
    return [
        {"reasoningContent": it}
        for it in [{"text": it} for it in answer.pieces(reasoning["text"])] + signature
    ]


def frames(asked: Question, answer: Answer, whole: Json) -> Iterator[bytes]:
    """Yields the frames that stream a response. Only a call's block has an event for its start."""
    yield event("messageStart", {"role": "assistant"})
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            yield event("contentBlockStart", place | {"start": start})
        for delta in deltas(block, answer):
            yield event("contentBlockDelta", place | {"delta": delta})
            if delta == {"text": FIRST_WORD} and asked.prompt in (REPORT_AN_ERROR, HANG_UP):
                last = exception("serviceUnavailableException", OVERLOADED)
                yield last if asked.prompt == REPORT_AN_ERROR else last[:20]
                return
        yield event("contentBlockStop", place)
    yield event("messageStop", {"stopReason": whole["stopReason"]})
    yield event("metadata", TOTALS)
