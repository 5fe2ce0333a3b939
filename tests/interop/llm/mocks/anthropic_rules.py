"""What Anthropic's API asks of a request."""

import re

from . import schema
from .anthropic_thinking import THINKING, blocks
from .model import Call, Media, Question, Result, Tool
from .refusal import Json, require
from .script import text_of

HAIKU, CHAT = "claude-haiku-4-5", "claude-sonnet-4-6"
# It always thinks, binds its thinking, takes later system messages, and cannot be forced to call a tool.
NEWEST = "claude-sonnet-5-6"
MODELS = ["claude-opus-4-6", HAIKU, NEWEST, CHAT]

Turns = list[tuple[str, list[Json]]]


def turns(messages: list[Json]) -> Turns:
    """Returns the conversation's turns. Neighbouring messages of one role count as one."""
    merged: Turns = []
    for message in messages:
        is_empty = not message.get("content") and not message.get("output_config")
        require(not is_empty, "messages: all messages must have non-empty content")
        if not merged or merged[-1][0] != message["role"]:
            merged.append((message["role"], []))
        merged[-1][1].extend(blocks(message.get("content", [])))
    return merged


def check_roles(model: str, roles: list[str]) -> None:
    """Refuses turns in an order that the model does not take."""
    require(roles[0] != "system", "messages.0: use the top-level `system` parameter")
    prefill = "This model does not support assistant message prefill. The conversation must end with a user message."
    require(roles[-1] != "assistant" or model == HAIKU, prefill)
    for before, role, after in zip(roles, roles[1:], [*roles[2:], "assistant"], strict=False):
        if role == "system":
            require(model == NEWEST, "role 'system' is not supported on this model")
            require(before == "user", "role 'system' must follow a 'user' message")
            require(
                after == "assistant", "role 'system' must precede an 'assistant' message or end the array"
            )


def check_block(block: Json, role: str) -> None:
    """Refuses a content block that the API would refuse."""
    kind = block["type"]
    owner = "assistant" if kind in ("tool_use", *THINKING) else "user"
    is_shared = kind in ("text", "tool_addition", "tool_removal")
    require(is_shared or role == owner, f"`{kind}` blocks can only appear in `{owner}` messages")
    match kind:
        case "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        case "tool_use":
            require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "tool_use.id: should match pattern")
        case "tool_result":
            content = blocks(block.get("content") or [])
            if block.get("is_error"):
                require(content, "tool_result: content cannot be empty if `is_error` is true")
                only_text = all(inner["type"] == "text" for inner in content)
                require(only_text, "tool_result: all content must be type `text` if `is_error` is true")
            for inner in block["content"] if isinstance(block.get("content"), list) else []:
                check_block(inner, role)


def media_of(content: list[Json]) -> list[Media]:
    sources = [block["source"] for block in content if block["type"] in ("image", "document")]
    return [Media(source["media_type"], source["data"]) for source in sources if source["type"] == "base64"]


def tool_results(conversation: Turns) -> list[Result]:
    """Returns each tool call with its result."""
    unanswered = "`tool_use` ids were found without `tool_result` blocks immediately after"
    results = []
    waiting: dict[str, Call] = {}
    ids: list[str] = []
    for _, content in conversation:
        for block in content:
            if block["type"] == "tool_result":
                require(block["tool_use_id"] in waiting, "unexpected `tool_use_id` in `tool_result` blocks")
                call, inner = waiting.pop(block["tool_use_id"]), blocks(block.get("content") or [])
                results.append(Result(call, text_of(inner), media_of(inner), bool(block.get("is_error"))))
            else:
                require(not waiting, unanswered)
        require(not waiting, unanswered)
        calls = [block for block in content if block["type"] == "tool_use"]
        waiting = {call["id"]: Call(call["name"], call["input"], id=call["id"]) for call in calls}
        ids += [call["id"] for call in calls]
        require(len(set(ids)) == len(ids), "`tool_use` ids must be unique")
    require(not waiting, unanswered)
    return results


def check_schema(given: Json, place: str, is_strict: bool) -> None:
    require(
        schema.is_valid(given), f"{place}: JSON schema is invalid. It must match JSON Schema draft 2020-12"
    )
    closed = f"{place}: For 'object' type, 'additionalProperties' must be explicitly set to false"
    require(not is_strict or schema.is_closed(given), closed)


def check_tool(tool: Json) -> None:
    """Refuses a tool definition that the API would refuse."""
    require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools.name: should match pattern")
    given = tool["input_schema"]
    require(given.get("type") == "object", "tools.input_schema.type: Input should be 'object'")
    combined = given.keys() & schema.COMBINATORS
    require(not combined, "input_schema does not support oneOf, allOf, or anyOf at the top level")
    check_schema(given, "tools.input_schema", tool.get("strict", False))
    cached = tool.get("defer_loading") and tool.get("cache_control")
    require(not cached, "A tool cannot have both defer_loading and cache_control")


def visible_tools(tools: list[Json], content: list[Json]) -> list[Tool]:
    """Checks the tools, and returns those that are not deferred or that a search has loaded."""
    names = {tool["name"] for tool in tools}
    require(len(names) == len(tools), "tools: Tool names must be unique.")
    loaded = {block["tool_name"] for block in content if block["type"] == "tool_reference"}
    require(loaded <= names, "Tool reference not found in available tools")
    custom = [tool for tool in tools if tool.get("type") in (None, "custom")]
    for tool in custom:
        check_tool(tool)
    visible = [tool for tool in custom if not tool.get("defer_loading") or tool["name"] in loaded]
    return [Tool(tool["name"], tool["input_schema"]) for tool in visible]


def tool_choice(body: Json) -> str:
    given = body.get("tool_choice", {"type": "auto"})
    require("tools" in body or "tool_choice" not in body, "tool_choice may only be given with tools")
    if given["type"] in ("any", "tool"):
        unsupported = 'tool_choice: type "tool" and "any" are not supported for this model.'
        require(body["model"] != NEWEST, unsupported)
        has_budget = body.get("thinking", {}).get("type") == "enabled"
        require(not has_budget, "Thinking may not be enabled when tool_choice forces tool use.")
    if name := given.get("name"):
        require(any(tool["name"] == name for tool in body["tools"]), f"Tool '{name}' not found in tools")
    return str(name or {"any": "required"}.get(given["type"], given["type"]))


def thinks(body: Json) -> bool:
    """Returns whether the model thinks before it answers."""
    default = "adaptive" if body["model"] == NEWEST else "disabled"
    return body.get("thinking", {}).get("type", default) in ("enabled", "adaptive")


def check_thinking(body: Json, conversation: Turns) -> None:
    """Refuses settings for thinking that the model lacks, and a history that does not fit them."""
    model, kind = body["model"], body.get("thinking", {}).get("type")
    lacks = {NEWEST: ("enabled", "disabled"), HAIKU: ("adaptive", "between_tools")}
    unsupported = f'"thinking.type.{kind}" is not supported for this model.'
    require(kind not in lacks.get(model, ("between_tools",)), unsupported)
    if effort := body.get("output_config", {}).get("effort"):
        require(model != HAIKU, "This model does not support the effort parameter.")
        require(effort != "xhigh" or model == NEWEST, "This model does not support effort level 'xhigh'.")
    if kind == "enabled":
        budget = body["thinking"]["budget_tokens"]
        require(budget >= 1024, "thinking.budget_tokens: Input should be at least 1024")
        require(body.get("max_tokens", budget + 1) > budget, "`max_tokens` must exceed `budget_tokens`")
        for _, content in conversation[-2:]:
            if any(block["type"] == "tool_use" for block in content):
                leads = content[0]["type"] in THINKING
                require(leads, "a final `assistant` message must start with a thinking block")
    for _, content in conversation:
        trails = content and content[-1]["type"] == "thinking"
        require(not trails, "The final block in an assistant message cannot be `thinking`.")


def take_sampling(body: Json) -> None:
    """Checks and removes the parameters that only the older version of the API has."""
    given = {name: body.pop(name) for name in ("temperature", "top_p", "top_k") if name in body}
    temperature = given.get("temperature", 1)
    require(0 <= temperature <= 1, "temperature: range: 0..1")
    for name, value in given.items():
        require(body.get("model") != NEWEST or value == 1, f"`{name}` is deprecated for this model.")
    both = "temperature" in given and "top_p" in given
    require(not both, "`temperature` and `top_p` cannot both be specified for this model.")
    if given and thinks(body):
        require(temperature == 1, "`temperature` may only be set to 1 when thinking is enabled.")
        require("top_k" not in given, "`top_k` must be unset when thinking is enabled.")
        require(given.get("top_p", 1) >= 0.95, "`top_p` must be at least 0.95 when thinking is enabled.")


def cache_markers(holders: list[Json]) -> int:
    """Checks and counts the cache markers, which are given in the order of the prompt."""
    lives = [it["cache_control"].get("ttl", "5m") for it in holders if it.get("cache_control")]
    require(len(lives) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}.")
    require(lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' block")
    return len(lives)


def question(body: Json) -> Question:
    """Checks a request whose types are right, and returns what it asks the model."""
    model, most = body["model"], 64000 if body["model"] == HAIKU else 128000
    require(model in MODELS, f"model: {model}", 404)
    require(body["messages"], "messages: at least one message is required")
    limit = body.get("max_tokens", 0)
    require(
        limit <= most, f"max_tokens: {limit} > {most}, which is the maximum allowed number of output tokens"
    )
    conversation = turns(body["messages"])
    check_roles(model, [role for role, _ in conversation])
    system = blocks(body.get("system") or [])
    placed = [(role, block) for role, content in [("system", system), *conversation] for block in content]
    for role, block in placed:
        check_block(block, role)
    check_thinking(body, conversation)
    outer = [block for _, block in placed]
    inner = [
        it for block in outer if block["type"] == "tool_result" for it in blocks(block.get("content", []))
    ]
    output = body.get("output_config", {})
    if output.get("format"):
        check_schema(output["format"]["schema"], "output_config.format.schema", is_strict=True)
    display = body.get("thinking", {}).get("display") or ("omitted" if model == NEWEST else "summarized")
    texts = [(role, block["text"]) for role, block in placed if block["type"] == "text"]
    return Question(
        model=model,
        prompt=text_of(next(content for role, content in reversed(conversation) if role != "system")),
        instructions=[text for role, text in texts if role == "system"],
        texts=[text for role, text in texts if role != "system"],
        media=media_of(outer),
        tools=visible_tools(body.get("tools", []), inner),
        results=tool_results(conversation),
        choice=tool_choice(body),
        parallel=not body.get("tool_choice", {}).get("disable_parallel_tool_use"),
        schema=(output.get("format") or {}).get("schema"),
        effort=output.get("effort"),
        shows_thought=thinks(body) and display == "summarized",
        max_tokens=body.get("max_tokens"),
        cache_markers=cache_markers([*body.get("tools", []), *outer, *inner, body]),
    )
