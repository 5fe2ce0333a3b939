"""Tests that the mocks refuse each mistake that a translation could make, for the right reason."""

import json

import httpx2
import pytest

from mocks import anthropic_api, gemini_api, gemini_rules, openai_api
from mocks.anthropic_thinking import Prefix
from mocks.api import KEY_HEADERS, Api, Json
from mocks.signature import sign
from team import NO_PARAMETERS

PATHS = {
    "openai": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": f"/v1beta/models/{gemini_api.CHAT}:generateContent",
}
OWN_HEADERS = {
    "openai": ["authorization"],
    "responses": ["authorization"],
    "anthropic": ["x-api-key", "authorization"],
    "gemini": ["x-goog-api-key"],
}

ASKING: Json = {"role": "user", "content": "Hello?"}
PARIS = {"city": "Paris"}

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"city": "Paris"}'}}
CALLING: Json = {"role": "assistant", "tool_calls": [CALL]}
TOOL: Json = {"role": "tool", "tool_call_id": "1", "content": "sunny"}

REASONING: Json = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [],
    "encrypted_content": sign(openai_api.OpenAiApi.key, "rs_1"),
}
FUNCTION: Json = {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"city": "Paris"}'}
OUTPUT: Json = {"type": "function_call_output", "call_id": "1", "output": "sunny"}


def thinking_after(messages: list[Json], account: str = anthropic_api.AnthropicApi.key) -> Json:
    return Prefix(account, {"messages": messages}, is_bound=True).block("Hm.")


THINKING = thinking_after([ASKING])
USE: Json = {"type": "tool_use", "id": "1", "name": "f", "input": PARIS}
RESULT: Json = {"type": "tool_result", "tool_use_id": "1", "content": "sunny"}
TEXT: Json = {"type": "text", "text": "Here."}

UNSIGNED: Json = {"functionCall": {"name": "f", "args": PARIS}}
SIGNED: Json = UNSIGNED | {"thoughtSignature": sign(gemini_api.GeminiApi.key, gemini_rules.SIGNED_CALL)}
RESPONSE: Json = {"functionResponse": {"name": "f", "response": {"output": "sunny"}}}


def blocks(assistant: list[Json], user: list[Json]) -> Json:
    return {
        "messages": [ASKING, {"role": "assistant", "content": assistant}, {"role": "user", "content": user}]
    }


def parts(model: list[Json], user: list[Json]) -> Json:
    turns = [("user", [{"text": "Hello?"}]), ("model", model), ("user", user)]
    return {"contents": [{"role": role, "parts": parts} for role, parts in turns]}


def parameters(schema: Json) -> Json:
    return {"tools": [{"functionDeclarations": [{"name": "f", "parameters": schema}]}]}


def items(*items: Json) -> Json:
    return {"input": [ASKING, *items]}


def function(schema: Json, **rest: object) -> Json:
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema, **rest}}]}


def third_turn(second: list[Json], third: list[Json]) -> Json:
    """Returns a conversation with thinking in its first turn, and these blocks at the start of the next two."""
    messages = blocks([THINKING, USE], [RESULT])["messages"]
    for thinking in (second, third):
        messages += [{"role": "assistant", "content": [*thinking, TEXT]}, ASKING]
    return {"messages": messages}


SECOND_THINKING = thinking_after(third_turn([], [])["messages"][:3])
THIRD_THINKING = thinking_after(third_turn([SECOND_THINKING], [])["messages"][:5])
BUDGET: Json = {"model": anthropic_api.CHAT, "thinking": {"type": "enabled", "budget_tokens": 1024}}
SYSTEM: Json = {"role": "system", "content": "Be brief."}

SOUND: dict[str, Json] = {
    "openai": {"model": openai_api.CHAT, "messages": [ASKING, CALLING, TOOL]},
    "responses": {"model": openai_api.CHAT, "input": [ASKING, REASONING, FUNCTION, OUTPUT], "store": False},
    "anthropic": blocks([THINKING, USE], [RESULT, TEXT])
    | {"model": anthropic_api.NEWEST, "max_tokens": 2048},
    "gemini": parts([SIGNED], [RESPONSE]),
}

# Members that replace those of the sound request, where None removes one, and the complaint.
MISTAKES: list[tuple[str, Json, str]] = [
    ("openai", {"thinking": True}, "thinking: Extra inputs"),
    ("openai", {"model": f"openai/{openai_api.CHAT}"}, "does not exist"),
    ("openai", {"stream_options": {"include_usage": True}}, "needs 'stream'"),
    ("openai", {"messages": [ASKING, CALLING, ASKING, TOOL]}, "must be followed"),
    ("openai", {"messages": [ASKING, TOOL, CALLING]}, "must answer"),
    ("openai", {"messages": [ASKING, CALLING | {"tool_calls": [CALL | {"id": "x" * 41}]}]}, "too long"),
    ("openai", {"messages": [ASKING | {"content": "\ud83d"}]}, "surrogate"),
    ("openai", {"max_tokens": 64}, "Use 'max_completion_tokens'"),
    ("openai", {"top_p": 0.95}, "'top_p' is not supported"),
    ("openai", {"parallel_tool_calls": False}, "only allowed when 'tools'"),
    ("openai", function({"anyOf": [NO_PARAMETERS]}), "at the top level"),
    ("openai", function({"type": "OBJECT"}), "not valid"),
    ("openai", function(NO_PARAMETERS, strict=True), "'additionalProperties' is required"),
    ("responses", {"max_tokens": 64}, "max_tokens: Extra inputs"),
    ("responses", {"reasoning": {"effort": "xhigh"}}, "Unsupported value"),
    ("responses", items(FUNCTION), "No tool output found"),
    ("responses", items(OUTPUT), "No tool call found"),
    ("responses", items(FUNCTION, OUTPUT | {"type": "custom_tool_call_output"}), "No tool call found"),
    ("responses", items(FUNCTION | {"id": "toolu_1"}, OUTPUT), "begins with 'fc'"),
    ("responses", items(FUNCTION | {"call_id": "x" * 65}), "too long"),
    ("responses", items(REASONING, ASKING), "required following item"),
    ("responses", items(REASONING | {"id": "rs_2"}, FUNCTION, OUTPUT), "could not be verified"),
    ("responses", items(REASONING | {"encrypted_content": sign("other", "rs_1")}), "could not be verified"),
    ("responses", items(REASONING | {"encrypted_content": None}, FUNCTION, OUTPUT), "not persisted"),
    ("responses", items({"role": "assistant", "content": [{"type": "input_text", "text": "Hi"}]}), "input.1"),
    ("anthropic", {"system": "Be brief."}, "bound to a different conversation"),
    ("anthropic", {"tools": [{"name": "f", "input_schema": NO_PARAMETERS}]}, "bound to a different"),
    ("anthropic", blocks([TEXT, THINKING, USE], [RESULT]), "bound to a different conversation"),
    ("anthropic", third_turn([], [THIRD_THINKING]), "messages.5.content.0: Invalid `signature`"),
    ("anthropic", blocks([thinking_after([ASKING], "other"), USE], [RESULT]), "Invalid `signature`"),
    ("anthropic", {"thinking": {"type": "disabled"}}, "not supported for this model"),
    ("anthropic", {"messages": [ASKING, SYSTEM, ASKING]}, "must precede"),
    ("anthropic", {"messages": [ASKING, SYSTEM], "model": anthropic_api.CHAT}, "not supported on this model"),
    ("anthropic", {"context_management": {"edits": []}}, "context_management: Extra inputs"),
    ("anthropic", {"max_tokens": None}, "max_tokens: Field required"),
    ("anthropic", {"max_tokens": "64"}, "max_tokens: Input should be a valid int"),
    ("anthropic", {"stream_options": {}}, "stream_options: Extra inputs"),
    ("anthropic", BUDGET | {"max_tokens": 1024}, "must exceed"),
    ("anthropic", {"tools": [{"name": "f", "input_schema": {}}]}, "should be 'object'"),
    ("anthropic", blocks([THINKING, USE | {"index": 0}], [RESULT]), "content.1.index: Extra inputs"),
    ("anthropic", blocks([THINKING, USE | {"id": "a+b="}], [RESULT]), "should match pattern"),
    ("anthropic", blocks([THINKING, USE], [TEXT]), "without `tool_result`"),
    ("anthropic", blocks([THINKING, USE], [TEXT, RESULT]), "without `tool_result`"),
    ("anthropic", blocks([TEXT], [RESULT]), "unexpected `tool_use_id`"),
    ("anthropic", BUDGET | blocks([USE], [RESULT]), "must start with a thinking block"),
    ("anthropic", blocks([THINKING | {"thinking": "Hm!"}, USE], [RESULT]), "Invalid `signature`"),
    ("anthropic", blocks([THINKING, TEXT | {"text": ""}, USE], [RESULT]), "non-whitespace"),
    ("gemini", {"stream": True}, "stream\\n  Extra inputs"),
    ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "REQUIRED"}}}, "Invalid value REQUIRED"),
    ("gemini", {"contents": [{"role": "assistant", "parts": [{"text": "Hi"}]}]}, "valid role"),
    ("gemini", parameters({"type": "string", "$schema": "draft-07"}), "$schema"),
    ("gemini", parameters({"type": ["string", "null"]}), "Invalid JSON payload"),
    ("gemini", parameters({"type": "string", "additionalProperties": False}), "additionalProperties"),
    ("gemini", parameters(NO_PARAMETERS), "should be non-empty"),
    ("gemini", parts([SIGNED, UNSIGNED], [RESPONSE]), "number of function response parts"),
    ("gemini", parts([UNSIGNED], [RESPONSE]), "missing a thought_signature"),
    ("gemini", parts([SIGNED | {"thoughtSignature": "AAAA"}], [RESPONSE]), "Corrupted"),
    ("gemini", parts([SIGNED | {"thoughtSignature": sign("other", "call")}], [RESPONSE]), "Corrupted"),
    ("gemini", parts([{"text": ""}, SIGNED], [RESPONSE]), "empty text"),
]


def post(mocks: dict[str, Api], provider: str, body: Json, key_header: str) -> httpx2.Response:
    api = mocks["openai" if provider == "responses" else provider]
    key = f"Bearer {api.key}" if key_header == "authorization" else api.key
    headers = {
        key_header: key,
        "anthropic-version": anthropic_api.VERSION,
        "content-type": "application/json",
    }
    return httpx2.post(api.url + PATHS[provider], content=json.dumps(body), headers=headers, timeout=60)


@pytest.mark.parametrize("provider", PATHS)
def test_a_sound_request_passes_only_with_its_own_key_header(mocks: dict[str, Api], provider: str) -> None:
    for header in KEY_HEADERS:
        reply = post(mocks, provider, SOUND[provider], header)
        assert ("Paris: sunny" if header in OWN_HEADERS[provider] else "key") in reply.text
        assert reply.is_success == (header in OWN_HEADERS[provider])


@pytest.mark.filterwarnings("ignore:REQUIRED is not a valid")
@pytest.mark.parametrize(("provider", "change", "complaint"), MISTAKES)
def test_a_mistake_is_refused(mocks: dict[str, Api], provider: str, change: Json, complaint: str) -> None:
    body = {key: value for key, value in (SOUND[provider] | change).items() if value is not None}
    reply = post(mocks, provider, body, OWN_HEADERS[provider][0])
    assert reply.is_client_error and complaint in reply.text, reply.text


def test_thinking_may_be_left_out_from_the_start(mocks: dict[str, Api]) -> None:
    messages = third_turn([SECOND_THINKING], [THIRD_THINKING])["messages"]
    for expected in (3, 2):
        post(mocks, "anthropic", SOUND["anthropic"] | {"messages": messages}, "x-api-key").raise_for_status()
        assert mocks["anthropic"].questions[-1].signatures == expected
        messages[1] = {"role": "assistant", "content": [USE]}
