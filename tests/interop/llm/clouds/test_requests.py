"""Tests that the gateway sends a cloud what the vendor's own SDK sends it for the same call.

The SDKs also read the mocks' answers here, which shows that those are well-formed.
"""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import boto3
import pytest
from anthropic import Anthropic, AnthropicBedrock, AnthropicVertex
from botocore.exceptions import ClientError, EventStreamError
from google import genai
from google.genai import types
from google.oauth2 import service_account
from openai import AzureOpenAI, OpenAI

from mocks import script
from mocks.api import REPORT_AN_ERROR, Json
from sdks import Endpoint
from team import IMAGE

from . import azure, bedrock, claude, converse, identity, vertex
from .account import Clouds
from .cloud import Cloud, Sent

CITY: Json = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HELLO: list[Any] = [{"role": "user", "content": "Grüße 🌍?"}]
streams = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def compare(cloud: Cloud, direct: Callable[[], object], relayed: Callable[[], object]) -> tuple[Sent, Sent]:
    """Makes a call with the cloud's SDK and through the gateway. Both must ask and get the same."""
    assert direct() == relayed()
    own, ours = cloud.posts
    assert ours == own
    return own, ours


def credential_headers(sent: Sent) -> dict[str, str]:
    """Returns the headers that carry a credential, each with the scheme of its value."""
    names = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-goog-user-project")
    return {name: value.partition(" ")[0] for name, value in sent.headers.items() if name in names}


def openai_call(client: OpenAI, prefix: str, operation: str) -> object:
    model, usage = prefix + azure.CHAT, {"include_usage": True}
    match operation:
        case "chat":
            return client.chat.completions.create(model=model, messages=HELLO).choices
        case "streamed chat":
            chunks = client.chat.completions.create(
                model=model, messages=HELLO, stream=True, stream_options=usage
            )  # type: ignore[call-overload]
            return [chunk.choices for chunk in chunks]
        case "responses":
            return client.responses.create(model=model, input="Hello?").output_text
        case "streamed responses":
            return [event.type for event in client.responses.create(model=model, input="Hello?", stream=True)]
    return client.embeddings.create(
        model=prefix + azure.EMBEDDING, input=["a", "b"], encoding_format="float"
    ).data


@pytest.mark.parametrize(
    "operation", ["chat", "streamed chat", "responses", "streamed responses", "embeddings"]
)
@pytest.mark.parametrize("provider", ["azure", "azure-dated"])
def test_azure(strict_clouds: Clouds, entrance: Endpoint, provider: str, operation: str) -> None:
    cloud = strict_clouds.azure
    client = (
        OpenAI(base_url=f"{cloud.url}/openai/v1", api_key=strict_clouds.identity.issue("entra").token)
        if provider == "azure"
        else AzureOpenAI(azure_endpoint=cloud.url, api_key=cloud.key, api_version=azure.DATED)
    )
    own, ours = compare(
        cloud,
        lambda: openai_call(client, "", operation),
        lambda: openai_call(entrance.openai(), f"{provider}/", operation),
    )
    assert credential_headers(ours) == credential_headers(own)


def claude_call(client: Anthropic | AnthropicBedrock | AnthropicVertex, model: str, operation: str) -> object:
    tools: list[Any] = [{"name": "weather", "input_schema": CITY}]
    asked: Json = {"model": model, "messages": HELLO, "system": "Be brief.", "tools": tools}
    asked["betas"] = ["context-1m-2025-08-07", claude.CONTEXT_MANAGEMENT]
    messages: Any = client.beta.messages
    if operation == "count":
        return messages.count_tokens(**asked).input_tokens
    if operation == "whole":
        return messages.create(**asked, max_tokens=2000).content
    with messages.stream(**asked, max_tokens=2000) as events:
        return [block.to_dict() for block in events.get_final_message().content]


@pytest.mark.parametrize("operation", ["whole", "streamed"])
@pytest.mark.parametrize("model", [bedrock.CLAUDE, bedrock.CLAUDE_ARN])
@pytest.mark.parametrize("provider", ["bedrock", "bedrock-key"])
def test_claude_on_bedrock(
    strict_clouds: Clouds, entrance: Endpoint, provider: str, model: str, operation: str
) -> None:
    cloud = strict_clouds.bedrock
    keys: Json = {"aws_access_key": bedrock.KEY_ID, "aws_secret_key": bedrock.SECRET}
    credential = keys if provider == "bedrock" else {"api_key": cloud.key}
    client = AnthropicBedrock(base_url=cloud.url, aws_region=bedrock.REGION, **credential)
    own, ours = compare(
        cloud,
        lambda: claude_call(client, model, operation),
        lambda: claude_call(entrance.anthropic(), f"{provider}/{model}", operation),
    )
    assert credential_headers(ours) == credential_headers(own) and "anthropic-beta" not in ours.headers


def test_a_count_on_bedrock_names_the_model_behind_a_profile(
    strict_clouds: Clouds, entrance: Endpoint
) -> None:
    cloud = strict_clouds.bedrock
    client = AnthropicBedrock(base_url=cloud.url, aws_region=bedrock.REGION, api_key=cloud.key)
    assert claude_call(client, bedrock.FOUNDATION, "count") == script.PROMPT
    assert claude_call(entrance.anthropic(), f"bedrock/{bedrock.CLAUDE_ARN}", "count") == script.PROMPT
    for sent in cloud.posts:
        assert isinstance(sent.body, dict)
        sent.body = json.loads(b64decode(sent.body["input"]["invokeModel"]["body"]))
        # The SDK adds a flag that only Anthropic's own service needs.
        sent.body["anthropic_beta"] = [it for it in sent.body["anthropic_beta"] if "token-counting" not in it]
    own, ours = cloud.posts
    assert ours == own


def boto(clouds: Clouds, secret: str = bedrock.SECRET) -> Any:  # noqa: ANN401
    session = boto3.Session(bedrock.KEY_ID, secret, region_name=bedrock.REGION)
    return session.client("bedrock-runtime", endpoint_url=clouds.bedrock.url)


@streams
@pytest.mark.parametrize("model", [converse.NOVA, converse.PROFILE])
def test_converse(strict_clouds: Clouds, entrance: Endpoint, model: str, stream: bool) -> None:
    image = {"format": "png", "source": {"bytes": b64decode(IMAGE.base64)}}
    use = {"toolUseId": "call_1", "name": "weather", "input": {"city": "東京"}}
    tool = {"name": "weather", "description": "Forecasts.", "inputSchema": {"json": CITY}}
    asked = {
        "modelId": model,
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "Where is this?"}, {"image": image}]},
            {"role": "assistant", "content": [{"toolUse": use}]},
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "call_1", "content": [{"text": "rain"}]}}],
            },
        ],
        "toolConfig": {"tools": [{"toolSpec": tool}], "toolChoice": {"any": {}}},
        "inferenceConfig": {"maxTokens": 500, "temperature": 0.5, "topP": 0.9, "stopSequences": ["END"]},
    }

    def direct() -> str:
        if not stream:
            return str(boto(strict_clouds).converse(**asked)["output"]["message"]["content"][-1]["text"])
        events = list(boto(strict_clouds).converse_stream(**asked)["stream"])
        assert events[-1]["metadata"]["usage"] == converse.USAGE
        return "".join(
            it["contentBlockDelta"]["delta"].get("text", "") for it in events if "contentBlockDelta" in it
        )

    def relayed() -> str:
        call = {"name": "weather", "arguments": json.dumps(use["input"])}
        parts = [
            {"type": "text", "text": "Where is this?"},
            {"type": "image_url", "image_url": {"url": IMAGE.url}},
        ]
        messages: list[Any] = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": parts},
            {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "call_1", "content": "rain"},
        ]
        function = {"name": "weather", "description": "Forecasts.", "parameters": CITY}
        settings: Json = {"max_tokens": 500, "temperature": 0.5, "top_p": 0.9, "stop": ["END"]}
        settings |= {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
        create = entrance.openai().chat.completions.create
        if not stream:
            return str(
                create(model=f"bedrock/{model}", messages=messages, **settings).choices[0].message.content
            )
        chunks = create(model=f"bedrock/{model}", messages=messages, stream=True, **settings)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    compare(strict_clouds.bedrock, direct, relayed)


def test_titan_embeddings(strict_clouds: Clouds, entrance: Endpoint) -> None:
    body = json.dumps({"inputText": "a", "dimensions": 4})
    embeddings = entrance.openai().embeddings
    compare(
        strict_clouds.bedrock,
        lambda: json.load(
            boto(strict_clouds).invoke_model(
                modelId=bedrock.TITAN, body=body, contentType="application/json"
            )["body"]
        )["embedding"],
        lambda: (
            embeddings.create(
                model=f"bedrock/{bedrock.TITAN}", input="a", dimensions=4, encoding_format="float"
            )
            .data[0]
            .embedding
        ),
    )


def test_boto3_reads_the_mocks_errors_and_a_wrong_signature_is_one(clouds: Clouds) -> None:
    asked = {"modelId": converse.NOVA, "messages": [{"role": "user", "content": [{"text": REPORT_AN_ERROR}]}]}
    with pytest.raises(EventStreamError, match="serviceUnavailableException"):
        list(boto(clouds).converse_stream(**asked)["stream"])
    with pytest.raises(ClientError, match="InvalidSignatureException"):
        boto(clouds, secret="another").converse(**asked)


def google_credentials(clouds: Clouds) -> Any:  # noqa: ANN401
    from_file: Any = service_account.Credentials.from_service_account_info
    return from_file(clouds.identity.service_account(), scopes=[identity.GOOGLE_SCOPE])


@pytest.mark.parametrize("operation", ["whole", "streamed", "count"])
def test_claude_on_vertex(strict_clouds: Clouds, entrance: Endpoint, operation: str) -> None:
    cloud, credentials = strict_clouds.vertex, google_credentials(strict_clouds)
    client = AnthropicVertex(
        base_url=f"{cloud.url}/v1", project_id=vertex.PROJECT, region=vertex.LOCATION, credentials=credentials
    )
    own, ours = compare(
        cloud,
        lambda: claude_call(client, vertex.CLAUDE, operation),
        lambda: claude_call(entrance.anthropic(), f"vertex/{vertex.CLAUDE}", operation),
    )
    assert credential_headers(ours) == credential_headers(own)
    assert own.headers["anthropic-beta"].startswith(ours.headers["anthropic-beta"])


def gemini_call(client: genai.Client, operation: str) -> object:
    models, config = (
        client.models,
        types.GenerateContentConfig(system_instruction="Be brief.", temperature=0.5),
    )
    match operation:
        case "whole":
            return models.generate_content(model=vertex.GEMINI, contents="Hello?", config=config).candidates
        case "streamed":
            return [
                it.text
                for it in models.generate_content_stream(
                    model=vertex.GEMINI, contents="Hello?", config=config
                )
            ]
        case "count":
            return models.count_tokens(model=vertex.GEMINI, contents="Hello?").total_tokens
    model, _, texts = operation.partition(" of ")
    contents: list[Any] = [types.UserContent(text) for text in texts]
    settings = types.EmbedContentConfig(task_type="RETRIEVAL_QUERY", output_dimensionality=4)
    return [
        it.values
        for it in models.embed_content(model=model, contents=contents, config=settings).embeddings or []
    ]


@pytest.mark.parametrize(
    "operation",
    [
        "whole",
        "streamed",
        "count",
        f"{vertex.EMBEDDING} of a",
        f"{vertex.EMBEDDING} of ab",
        f"{vertex.OLDER_EMBEDDING} of ab",
    ],
)
def test_gemini_on_vertex(strict_clouds: Clouds, entrance: Endpoint, operation: str) -> None:
    cloud = strict_clouds.vertex
    place: Json = {
        "project": vertex.PROJECT,
        "location": vertex.LOCATION,
        "http_options": {"base_url": cloud.url},
    }
    native = Endpoint(f"{entrance.url}/vertex", entrance.key).shared_gemini()
    with genai.Client(vertexai=True, credentials=google_credentials(strict_clouds), **place) as client:
        own, ours = compare(
            cloud, lambda: gemini_call(client, operation), lambda: gemini_call(native, operation)
        )
    assert credential_headers(ours) == credential_headers(own)
