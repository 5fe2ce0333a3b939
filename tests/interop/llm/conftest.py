"""Defines the pytest fixtures that the model tests share."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from openai import OpenAI

from gateway import Gateway, key_of, running
from mocks import anthropic_api, gemini_api, openai_api
from mocks.api import Api, Json
from sdks import Endpoint
from targets import Target, serving
from team import ALIASES, GROUPS, PRICES, USERS

# The SDKs would add a developer's own settings to their requests.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
        del os.environ[name]


@pytest.fixture(scope="session")
def mocks() -> Iterator[dict[str, Api]]:
    """Runs the mocks, keyed by provider, whose name is also its type."""
    apis = {
        "openai": openai_api.OpenAiApi(),
        "anthropic": anthropic_api.AnthropicApi(),
        "gemini": gemini_api.GeminiApi(),
    }
    with ExitStack() as stack:
        yield {name: stack.enter_context(api.serving()) for name, api in apis.items()}


@pytest.fixture(scope="session")
def config(mocks: dict[str, Api]) -> Json:
    """Returns a gateway config with every mock as a provider."""
    providers = {name: {"type": name, "baseUrl": api.url, "apiKey": api.key} for name, api in mocks.items()}
    providers["misconfigured"] = providers["anthropic"] | {"apiKey": "a-revoked-key"}
    return {
        "providers": providers,
        "modelAliases": ALIASES,
        "pricing": {"*": PRICES},
        "retry": {"backoff": "1ms"},
        "groups": GROUPS,
        "users": [{"name": name, "apiKey": key_of(name)} | user for name, user in USERS.items()],
    }


@pytest.fixture(scope="session")
def gateway(config: Json, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    """Runs the gateway that the tests share."""
    with running(config, tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway


@pytest.fixture
def unused_gateway(config: Json, tmp_path: Path) -> Iterator[Gateway]:
    """Runs a gateway that no other test has used."""
    with running(config, tmp_path) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def client(gateway: Gateway) -> OpenAI:
    """Returns the OpenAI SDK on the routes that reach every provider."""
    return Endpoint(gateway.url, key_of("alice")).openai()


@pytest.fixture(params=["direct", "gateway"])
def native(request: pytest.FixtureRequest, mocks: dict[str, Api]) -> Callable[[str], Endpoint]:
    """Returns the endpoints of the providers' own APIs. The direct run shows that mock and test agree
    with the SDK.
    """
    if request.param == "direct":
        return lambda provider: Endpoint(mocks[provider].url, mocks[provider].key)
    gateway: Gateway = request.getfixturevalue("gateway")
    return lambda provider: Endpoint(f"{gateway.url}/{provider}", key_of("alice"))


@pytest.fixture(scope="session")
def running_targets() -> Iterator[dict[str, Target]]:
    with serving() as targets:
        yield targets


@pytest.fixture
def targets(running_targets: dict[str, Target]) -> Iterator[dict[str, Target]]:
    """Returns a provider for each API, by name.

    The test fails if one has refused a request, which the gateway could otherwise hide by sending another.
    """
    for target in running_targets.values():
        target.mock.reset()
    yield running_targets
    assert {name: it.mock.refusals for name, it in running_targets.items() if it.mock.refusals} == {}


@pytest.fixture(scope="session")
def targets_config(running_targets: dict[str, Target]) -> Json:
    """Returns a gateway config with those providers."""
    return {
        "providers": {name: target.provider for name, target in running_targets.items()},
        "retry": {"attempts": 0},
        "groups": GROUPS,
        "users": [{"name": "alice", "apiKey": key_of("alice")} | USERS["alice"]],
    }


@pytest.fixture(scope="session")
def translator(targets_config: Json, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Endpoint]:
    """Runs a gateway in front of those providers."""
    with running(targets_config, tmp_path_factory.mktemp("translator")) as gateway:
        yield Endpoint(gateway.url, key_of("alice"))
