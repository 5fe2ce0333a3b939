"""Tests that the mocks refuse each mistake that a translation could make, for the right reason."""

import httpx2
import pytest

from mocks import anthropic_api, gemini_api, openai_api, script
from mocks.api import KEY_HEADERS, Api, Json
from team import NO_PARAMETERS

PATHS = {
    "openai": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "gemini": f"/v1beta/models/{gemini_api.CHAT}:generateContent",
}
OWN_HEADERS = {
    "openai": ["authorization"],
    "anthropic": ["x-api-key", "authorization"],
    "gemini": ["x-goog-api-key"],
}

ASKING: Json = {"role": "user", "content": "Hello?"}
PARIS = {"city": "Paris"}

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"city": "Paris"}'}}
CALLING: Json = {"role": "assistant", "tool_calls": [CALL]}
TOOL: Json = {"role": "tool", "tool_call_id": "1", "content": "sunny"}

THINKING: Json = {"type": "thinking", "thinking": "Hm.", "signature": script.base64(script.signature("Hm."))}
USE: Json = {"type": "tool_use", "id": "1", "name": "f", "input": PARIS}
RESULT: Json = {"type": "tool_result", "tool_use_id": "1", "content": "sunny"}
TEXT: Json = {"type": "text", "text": "Here."}

UNSIGNED: Json = {"functionCall": {"name": "f", "args": PARIS}}
SIGNED: Json = UNSIGNED | {"thoughtSignature": script.base64(script.signature("f"))}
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


SOUND: dict[str, Json] = {
    "openai": {"model": openai_api.CHAT, "messages": [ASKING, CALLING, TOOL]},
    "anthropic": blocks([THINKING, USE], [RESULT, TEXT])
    | {"model": anthropic_api.CHAT, "max_tokens": 2048, "thinking": {"type": "adaptive"}},
    "gemini": parts([SIGNED], [RESPONSE]),
}

# Members that replace those of the sound request, where None removes one, and the complaint.
MISTAKES: list[tuple[str, Json, str]] = [
    ("openai", {"thinking": True}, "thinking: Extra inputs"),
    ("openai", {"model": f"openai/{openai_api.CHAT}"}, "does not exist"),
    ("openai", {"stream_options": {"include_usage": True}}, "needs 'stream'"),
    ("openai", {"messages": [ASKING, CALLING, ASKING, TOOL]}, "must be followed"),
    ("openai", {"messages": [ASKING, TOOL, CALLING]}, "must answer"),
    ("anthropic", {"max_tokens": None}, "max_tokens: Field required"),
    ("anthropic", {"max_tokens": "64"}, "max_tokens: Input should be a valid int"),
    ("anthropic", {"stream_options": {}}, "stream_options: Extra inputs"),
    ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 2048}}, "must exceed"),
    ("anthropic", {"tools": [{"name": "f", "input_schema": {}}]}, "should be 'object'"),
    ("anthropic", blocks([THINKING, USE | {"index": 0}], [RESULT]), "content.1.index: Extra inputs"),
    ("anthropic", blocks([THINKING, USE | {"id": "a+b="}], [RESULT]), "should match pattern"),
    ("anthropic", blocks([THINKING, USE], [TEXT]), "without `tool_result`"),
    ("anthropic", blocks([THINKING, USE], [TEXT, RESULT]), "without `tool_result`"),
    ("anthropic", blocks([TEXT], [RESULT]), "unexpected `tool_use_id`"),
    ("anthropic", blocks([USE], [RESULT]), "must start with a thinking block"),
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
    ("gemini", parts([{"text": ""}, SIGNED], [RESPONSE]), "empty text"),
]


def post(api: Api, provider: str, body: Json, key_header: str) -> httpx2.Response:
    key = f"Bearer {api.key}" if key_header == "authorization" else api.key
    headers = {key_header: key, "anthropic-version": anthropic_api.VERSION}
    return httpx2.post(api.url + PATHS[provider], json=body, headers=headers, timeout=60)


@pytest.mark.parametrize("provider", PATHS)
def test_a_sound_request_passes_only_with_its_own_key_header(mocks: dict[str, Api], provider: str) -> None:
    for header in KEY_HEADERS:
        reply = post(mocks[provider], provider, SOUND[provider], header)
        assert ("Paris: sunny" if header in OWN_HEADERS[provider] else "key") in reply.text
        assert reply.is_success == (header in OWN_HEADERS[provider])


@pytest.mark.filterwarnings("ignore:REQUIRED is not a valid")
@pytest.mark.parametrize(("provider", "change", "complaint"), MISTAKES)
def test_a_mistake_is_refused(mocks: dict[str, Api], provider: str, change: Json, complaint: str) -> None:
    body = {key: value for key, value in (SOUND[provider] | change).items() if value is not None}
    reply = post(mocks[provider], provider, body, OWN_HEADERS[provider][0])
    assert reply.is_client_error and complaint in reply.text, reply.text
