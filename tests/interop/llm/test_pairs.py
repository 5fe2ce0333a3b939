"""Tests what survives from each API to each other, streamed and not, through the official SDKs.

Each test also runs with the SDK straight at its own API's mock, which shows that mock and test agree with it.
"""

import json
from dataclasses import dataclass

import anthropic
import openai
import pytest
from google.genai import errors as gemini

from entrances import ENTRANCES, Conversation, Settings, StreamFailed, Usage
from mocks import anthropic_api, script
from mocks.api import Json
from mocks.model import Answer, Call, Result, Stop, Tool
from mocks.refusal import Failure
from sdks import Endpoint
from targets import CHAT_ONLY, FOUR_APIS, Target
from team import FORECASTS, IMAGE, NO_PARAMETERS, PDF, REPORT, WEATHER

DIRECT = "direct"
TOOLS = [Tool("weather_forecast", WEATHER), Tool("clock_now", NO_PARAMETERS)]
PLACE: Json = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
SDK_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, gemini.APIError)


@dataclass
class Pair:
    """An API that a client speaks, and a provider that answers it."""

    entrance: str
    target: Target
    endpoint: Endpoint
    prefix: str
    stream: bool

    @property
    def is_translated(self) -> bool:
        return self.entrance != self.target.api

    def start(self, settings: Settings | None = None, model: str | None = None) -> Conversation:
        model = self.prefix + (model or self.target.model_id)
        return ENTRANCES[self.entrance](self.endpoint, model, self.stream, settings)


def pairs(*entrances: str, streams: tuple[bool, ...] = (False, True)) -> pytest.MarkDecorator:
    """Runs a test from these APIs, or from all, to every provider."""
    cases = [
        pytest.param(
            (entrance, target, stream), id=f"{entrance}>{target}-{'streamed' if stream else 'whole'}"
        )
        for entrance in entrances or ENTRANCES
        for target in [*FOUR_APIS, CHAT_ONLY, DIRECT]
        for stream in streams
    ]
    return pytest.mark.parametrize("pair", cases, indirect=True)


@pytest.fixture
def pair(request: pytest.FixtureRequest, targets: dict[str, Target]) -> Pair:
    entrance, name, stream = request.param
    if name == DIRECT:
        target = targets[entrance]
        return Pair(entrance, target, Endpoint(target.mock.url, target.mock.key), "", stream)
    return Pair(entrance, targets[name], request.getfixturevalue("translator"), f"{name}/", stream)


def forecasts(calls: list[Call]) -> list[Result]:
    """Returns the results in the order in which parallel tools might finish."""
    return [Result(call, FORECASTS[str(script.city_of(call))]) for call in reversed(calls)]


def status_of(error: BaseException) -> int | None:
    return error.code if isinstance(error, gemini.APIError) else getattr(error, "status_code", None)


@pairs()
def test_system_text_and_usage(pair: Pair) -> None:
    reply = pair.start(Settings(system="Be brief.", max_tokens=2000)).answer_to("Grüße 🌍?")
    asked = pair.target.asked
    assert (asked.instructions, asked.texts, asked.max_tokens) == (["Be brief."], ["Grüße 🌍?"], 2000)
    assert (reply.text, reply.stop, reply.dropped) == (script.GREETING, "end", [])
    prompt = script.PROMPT + (script.CACHE_WRITE if pair.target.api == "messages" else 0)
    assert reply.usage == Usage(prompt, script.CACHE_READ, script.OUTPUT)


@pairs()
def test_images_and_pdfs(pair: Pair) -> None:
    conversation = pair.start()
    conversation.say("What are these?", [IMAGE, PDF])
    conversation.ask()
    assert pair.target.asked.media == [IMAGE, PDF]


@pairs()
def test_images_and_pdfs_in_tool_results(pair: Pair) -> None:
    conversation = pair.start(Settings(tools=TOOLS))
    first, second = conversation.answer_to("Show me the weather.").calls
    conversation.give([Result(first, "A map.", [IMAGE]), Result(second, "A report.", [PDF])])
    conversation.ask()
    asked = pair.target.asked
    assert asked.all_media() == [IMAGE, PDF]
    assert "A map." in asked.results[0].text and "A report." in asked.results[1].text
    if "chat" not in (pair.entrance, pair.target.api):
        assert [result.media for result in asked.results] == [[IMAGE], [PDF]]


@pairs()
def test_parallel_calls_keep_their_results_and_signatures(pair: Pair) -> None:
    conversation = pair.start(Settings(system="Be brief.", tools=TOOLS, effort="low"))
    first = conversation.answer_to("How is the weather in Paris and Tokyo?")
    offered = pair.target.asked.tools
    assert [tool.name for tool in offered] == [tool.name for tool in TOOLS]
    assert offered[0].schema in (WEATHER, {key: it for key, it in WEATHER.items() if key != "$schema"})
    assert first.stop == "calls"
    assert first.calls == [Call("weather_forecast", {"city": city}) for city in script.CITIES]
    if pair.is_translated:
        assert len({call.id for call in first.calls} - {None}) == 2

    conversation.give(forecasts(first.calls))
    second = conversation.ask()
    assert (sorted(second.text.split("; ")), second.stop) == (REPORT.split("; "), "end")
    assert pair.target.asked.signatures == pair.target.signs
    if pair.target.api != "gemini":
        prefix = "toolu" if pair.target.api == "messages" else "call"
        made = {pair.target.mock.questions[0].new_id(prefix, n) for n in range(2)}
        assert {result.call.id for result in pair.target.asked.results} == made


@pairs("messages", "gemini")
def test_a_tools_failure_is_told_as_one(pair: Pair) -> None:
    conversation = pair.start(Settings(tools=TOOLS))
    first, second = conversation.answer_to("How is the weather?").calls
    conversation.give([Result(first, "No such city.", is_error=True), Result(second, "rain")])
    conversation.ask()
    failed, worked = pair.target.asked.results
    assert "No such city." in failed.text and worked.text == "rain"
    assert (failed.is_error, worked.is_error) == (pair.target.api in ("messages", "gemini"), False)


@pairs()
def test_a_call_with_no_arguments(pair: Pair) -> None:
    pair.target.mock.model = lambda _: Answer(text="One moment.", calls=[Call("clock_now", {})])
    reply = pair.start(Settings(tools=TOOLS)).answer_to("What time is it?")
    assert (reply.text, reply.calls) == ("One moment.", [Call("clock_now", {})])


@pairs("responses")
def test_free_form_tools_and_namespaces(pair: Pair) -> None:
    patch = '*** Begin Patch\n+print("é\\n🌍")\n*** End Patch'
    tools = [Tool("apply_patch", None), Tool("forecast", WEATHER, namespace="mcp__weather")]
    conversation = pair.start(Settings(tools=tools))
    pair.target.mock.model = lambda asked: Answer(
        calls=[asked.call("apply_patch", patch), asked.call("forecast", {"city": "Paris"})]
    )
    calls = conversation.answer_to("Fix it.").calls
    assert calls == [Call("apply_patch", patch), Call("forecast", {"city": "Paris"}, "mcp__weather")]

    made = pair.target.mock.model(pair.target.asked).calls
    conversation.give([Result(calls[0], "Applied."), Result(calls[1], "sunny")])
    conversation.ask()
    assert pair.target.asked.results == [Result(made[0], "Applied."), Result(made[1], "sunny")]


@pairs()
@pytest.mark.parametrize("choice", ["auto", "none", "required", "clock_now"])
def test_tool_choice(pair: Pair, choice: str) -> None:
    # The newest Claude cannot be forced to call a tool.
    model = anthropic_api.CHAT if pair.target.api == "messages" else None
    pair.start(Settings(tools=TOOLS, choice=choice), model).answer_to("What time is it?")
    assert (pair.target.asked.choice, len(pair.target.asked.tools)) == (choice, 2)


@pairs("chat", "responses", "messages")
def test_one_call_at_a_time(pair: Pair) -> None:
    conversation = pair.start(Settings(tools=TOOLS, parallel=False))
    reply = conversation.answer_to("How is the weather?")
    if pair.target.api == "gemini":
        # It has no such setting, so the client must be told or be given only one call.
        assert len(reply.calls) == 1 or "parallel" in " ".join(reply.dropped)
    else:
        assert not pair.target.asked.parallel


@pairs()
def test_structured_output(pair: Pair) -> None:
    reply = pair.start(Settings(schema=PLACE)).answer_to("Name a city.")
    assert pair.target.asked.schema == PLACE
    assert json.loads(reply.text) == script.STRUCTURED


@pairs()
@pytest.mark.parametrize("effort", ["low", "high"])
def test_reasoning_effort_and_text(pair: Pair, effort: str) -> None:
    reply = pair.start(Settings(effort=effort)).answer_to("Hello?")
    assert pair.target.asked.effort == effort
    # OpenAI's chat completions show no reasoning.
    assert (reply.thought, reply.text) == (
        "" if pair.target.name == "chat" else script.THOUGHT,
        script.GREETING,
    )


@pairs("chat", "responses", "messages")
def test_cache_markers(pair: Pair) -> None:
    conversation = pair.start()
    conversation.say("A long document.", cache=True)
    reply = conversation.answer_to("Summarise it.")
    if pair.target.api == "messages" or not pair.is_translated:
        assert pair.target.asked.cache_markers >= 1
    else:
        assert pair.target.asked.cache_markers == 1 or "cache" in " ".join(reply.dropped)


@pairs()
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_stop_reasons(pair: Pair, stop: Stop) -> None:
    pair.target.mock.model = lambda _: Answer(text="It begins", stop=stop)
    reply = pair.start().answer_to("Hello?")
    assert (reply.text, reply.stop) == ("It begins", stop)


@pairs("chat", "responses", "messages")
def test_later_system_text_leaves_earlier_signatures_whole(pair: Pair) -> None:
    conversation = pair.start(Settings(system="Be brief.", tools=TOOLS, effort="low"))
    conversation.give(forecasts(conversation.answer_to("How is the weather?").calls))
    conversation.instruct("Answer in French.")
    conversation.ask()
    asked = pair.target.asked
    assert "Answer in French." in " ".join(asked.instructions + asked.texts)
    assert asked.signatures == pair.target.signs


@pairs("chat", "responses")
def test_allowed_tools_leave_earlier_signatures_whole(pair: Pair) -> None:
    conversation = pair.start(Settings(tools=TOOLS, effort="low"))
    conversation.give(forecasts(conversation.answer_to("How is the weather?").calls))
    named = {"name": "clock_now"}
    if pair.entrance == "chat":
        choice: Json = {"allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": named}]}}
    else:
        choice = {"mode": "auto", "tools": [{"type": "function"} | named]}
    conversation.settings.extra = {"tool_choice": {"type": "allowed_tools"} | choice}
    conversation.ask()
    assert pair.target.asked.signatures == pair.target.signs


@pairs()
@pytest.mark.parametrize("status", [400, 429])
def test_an_error_has_the_entrances_shape(pair: Pair, status: int) -> None:
    def fail(_: object) -> Answer:
        raise Failure(status, "Failed as asked.")

    pair.target.mock.model = fail
    with pytest.raises(SDK_ERRORS) as raised:
        pair.start().answer_to("Hello?")
    assert status_of(raised.value) == status
    match raised.value:
        case openai.APIStatusError(body={"message": str(message), "type": str()}):
            pass
        case anthropic.APIStatusError(
            body={"type": "error", "error": {"message": str(message), "type": kind}}
        ):
            assert kind == anthropic_api.ERROR_TYPES[status]
        case gemini.APIError(message=str(message), status=name):
            assert name == {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}[status]
        case error:
            pytest.fail(f"not in the API's own shape: {error!r}")
    assert "Failed as asked." in message


@pairs()
def test_a_context_overflow_looks_like_the_entrances_own(pair: Pair) -> None:
    with pytest.raises((*SDK_ERRORS, StreamFailed)) as raised:
        pair.start().answer_to(script.TOO_LONG)
    error = raised.value
    if pair.entrance == "responses" and pair.stream:
        # Codex looks for it nowhere else.
        assert isinstance(error, StreamFailed)
    else:
        assert status_of(error) == 400
    match error:
        case anthropic.APIStatusError():
            assert "prompt is too long" in error.message
        case gemini.APIError():
            assert "exceeds the maximum number of tokens allowed" in str(error.message)
        case _:
            assert getattr(error, "code", None) == "context_length_exceeded"


@pairs("responses", "messages", "gemini", streams=(False,))
def test_token_counts(pair: Pair) -> None:
    conversation = pair.start()
    conversation.say("The quick brown fox jumps over the lazy dog. " * 100)
    if pair.target.api == "chat":
        # Common tokenizers make 1,000 tokens of it.
        assert 800 < conversation.count() < 1600
        assert pair.target.mock.questions == []
    else:
        assert conversation.count() == script.PROMPT
        assert "quick brown fox" in pair.target.asked.prompt


HINTS: dict[str, Json] = {
    "chat": {"prediction": {"type": "content", "content": "Hello"}},
    "responses": {"client_metadata": {"thread_id": "1"}},
    "messages": {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}},
    "gemini": {"safetySettings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]},
}
ESSENTIALS: dict[str, Json] = {
    "chat": {"logit_bias": {"1734": -100}},
    "responses": {"top_logprobs": 3},
    "messages": {"mcp_servers": [{"type": "url", "name": "docs", "url": "https://mcp.example.com"}]},
    "gemini": {"generationConfig": {"responseModalities": ["AUDIO"]}},
}


@pairs()
def test_a_hint_that_the_target_lacks_is_dropped_and_named(pair: Pair) -> None:
    hint = HINTS[pair.entrance]
    beta = {"anthropic-beta": "context-management-2025-06-27"} if pair.entrance == "messages" else {}
    reply = pair.start(Settings(extra=hint, headers=beta)).answer_to("Hello?")
    assert reply.text == script.GREETING
    assert sorted(reply.dropped) == (sorted([*hint, *beta]) if pair.is_translated else [])
    assert (hint.keys() <= json.loads(pair.target.mock.last_body).keys()) != pair.is_translated


@pytest.mark.parametrize(
    ("pair", "name"),
    [
        (("chat", "messages", False), "logit_bias"),
        (("responses", "messages", True), "top_logprobs"),
        (("messages", "responses", True), "mcp_servers"),
        (("gemini", "chat", False), "responseModalities"),
    ],
    indirect=["pair"],
)
def test_a_parameter_that_changes_the_answer_is_refused_by_name(pair: Pair, name: str) -> None:
    with pytest.raises(SDK_ERRORS, match=name) as raised:
        pair.start(Settings(extra=ESSENTIALS[pair.entrance])).answer_to("Hello?")
    assert (status_of(raised.value), pair.target.mock.questions) == (400, [])
