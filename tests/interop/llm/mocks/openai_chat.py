"""Reads the requests and writes the replies of OpenAI's chat completions."""

import json
from collections.abc import Iterator

from openai.types.chat import CompletionCreateParams
from starlette.responses import Response

from . import openai_rules as rules
from . import script
from .api import data_event, event_stream
from .model import Answer, Call, Media, Question, Result, Tool
from .refusal import Json, Refusal, require
from .shape import conform

# The API overlooks these, which the SDK's stream helper and other servers leave on a reply.
OVERLOOKED = ("annotations", "parsed", "reasoning_content")
FINISH_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter"}
USAGE = {
    "prompt_tokens": script.PROMPT,
    "completion_tokens": script.OUTPUT,
    "total_tokens": script.PROMPT + script.OUTPUT,
    "prompt_tokens_details": {"cached_tokens": script.CACHE_READ},
    "completion_tokens_details": {"reasoning_tokens": script.REASONING},
}


def without_additions(message: Json) -> Json:
    """Removes the fields that the API overlooks."""
    kept = {key: value for key, value in message.items() if key not in OVERLOOKED}
    require(kept.get("tool_calls") != [], "Invalid 'messages.tool_calls': empty array.")
    if calls := kept.pop("tool_calls", None):
        kept["tool_calls"] = [{key: value for key, value in call.items() if key != "index"} for call in calls]
        for call in kept["tool_calls"]:
            if "function" in call:
                call["function"] = {k: v for k, v in call["function"].items() if k != "parsed_arguments"}
    return kept


def call_of(call: Json) -> Call:
    rules.check_length(call["id"], 40, "messages.tool_calls.id")
    inner = call[call["type"]]
    rules.check_name(inner["name"], "messages.tool_calls.function.name")
    arguments = inner["input"] if call["type"] == "custom" else rules.arguments_of(inner["arguments"])
    return Call(inner["name"], arguments, id=call["id"])


def tool_results(messages: list[Json]) -> list[Result]:
    """Returns each tool call with its result."""
    unanswered = "An assistant message with 'tool_calls' must be followed by a tool message for each"
    results = []
    waiting: dict[str, Call] = {}
    for message in messages:
        if message["role"] == "tool":
            call = waiting.pop(message["tool_call_id"], None)
            if call is None:
                raise Refusal(400, "A message with role 'tool' must answer a preceding 'tool_calls'")
            results.append(Result(call, script.text_of(message["content"])))
            continue
        require(not waiting, unanswered)
        calls = message.get("tool_calls", [])
        require(calls or message.get("content") not in (None, []), "Invalid value for 'content': got nothing")
        waiting = {call["id"]: call_of(call) for call in calls}
        require(len(waiting) == len(calls), "Duplicate value for 'tool_call_id'")
    require(not waiting, unanswered)
    return results


def tool_of(tool: Json) -> Tool:
    inner = tool[tool["type"]]
    rules.check_name(inner["name"], "tools.function.name")
    if tool["type"] == "custom":
        return Tool(inner["name"], None)
    rules.check_schema(inner.get("parameters", {}), f"function '{inner['name']}'", inner.get("strict"))
    return Tool(inner["name"], inner.get("parameters", {}))


def tool_choice(body: Json, tools: list[Tool]) -> str:
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    require(len(tools) <= 128, "Invalid 'tools': array too long. Expected an array with maximum length 128")
    for name in ("tool_choice", "parallel_tool_calls"):
        require(tools or name not in body, f"'{name}' is only allowed when 'tools' are specified.")
    given = body.get("tool_choice", "auto")
    if isinstance(given, str):
        return given
    if given["type"] == "allowed_tools":
        return str(given["allowed_tools"]["mode"])
    chosen: str = given[given["type"]]["name"]
    require(any(tool.name == chosen for tool in tools), f"No function named '{chosen}' was specified")
    return chosen


def media_of(part: Json) -> list[Media]:
    match part["type"]:
        case "image_url":
            return rules.image(part["image_url"]["url"])
        case "file":
            return rules.file(part["file"])
    return []


def check_openai_model(body: Json) -> None:
    """Refuses what OpenAI's own models do not take on this route."""
    model, effort = body["model"], body.get("reasoning_effort")
    rules.check_reasoning(body, effort, "reasoning_effort")
    if rules.EFFORTS[model] and body.get("max_tokens"):
        rules.refuse_unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if rules.EFFORTS[model] and body.get("stop"):
        rules.refuse_unsupported("stop")
    if model in (rules.TOOL_SEARCH, rules.CODE_MODE) and body.get("tools") and effort not in (None, "none"):
        message = (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
        raise Refusal(400, message, param="reasoning_effort")


def question(body: Json, models: list[str]) -> Question:
    """Checks a request and returns what it asks the model."""
    messages = [without_additions(message) for message in body.get("messages", [])]
    conform(body | {"messages": messages}, CompletionCreateParams)
    rules.require_model(body, models)
    rules.check_identifiers(body)
    require(messages, "messages: empty array")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream'")
    tools = [tool_of(tool) for tool in body.get("tools", [])]
    texts = [(message["role"], script.text_of(message.get("content"))) for message in messages]
    parts = [part for it in messages if isinstance(it.get("content"), list) for part in it["content"]]
    output = body.get("response_format", {})
    return Question(
        model=body["model"],
        prompt=texts[-1][1],
        instructions=[text for role, text in texts if role in ("system", "developer")],
        texts=[text for role, text in texts if role in ("user", "assistant") and text],
        media=[media for part in parts for media in media_of(part)],
        tools=tools,
        results=tool_results(messages),
        choice=tool_choice(body, tools),
        parallel=body.get("parallel_tool_calls", True),
        schema=rules.output_schema(output.get("type"), output.get("json_schema"), [it for _, it in texts]),
        effort=body.get("reasoning_effort"),
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        cache_markers=sum("prompt_cache_breakpoint" in part for part in parts),
    )


def tool_calls(asked: Question, answer: Answer) -> list[Json]:
    """Returns the answer's tool calls in OpenAI's format."""
    calls: list[Json] = []
    for n, call in enumerate(answer.calls):
        if isinstance(call.arguments, str):
            kind, inner = "custom", {"input": call.arguments}
        else:
            kind, inner = "function", {"arguments": json.dumps(call.arguments)}
        calls.append({"id": asked.new_id("call", n), "type": kind, kind: {"name": call.name} | inner})
    return calls


def deltas(asked: Question, answer: Answer) -> Iterator[Json]:
    """Yields the deltas that stream an answer."""
    yield {"role": "assistant", "content": None if answer.calls else "", "refusal": None}
    if asked.shows_thought:
        yield from ({"reasoning_content": piece} for piece in answer.pieces(answer.thought))
    yield from ({"content": piece} for piece in answer.pieces(answer.text))
    for index, call in enumerate(tool_calls(asked, answer)):
        kind = call["type"]
        field = "input" if kind == "custom" else "arguments"
        yield {"tool_calls": [call | {"index": index, kind: call[kind] | {field: ""}}]}
        for piece in answer.pieces(call[kind][field]):
            yield {"tool_calls": [{"index": index, kind: {field: piece}}]}


def reply(body: Json, asked: Question, answer: Answer, error: Json) -> Json | Response:
    """Returns an answer whole or as a stream, which reports this error if the prompt asks for one."""

    def completion(kind: str, choices: list[Json], **rest: object) -> Json:
        choices = [{"index": 0, "finish_reason": None} | choice for choice in choices]
        head = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": asked.model}
        return head | {"choices": choices, **rest}

    def chunks() -> Iterator[str]:
        include_usage = (body.get("stream_options") or {}).get("include_usage")
        kind, rest = "chat.completion.chunk", {"usage": None} if include_usage else {}
        for delta in deltas(asked, answer):
            yield data_event(completion(kind, [{"delta": delta}], **rest))
        yield data_event(completion(kind, [ending | {"delta": {}}], **rest))
        if include_usage:
            yield data_event(completion(kind, [], usage=USAGE))
        yield "data: [DONE]\n\n"

    ending: Json = {"finish_reason": "tool_calls" if answer.calls else FINISH_REASONS[answer.stop]}
    if body.get("stream"):
        return event_stream(chunks(), asked, answer, data_event(error))
    message: Json = {"role": "assistant", "content": answer.text or None, "refusal": None}
    if asked.shows_thought and answer.thought:
        message["reasoning_content"] = answer.thought
    if answer.calls:
        message["tool_calls"] = tool_calls(asked, answer)
    return completion("chat.completion", [ending | {"message": message}], usage=USAGE)
