"""What OpenAI's Responses API asks of a request."""

import re
from collections.abc import Container, Iterator

from . import openai_rules as rules
from .model import Call, Media, Question, Result, Tool
from .refusal import Json, require
from .script import text_of
from .shape import conform
from .signature import claim_of

TOOL_SEARCH = "tool_search"
ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}
CALLS = {
    "function_call_output": "function_call",
    "custom_tool_call_output": "custom_tool_call",
    "tool_search_output": "tool_search_call",
}


def parts_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


def as_typed_part(part: Json) -> Json:
    defaults: dict[str, Json] = {"input_image": {"detail": "auto"}, "output_text": {"annotations": []}}
    return defaults.get(part.get("type", ""), {}) | {k: v for k, v in part.items() if k != "parsed"}


def as_typed(item: Json) -> Json:
    """Rewrites an item as the SDK's types have it. The API also takes what Codex and the SDK's own stream
    helper send: an id on any message, a status on any call, nulls, and no value where there is a default.
    """
    typed = {key: value for key, value in item.items() if value is not None and key != "parsed_arguments"}
    for name in ("content", "output"):
        if isinstance(typed.get(name), list):
            typed[name] = [as_typed_part(part) for part in typed[name]]
    kind = typed.setdefault("type", "message")
    if kind == "message" and typed.get("role") == "assistant" and isinstance(typed.get("content"), list):
        return {"id": "msg", "status": "completed"} | typed
    typed.pop({"message": "id", "custom_tool_call": "status"}.get(kind, ""), None)
    return typed


def check_id(item: Json, index: int) -> None:
    rules.check_length(item.get("call_id"), 64, f"input[{index}].call_id")
    if (given := item.get("id")) is None:
        return
    param, prefix = f"input[{index}].id", ID_PREFIXES.get(item["type"], "")
    rules.check_length(given, 64, param)
    plain = "Expected an ID that contains letters, numbers, underscores, or dashes"
    require(re.fullmatch(r"[\w-]+", given, re.ASCII), f"Invalid '{param}': '{given}'. {plain}", param=param)
    begins = f"Invalid '{param}': '{given}'. Expected an ID that begins with '{prefix}'."
    require(given.startswith(prefix), begins, 400, "invalid_value", param)


def check_reasoning(item: Json, following: Json, account: str, stored: Container[str]) -> None:
    """Refuses reasoning or a compaction that this account can neither decrypt nor look up."""
    name = item.get("id")
    require(not item.get("content"), "Invalid 'input.content': Expected an array with maximum length 0")
    if encrypted := item.get("encrypted_content"):
        claim = claim_of(account, encrypted)
        unverified = f"The encrypted content for item {name} could not be verified."
        require(claim and name in (claim, None), unverified, 400, "invalid_encrypted_content")
    else:
        lost = f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
        require(name in stored, lost, 404, param="input")
    is_followed = following.get("role") == "assistant" or following.get("type") in (
        "reasoning",
        *CALLS.values(),
    )
    lone = f"Item '{name}' of type 'reasoning' was provided without its required following item."
    require(is_followed or item["type"] == "compaction", lone, param="input")


def media_of(parts: list[Json]) -> list[Media]:
    images = [it for part in parts if part["type"] == "input_image" for it in rules.image(part["image_url"])]
    return images + [it for part in parts if part["type"] == "input_file" for it in rules.file(part)]


def call_of(item: Json) -> Call:
    if item["type"] == "tool_search_call":
        return Call(TOOL_SEARCH, item["arguments"], id=item["call_id"])
    rules.check_name(item["name"], "input.name")
    arguments = item["input"] if "input" in item else rules.arguments_of(item["arguments"])
    return Call(item["name"], arguments, item.get("namespace"), item["call_id"])


def tool_results(items: list[Json]) -> list[Result]:
    """Returns each tool call with its result."""
    results = []
    waiting: dict[tuple[str, str], Call] = {}
    for item in items:
        if item["type"] in CALLS.values():
            require((item["type"], item["call_id"]) not in waiting, f"Duplicate call_id {item['call_id']}")
            waiting[item["type"], item["call_id"]] = call_of(item)
        elif item["type"] in CALLS:
            key = CALLS[item["type"]], item["call_id"]
            require(key in waiting, f"No tool call found for function call output with call_id {key[1]}.")
            parts = parts_of(item.get("output", []))
            results.append(Result(waiting.pop(key), text_of(parts), media_of(parts)))
    require(not waiting, f"No tool output found for function call {[id for _, id in waiting]}.")
    return results


def tools_of(tools: list[Json], are_loaded: bool, namespace: str | None = None) -> Iterator[Tool]:
    """Checks tools, and yields those that the model can see."""
    for tool in tools:
        if "name" in tool:
            rules.check_name(tool["name"], "tools.name")
        if tool["type"] == "function":
            rules.check_schema(tool.get("parameters") or {}, f"function '{tool['name']}'", tool.get("strict"))
        match tool["type"]:
            case "namespace":
                inner = None if tool["name"] == "functions" else tool["name"]
                yield from tools_of(tool["tools"], are_loaded, inner)
            case "tool_search":
                yield Tool(TOOL_SEARCH, tool.get("parameters") or {})
            case "function" | "custom" if are_loaded or not tool.get("defer_loading"):
                schema = None if tool["type"] == "custom" else tool.get("parameters") or {}
                yield Tool(tool["name"], schema, namespace)


def tool_choice(given: str | Json, tools: list[Tool]) -> str:
    choice: str = given if isinstance(given, str) else given.get("name") or given["mode"]
    known = ["auto", "none", *(["required"] if tools else []), *(tool.name for tool in tools)]
    require(choice in known, f"Tool choice '{choice}' not found in 'tools' parameter.", param="tool_choice")
    return choice


def question(body: Json, shape: object, account: str, stored: Container[str]) -> Question:
    """Checks a request and returns what it asks the model."""
    given = body.get("input", [])
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    typed = {key: value for key, value in body.items() if key != "client_metadata"}
    items = [as_typed(item) for item in given]
    conform(typed | {"input": items}, shape)
    rules.require_model(body, list(rules.EFFORTS))
    rules.check_identifiers(body)
    reasoning = body.get("reasoning") or {}
    rules.check_reasoning(body, reasoning.get("effort"), "reasoning.effort")
    if "reasoning.encrypted_content" in (body.get("include") or []):
        require(
            rules.EFFORTS[body["model"]],
            "Encrypted content is not supported with this model.",
            param="include",
        )
    require(items, "One of 'input' or 'previous_response_id' must be provided.")
    too_few = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16"
    require((body.get("max_output_tokens") or 16) >= 16, too_few, param="max_output_tokens")
    ids = [item["id"] for item in given if item.get("id")]
    require(len(set(ids)) == len(ids), "Duplicate item found. Remove duplicate items from your input.")
    for index, (item, following) in enumerate(zip(items, [*items[1:], {}], strict=True)):
        check_id({"type": item["type"]} | given[index], index)
        if item["type"] in ("reasoning", "compaction"):
            check_reasoning(item, following, account, stored)

    messages = [item for item in items if item["type"] == "message"]
    texts = [(message["role"], text_of(message["content"])) for message in messages]
    parts = [part for message in messages for part in parts_of(message["content"])]
    instructions = [text for role, text in texts if role in ("system", "developer")]
    tools = list(tools_of(body.get("tools") or [], are_loaded=False))
    for item in items:
        tools += tools_of(item.get("tools", []), are_loaded=item["type"] == "tool_search_output")
    output = (body.get("text") or {}).get("format", {})
    return Question(
        model=body["model"],
        prompt=text_of(items[-1].get("content")),
        instructions=([body["instructions"]] if body.get("instructions") else []) + instructions,
        texts=[text for role, text in texts if role in ("user", "assistant")],
        media=media_of(parts),
        tools=tools,
        results=tool_results(items),
        choice=tool_choice(body.get("tool_choice") or "auto", tools),
        parallel=body.get("parallel_tool_calls") is not False,
        schema=rules.output_schema(output.get("type"), output, [text for _, text in texts]),
        effort=reasoning.get("effort"),
        shows_thought=bool(reasoning.get("summary")),
        max_tokens=body.get("max_output_tokens"),
        cache_markers=sum("prompt_cache_breakpoint" in part for part in parts),
        signatures=sum(item["type"] == "reasoning" for item in items),
    )
