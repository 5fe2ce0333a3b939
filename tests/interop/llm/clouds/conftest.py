"""Defines the pytest fixtures that the tests of the clouds share."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from sdks import Endpoint

from .account import NO_METADATA, Accounts, Clouds, Start, gateway_with


@pytest.fixture(scope="package", autouse=True)
def environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps the SDKs in this process from a developer's credentials, and from every metadata address."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "CLOUD", "GCE_", "GOOGLE_")):
                patch.delenv(name)
        for name, value in (NO_METADATA | {"HOME": str(tmp_path_factory.mktemp("home"))}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="package")
def running_clouds(environment: None) -> Iterator[Clouds]:
    with Clouds.serving() as clouds:
        yield clouds


@pytest.fixture
def clouds(running_clouds: Clouds) -> Clouds:
    """Returns the mocks, with nothing on record."""
    running_clouds.reset()
    return running_clouds


@pytest.fixture
def strict_clouds(clouds: Clouds) -> Iterator[Clouds]:
    """Does what `clouds` does, and fails the test if one refuses a request as faulty."""
    yield clouds
    assert [refusal for cloud in clouds.all() for refusal in cloud.refusals] == []


@pytest.fixture(scope="package")
def accounts(running_clouds: Clouds, tmp_path_factory: pytest.TempPathFactory) -> Accounts:
    return Accounts(running_clouds, tmp_path_factory.mktemp("accounts"))


@pytest.fixture(scope="package")
def entrance(accounts: Accounts, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Endpoint]:
    """Runs a gateway that has every cloud."""
    with gateway_with(accounts.providers(), tmp_path_factory.mktemp("clouds"), accounts.variables) as started:
        yield started.endpoint


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    """Returns a function that starts a gateway of the test's own."""
    with ExitStack() as stack:
        yield lambda providers, variables=None, **settings: stack.enter_context(
            gateway_with(providers, tmp_path, variables, **settings)
        )
