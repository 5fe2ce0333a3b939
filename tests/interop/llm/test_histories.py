"""Tests that a history which the target would refuse is repaired, where it has one sensible meaning."""

import json
from pathlib import Path

import httpx2
import pytest

from entrances import ENTRANCES, Settings
from gateway import running
from mocks import anthropic_api, anthropic_rules, openai_rules, script
from mocks.api import Json
from mocks.model import Call, Result, Tool
from sdks import Endpoint
from targets import FOUR_APIS, Target
from team import NO_PARAMETERS, WEATHER

TOOLS = [Tool("weather", WEATHER)]
PARIS = {"city": "Paris"}

every_target = pytest.mark.parametrize("name", FOUR_APIS)
translated_pairs = pytest.mark.parametrize(
    ("entrance", "name"),
    [(entrance, name) for entrance in ENTRANCES for name in FOUR_APIS if entrance != name],
)


@every_target
@pytest.mark.parametrize("entrance", ["chat", "responses"])
def test_arguments_that_were_cut_off(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str
) -> None:
    conversation = ENTRANCES[entrance](translator, targets[name].model, False, Settings(tools=TOOLS))
    call = Call("weather", '{"city": "Par', id="call_1")
    conversation.say("How is the weather?")
    conversation.recall("One moment.", [call])
    conversation.give([Result(call, "The arguments are not JSON.")])
    assert "The arguments are not JSON." in conversation.ask().text
    if entrance == name:
        # Bytes pass through to their own API, until it has refused them.
        targets[name].mock.refusals.clear()


@every_target
def test_half_of_a_surrogate_pair(translator: Endpoint, targets: dict[str, Target], name: str) -> None:
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": PARIS}
    messages = [
        {"role": "user", "content": "How is the weather?"},
        {"role": "assistant", "content": [use]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "sunny \ud83d"}],
        },
    ]
    # Python's SDKs cannot send this. JavaScript's do, when an agent cuts a result inside an emoji.
    body = json.dumps({"model": targets[name].model, "max_tokens": 2000, "messages": messages})
    headers = {"x-api-key": translator.key, "content-type": "application/json"}
    httpx2.post(f"{translator.url}/v1/messages", content=body, headers=headers, timeout=60).raise_for_status()
    assert targets[name].asked.results[0].text == "sunny \ufffd"


@translated_pairs
def test_alternatives_at_the_top_of_a_schema(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str
) -> None:
    ways = [
        {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
        for key in ("city", "zip")
    ]
    settings = Settings(tools=[Tool("weather", {"anyOf": ways})])
    assert ENTRANCES[entrance](translator, targets[name].model, False, settings).answer_to("Weather?").calls
    offered = json.dumps(targets[name].asked.tools[0].schema)
    assert '"city"' in offered and '"zip"' in offered


@translated_pairs
def test_ids_and_names_that_only_another_server_takes(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str
) -> None:
    tool = Tool("files.read:" + "long_" * 15, NO_PARAMETERS)
    calls = [
        Call(tool.name, {"city": "Paris"}, id="functions.read:0"),
        Call(tool.name, {"city": "Rome"}, id="x" * 90),
    ]
    conversation = ENTRANCES[entrance](translator, targets[name].model, False, Settings(tools=[tool]))
    assert [call.name for call in conversation.answer_to("Read it.").calls] == [tool.name] * 2
    conversation.history[1:] = []
    conversation.recall("One moment.", calls)
    conversation.give([Result(calls[0], "sunny"), Result(calls[1], "rain")])
    assert conversation.ask().text == "Paris: sunny; Rome: rain"


@translated_pairs
def test_a_call_that_was_never_answered(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str
) -> None:
    conversation = ENTRANCES[entrance](translator, targets[name].model, False, Settings(tools=TOOLS))
    conversation.answer_to("How is the weather?")
    conversation.answer_to("Never mind.")
    assert "Never mind." in targets[name].asked.texts


def test_geminis_own_dialect_of_schemas(translator: Endpoint, targets: dict[str, Target]) -> None:
    cities = {"type": "ARRAY", "items": {"type": "STRING"}, "minItems": "1", "nullable": True}
    declared = {"name": "weather", "parameters": {"type": "OBJECT", "properties": {"cities": cities}}}
    settings = Settings(extra={"tools": [{"functionDeclarations": [declared]}]})
    for name in ("chat", "responses", "messages"):
        ENTRANCES["gemini"](translator, targets[name].model, False, settings).answer_to("Weather?")
        schema: Json = targets[name].asked.tools[0].schema or {}
        assert schema["properties"]["cities"]["items"] == {"type": "string"}


@pytest.mark.parametrize("entrance", ["chat", "responses", "gemini"])
@pytest.mark.parametrize("model", [anthropic_rules.HAIKU, anthropic_api.CHAT])
def test_older_claude_models_think_in_their_own_way(
    translator: Endpoint, targets: dict[str, Target], entrance: str, model: str
) -> None:
    conversation = ENTRANCES[entrance](
        translator, f"messages/{model}", True, Settings(tools=TOOLS, effort="high")
    )
    first = conversation.answer_to("How is the weather?")
    conversation.give([Result(call, "sunny") for call in first.calls])
    conversation.instruct("Answer in French.")
    assert conversation.ask().thought == first.thought == script.THOUGHT
    assert targets["messages"].asked.signatures == 1


@pytest.mark.parametrize("entrance", ["messages", "gemini"])
@pytest.mark.parametrize("name", ["chat", "responses"])
def test_an_agents_effort_reaches_a_model_that_does_not_reason(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str
) -> None:
    model = f"{name}/{openai_rules.NO_REASONING}"
    reply = ENTRANCES[entrance](translator, model, True, Settings(effort="high")).answer_to("Hello?")
    assert reply.text == script.GREETING and reply.dropped
    # Only the provider can say what an unfamiliar model lacks.
    targets[name].mock.refusals.clear()


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_thinking_that_no_longer_fits_does_not_end_the_conversation(
    translator: Endpoint, targets: dict[str, Target], entrance: str
) -> None:
    target = targets["messages"]
    conversation = ENTRANCES[entrance](translator, target.model, True, Settings(tools=TOOLS, effort="low"))
    conversation.give([Result(call, "sunny") for call in conversation.answer_to("How is the weather?").calls])
    conversation.settings.tools = [*TOOLS, Tool("clock", NO_PARAMETERS)]
    assert "sunny" in conversation.ask().text
    assert "sunny" in conversation.answer_to("And now?").text
    assert all("bound to a different conversation" in refusal for refusal in target.mock.refusals)
    target.mock.refusals.clear()


@pytest.mark.parametrize("entrance", ["messages", "gemini"])
def test_openais_newer_models_reason_with_tools_by_default(
    targets: dict[str, Target], tmp_path: Path, entrance: str
) -> None:
    """They refuse to on chat completions, and the config does not say which API to use."""
    target = targets["responses"]
    provider = {name: value for name, value in target.provider.items() if name != "api"}
    with running({"providers": {"openai": provider}}, tmp_path) as gateway:
        endpoint, model = Endpoint(gateway.url, gateway.admin_key), f"openai/{openai_rules.TOOL_SEARCH}"
        conversation = ENTRANCES[entrance](endpoint, model, True, Settings(tools=TOOLS, effort="high"))
        conversation.give([Result(call, "sunny") for call in conversation.answer_to("Weather?").calls])
        conversation.ask()
    assert (target.asked.effort, target.asked.signatures) == ("high", 1)
    assert len(target.mock.refusals) <= 1
    target.mock.refusals.clear()
