"""Tests that a cloud's error fails over if it is the cloud's fault, and reaches the client if not."""

import anthropic
import openai
import pytest

from entrances import ENTRANCES
from mocks import script
from mocks.refusal import Failure

from . import azure, bedrock, converse, vertex
from .account import Accounts, Clouds, Start, Started

GPT, NOVA, CLAUDE = f"azure/{azure.CHAT}", f"bedrock/{converse.NOVA}", f"bedrock/{bedrock.CLAUDE}"
GEMINI, VERTEX_CLAUDE = f"vertex/{vertex.GEMINI}", f"vertex/{vertex.CLAUDE}"


def with_spare(model: str, accounts: Accounts, start: Start) -> Started:
    """Starts a gateway whose alias `smart` leads to the model, and then to one on another cloud."""
    aliases = {"smart": [model, NOVA if model == GPT else GPT]}
    return start(accounts.providers(), accounts.variables, modelAliases=aliases)


@pytest.mark.parametrize(
    ("model", "error"),
    [
        (GPT, Failure(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")),
        (GPT, Failure(403, "Public access is disabled. Please configure private endpoint.", "403")),
        (GPT, Failure(429, "Requests have exceeded token rate limit of your current pricing tier.", "429")),
        (NOVA, Failure(400, "Invocation of model ID with on-demand throughput isn’t supported.")),
        (NOVA, Failure(400, "Your request exceeds the service quota.", "ServiceQuotaExceededException")),
        (NOVA, Failure(424, "Model produced invalid sequence as part of ToolUse.", "ModelErrorException")),
        (NOVA, Failure(408, "Model has timed out in processing the request.", "ModelTimeoutException")),
        (CLAUDE, Failure(429, "Too many tokens, please wait before trying again.", "ThrottlingException")),
        (CLAUDE, Failure(403, "You don't have access to the model.", "AccessDeniedException")),
        (
            CLAUDE,
            Failure(403, "Access is denied due to INVALID_PAYMENT_INSTRUMENT.", "AccessDeniedException"),
        ),
        (
            CLAUDE,
            Failure(404, "Model use case details have not been submitted.", "ResourceNotFoundException"),
        ),
        (GEMINI, Failure(403, "This API method requires billing to be enabled.", "BILLING_DISABLED")),
        (
            GEMINI,
            Failure(404, "Publisher Model `m` was not found or your project does not have access to it."),
        ),
        (VERTEX_CLAUDE, Failure(400, "Publisher Model `m` is not servable in region us-east5.")),
        (VERTEX_CLAUDE, Failure(429, "Quota exceeded for online_prediction_input_tokens_per_minute.")),
    ],
    ids=lambda it: str(it)[:40],
)
def test_a_fault_of_the_cloud_fails_over(
    clouds: Clouds, accounts: Accounts, start: Start, model: str, error: Failure
) -> None:
    started = with_spare(model, accounts, start)
    clouds.of(model).outage = error
    assert ENTRANCES["messages"](started.endpoint, "smart", True).answer_to("Hello?").text == script.GREETING
    assert len(clouds.of(model).posts) == 1


@pytest.mark.parametrize("model", [NOVA, CLAUDE])
def test_a_stream_that_is_throttled_before_its_content_fails_over(
    clouds: Clouds, accounts: Accounts, start: Start, model: str
) -> None:
    started = with_spare(model, accounts, start)
    clouds.bedrock.stream_error = "throttlingException"
    assert ENTRANCES["responses"](started.endpoint, "smart", True).answer_to("Hello?").text == script.GREETING
    with pytest.raises(anthropic.RateLimitError):
        ENTRANCES["messages"](started.endpoint, model, True).answer_to("Hello?")
    charged = {name for name, row in started.gateway.usage_by_model(1).items() if row["tokensOut"]}
    assert charged == {GPT}


@pytest.mark.parametrize(
    ("model", "error"),
    [
        (
            GPT,
            Failure(400, "The prompt triggered Azure OpenAI's content management policy.", "content_filter"),
        ),
        (NOVA, Failure(400, "The provided image could not be processed.")),
        (CLAUDE, Failure(400, "inference_geo: Extra inputs are not permitted")),
        (GEMINI, Failure(400, "Provided image is not valid.")),
        (VERTEX_CLAUDE, Failure(400, "Request payload size exceeds the limit.")),
    ],
    ids=lambda it: str(it)[:40],
)
def test_a_fault_of_the_request_reaches_the_client(
    clouds: Clouds, accounts: Accounts, start: Start, model: str, error: Failure
) -> None:
    started = with_spare(model, accounts, start)
    clouds.of(model).outage = error
    for _ in range(4):
        with pytest.raises(anthropic.BadRequestError) as raised:
            ENTRANCES["messages"](started.endpoint, "smart", True).answer_to("Hello?")
        assert raised.value.body == {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": str(error)},
        }
    assert {provider["state"] for provider in started.gateway.admin("providers")["providers"]} == {"healthy"}


def test_embeddings_that_fail_part_of_the_way_are_charged(
    clouds: Clouds, accounts: Accounts, start: Start
) -> None:
    started, model = start(accounts.providers(), accounts.variables), f"bedrock/{bedrock.TITAN}"
    texts = ["first", bedrock.THROTTLED_ONCE, script.TOO_LONG, *map(str, range(100))]
    with pytest.raises(openai.BadRequestError):
        started.endpoint.openai().embeddings.create(model=model, input=texts)
    succeeded = len(clouds.bedrock.posts) - 2
    assert 3 <= succeeded < 20
    row = started.gateway.usage_by_model(1)[model]
    assert (row["tokensIn"], row["costUSD"] > 0) == (3 * succeeded, True)
