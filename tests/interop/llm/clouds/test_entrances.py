"""Tests each cloud's models from each of the four APIs, through their official SDKs."""

import json
from dataclasses import replace

import anthropic
import openai
import pytest
from google.genai import errors as gemini

from entrances import ENTRANCES, Settings, StreamFailed, Usage
from gateway import key_of
from mocks import script
from mocks.api import HANG_UP, OVERLOADED, REPORT_AN_ERROR, Json
from mocks.model import Answer, Call, Result, Stop, Tool
from sdks import Endpoint
from team import FORECASTS, IMAGE, NO_PARAMETERS, PDF, REPORT, WEATHER

from . import azure, bedrock, claude, converse, vertex
from .account import Accounts, Clouds, Start

NOVA, LLAMA, PROFILE = (f"bedrock/{it}" for it in (converse.NOVA, converse.LLAMA, converse.PROFILE))
BEDROCK_CLAUDE, VERTEX_CLAUDE = f"bedrock/{bedrock.CLAUDE}", f"vertex/{vertex.CLAUDE}"
CLAUDE_PROFILE = f"bedrock/{bedrock.CLAUDE_PROFILE}"
GPT, GEMINI = f"azure/{azure.CHAT}", f"vertex/{vertex.GEMINI}"
MODELS = [
    GPT,
    f"azure-old/{azure.CHAT}",
    BEDROCK_CLAUDE,
    CLAUDE_PROFILE,
    NOVA,
    LLAMA,
    PROFILE,
    GEMINI,
    VERTEX_CLAUDE,
]
TOOLS = [Tool("weather_forecast", WEATHER), Tool("clock_now", NO_PARAMETERS)]
SDK_ERRORS = (openai.APIError, anthropic.APIError, gemini.APIError, StreamFailed)

apis = pytest.mark.parametrize("api", ENTRANCES)
streams = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@apis
@streams
@pytest.mark.parametrize("model", MODELS)
def test_a_conversation_with_tools(
    strict_clouds: Clouds, entrance: Endpoint, model: str, stream: bool, api: str
) -> None:
    conversation = ENTRANCES[api](entrance, model, stream, Settings(system="Be brief.", tools=TOOLS))
    conversation.say("How is the weather here?", [IMAGE, PDF])
    first = conversation.ask()
    assert (first.stop, first.calls) == ("calls", [Call(TOOLS[0].name, {"city": it}) for it in script.CITIES])

    forecasts = [FORECASTS[city] for city in script.CITIES]
    conversation.give([Result(call, text) for call, text in zip(first.calls, forecasts, strict=True)])
    conversation.say("And tomorrow?")
    second = conversation.ask()
    assert (second.text, second.stop) == (REPORT, "end")
    asked = strict_clouds.of(model).questions[-1]
    assert (asked.instructions, asked.media, asked.prompt) == (["Be brief."], [IMAGE, PDF], "And tomorrow?")
    writes_cache = model.startswith("bedrock") or model == VERTEX_CLAUDE
    assert second.usage == Usage(
        script.PROMPT + script.CACHE_WRITE * writes_cache, script.CACHE_READ, script.OUTPUT
    )
    if model in (BEDROCK_CLAUDE, PROFILE, GEMINI, VERTEX_CLAUDE):
        assert asked.signatures == 1


@apis
@pytest.mark.parametrize("model", [NOVA, LLAMA])
def test_converse_takes_media_and_failures_as_results(
    strict_clouds: Clouds, entrance: Endpoint, model: str, api: str
) -> None:
    conversation = ENTRANCES[api](entrance, model, False, Settings(tools=TOOLS))
    first, second = conversation.answer_to("Show me the weather.").calls
    conversation.give([Result(first, "Maps.", [IMAGE, PDF, PDF]), Result(second, "", is_error=True)])
    conversation.ask()
    asked = strict_clouds.bedrock.questions[-1]
    assert asked.all_media() == [IMAGE, PDF, PDF]
    if api == "messages":
        assert asked.results[1].is_error if model == NOVA else "error" in asked.results[1].text.lower()


@apis
def test_converse_takes_a_schema_an_effort_and_a_choice(
    strict_clouds: Clouds, entrance: Endpoint, api: str
) -> None:
    place: Json = {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "additionalProperties": False,
    }
    place["required"] = ["city"]
    reply = ENTRANCES[api](entrance, NOVA, True, Settings(schema=place, effort="low")).answer_to(
        "Name a city."
    )
    asked = strict_clouds.bedrock.questions
    assert (asked[-1].schema, asked[-1].effort, reply.thought) == (place, "low", script.THOUGHT)
    assert json.loads(reply.text) == script.STRUCTURED
    for choice in ("required", "clock_now"):
        ENTRANCES[api](entrance, NOVA, False, Settings(tools=TOOLS, choice=choice)).answer_to(
            "What time is it?"
        )
        assert asked[-1].choice == choice


@apis
def test_converse_calls_no_tool_if_the_client_says_so(
    strict_clouds: Clouds, entrance: Endpoint, api: str
) -> None:
    conversation = ENTRANCES[api](entrance, NOVA, False, Settings(tools=TOOLS))
    conversation.give([Result(call, "sunny") for call in conversation.answer_to("How is the weather?").calls])
    conversation.settings.choice = "none"
    strict_clouds.bedrock.model = lambda _: Answer(text="Sunny.")
    assert conversation.ask().text == "Sunny."
    asked = strict_clouds.bedrock.questions[-1]
    assert asked.tools == [] and "sunny" in " ".join(asked.texts)


@apis
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_converse_says_why_it_stopped(
    strict_clouds: Clouds, entrance: Endpoint, api: str, stop: Stop
) -> None:
    strict_clouds.bedrock.model = lambda _: Answer(text="It begins", stop=stop)
    for stream in (False, True):
        reply = ENTRANCES[api](entrance, NOVA, stream).answer_to("Hello?")
        assert (reply.text, reply.stop) == ("It begins", stop)


@pytest.mark.parametrize(("model", "markers"), [(NOVA, 1), (LLAMA, 0), (PROFILE, 0)])
def test_converse_caches_where_the_model_can(
    strict_clouds: Clouds, entrance: Endpoint, model: str, markers: int
) -> None:
    conversation = ENTRANCES["messages"](entrance, model, True, Settings(max_tokens=32_000))
    conversation.say("A long document.", cache=True)
    reply = conversation.answer_to("Summarise it.")
    asked = strict_clouds.bedrock.questions[-1]
    assert (asked.cache_markers, asked.max_tokens) == (markers, converse.MAX_TOKENS)
    assert ("cache_control" in reply.dropped) == (not markers)


@apis
@pytest.mark.parametrize("prompt", [REPORT_AN_ERROR, HANG_UP])
def test_a_binary_stream_that_breaks_is_an_error(
    strict_clouds: Clouds, entrance: Endpoint, api: str, prompt: str
) -> None:
    for model in [NOVA, BEDROCK_CLAUDE] if prompt == REPORT_AN_ERROR else [NOVA]:
        with pytest.raises(SDK_ERRORS, match=OVERLOADED if prompt == REPORT_AN_ERROR else "broke"):
            ENTRANCES[api](entrance, model, True).answer_to(prompt)
        # A success keeps the model from counting as failing.
        ENTRANCES[api](entrance, model, True).answer_to("Hello?")


@pytest.mark.parametrize("model", [GPT, BEDROCK_CLAUDE, NOVA, GEMINI, VERTEX_CLAUDE])
def test_a_context_overflow_makes_clients_compact(
    strict_clouds: Clouds, entrance: Endpoint, model: str
) -> None:
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        ENTRANCES["messages"](entrance, model, True).answer_to(script.TOO_LONG)
    with pytest.raises((StreamFailed, openai.APIError)) as raised:
        ENTRANCES["responses"](replace(entrance, is_strict=False), model, True).answer_to(script.TOO_LONG)
    assert getattr(raised.value, "code", None) == "context_length_exceeded"


@pytest.mark.parametrize("api", ["responses", "messages", "gemini"])
@pytest.mark.parametrize("model", [*MODELS, f"bedrock/{bedrock.HAIKU}"])
def test_tokens_are_counted_or_estimated(
    strict_clouds: Clouds, entrance: Endpoint, model: str, api: str
) -> None:
    conversation = ENTRANCES[api](entrance, model, False)
    conversation.say("The quick brown fox jumps over the lazy dog. " * 100)
    if model in (BEDROCK_CLAUDE, GEMINI, VERTEX_CLAUDE):
        assert conversation.count() == script.PROMPT
    else:
        assert 800 < conversation.count() < 1600


@pytest.mark.parametrize(
    "model",
    [
        f"bedrock/{bedrock.TITAN}",
        f"bedrock/{bedrock.COHERE}",
        f"vertex/{vertex.EMBEDDING}",
        f"vertex/{vertex.OLDER_EMBEDDING}",
    ],
)
def test_embeddings_keep_their_order(strict_clouds: Clouds, entrance: Endpoint, model: str) -> None:
    texts = [f"text {n}" for n in range(100)]
    # The SDK asks for base64, which its own types do not allow.
    answer = replace(entrance, is_strict=False).openai().embeddings.create(model=model, input=texts)
    assert [it.embedding for it in answer.data] == [script.embedding(text, None) for text in texts]
    assert answer.usage.prompt_tokens == 3 * len(texts)


@pytest.mark.parametrize("model", [BEDROCK_CLAUDE, VERTEX_CLAUDE])
def test_what_a_cloud_lacks_is_dropped_named_and_remembered(
    strict_clouds: Clouds, entrance: Endpoint, model: str
) -> None:
    flags = [
        "oauth-2025-04-20",
        "advanced-tool-use-2025-11-20",
        claude.CONTEXT_MANAGEMENT,
        "newest-2027-01-01",
    ]
    system = [
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "scope": "global"}}
    ]
    extra = {"system": system, "context_management": {"edits": []}}
    settings, cloud = (
        Settings(extra=extra, headers={"anthropic-beta": ",".join(flags)}),
        strict_clouds.of(model),
    )
    for requests in (2, 3):
        reply = ENTRANCES["messages"](entrance, model, True, settings).answer_to("Hello?")
        assert reply.dropped == [
            f"anthropic-beta:{flags[0]}",
            f"anthropic-beta:{flags[3]}",
            "cache_control.scope",
        ]
        assert len(cloud.posts) == requests
    last = cloud.posts[-1]
    assert isinstance(last.body, dict) and "context_management" in last.body
    sent = last.body.get("anthropic_beta") or last.headers["anthropic-beta"].split(",")
    assert sent == [claude.TOOL_SEARCH, claude.CONTEXT_MANAGEMENT] and cloud.questions[-1].cache_markers == 1
    # Another user starts with everything again.
    ENTRANCES["messages"](replace(entrance, key=key_of("bob")), model, True, settings).answer_to("Hello?")
    assert len(cloud.posts) == 5


def test_vertex_reads_only_the_files_that_are_shared(
    clouds: Clouds, accounts: Accounts, start: Start
) -> None:
    provider = accounts.providers()["vertex"] | {"shared": ["gs://handbook/*"]}
    models = start({"vertex": provider}).endpoint.shared_gemini().models

    def read(uri: str) -> None:
        part: Json = {"file_data": {"file_uri": uri, "mime_type": "application/pdf"}}
        models.generate_content(model=GEMINI, contents=[{"role": "user", "parts": [part, {"text": "Read."}]}])

    with pytest.raises(gemini.ClientError, match="`shared`"):
        read("gs://payroll/2026.pdf")
    assert clouds.vertex.posts == []
    read("gs://handbook/leave.pdf")


def test_each_clouds_models_are_found(strict_clouds: Clouds, accounts: Accounts, start: Start) -> None:
    providers = {
        name: accounts.providers()[name] | {"models": None} for name in ("azure", "bedrock", "vertex")
    }
    started = start(providers, accounts.variables)
    expected = {f"{name}/{model}" for name in providers for model in accounts.providers()[name]["models"]}
    expected ^= {f"bedrock/{bedrock.CLAUDE_ARN}", VERTEX_CLAUDE.partition("@")[0]}
    assert {model.id for model in started.endpoint.openai().models.list()} == expected
    native = Endpoint(f"{started.gateway.url}/azure", started.endpoint.key).openai()
    assert {model.id for model in native.models.list()} == set(azure.DEPLOYMENTS)


def test_an_openai_provider_may_have_the_url_of_a_deployment(strict_clouds: Clouds, start: Start) -> None:
    cloud = strict_clouds.azure
    url = f"{cloud.url}/openai/deployments/{azure.CHAT}?api-version={azure.DATED}"
    started = start({"p": {"type": "openai", "baseUrl": url, "apiKey": cloud.key, "models": ["m"]}})
    assert started.say_hello("p/m") == script.GREETING
