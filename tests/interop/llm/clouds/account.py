"""Sets up the mocks of the clouds, and gateways that have accounts with them."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway import Gateway, key_of, running
from mocks.api import Json
from sdks import Endpoint
from team import GROUPS, PRICES, USERS

from . import azure, bedrock, converse, identity, vertex
from .cloud import Cloud

NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
AWS_KEYS = {"AWS_ACCESS_KEY_ID": bedrock.KEY_ID, "AWS_SECRET_ACCESS_KEY": bedrock.SECRET}


@dataclass
class Clouds:
    """The running mocks."""

    identity: identity.Identity
    azure: azure.Azure
    bedrock: bedrock.Bedrock
    vertex: vertex.Vertex

    def all(self) -> list[Cloud]:
        return [self.identity, self.azure, self.bedrock, self.vertex]

    def reset(self) -> None:
        for cloud in self.all():
            cloud.reset()

    def of(self, model: str) -> Cloud:
        """Returns the cloud of a `provider/model`."""
        return next(it for it in self.all() if model.startswith(type(it).__name__.lower()))

    @staticmethod
    @contextmanager
    def serving() -> Iterator["Clouds"]:
        issuer = identity.Identity()
        clouds = Clouds(issuer, azure.Azure(issuer), bedrock.Bedrock(issuer), vertex.Vertex(issuer))
        with ExitStack() as stack:
            for cloud in clouds.all():
                stack.enter_context(cloud.serving())
            yield clouds


class Accounts:
    """The settings of a provider on each cloud. Those of a cloud's own name lack a credential."""

    variables = AWS_KEYS

    def __init__(self, clouds: Clouds, folder: Path) -> None:
        self.clouds, self.key_file = clouds, folder / "service-account.json"
        self.key_file.write_text(json.dumps(clouds.identity.service_account()))
        client = {"clientId": identity.CLIENT_ID, "clientSecret": identity.CLIENT_SECRET}
        self.entra: Json = client | {"tenantId": identity.TENANT, "authority": clouds.identity.url}
        self.azure: Json = {"type": "azure", "baseUrl": clouds.azure.url, "models": list(azure.DEPLOYMENTS)}
        self.bedrock: Json = {
            "type": "bedrock",
            "baseUrl": clouds.bedrock.url,
            "region": bedrock.REGION,
            "models": [
                *bedrock.CLAUDES,
                converse.NOVA,
                converse.LLAMA,
                converse.PROFILE,
                bedrock.TITAN,
                bedrock.COHERE,
            ],
            "claudeModels": [bedrock.CLAUDE_PROFILE],
        }
        self.vertex: Json = {
            "type": "vertex",
            "baseUrl": clouds.vertex.url,
            "project": vertex.PROJECT,
            "location": vertex.LOCATION,
            "models": [vertex.GEMINI, vertex.CLAUDE, vertex.EMBEDDING, vertex.OLDER_EMBEDDING],
        }

    def providers(self) -> dict[str, Json]:
        """Returns a provider for each cloud, and for each of its other ways in."""
        keyed = self.azure | {"apiKey": self.clouds.azure.key}
        return {
            "azure": self.azure | {"entra": self.entra},
            "azure-dated": keyed | {"apiVersion": azure.DATED},
            "azure-old": keyed | {"apiVersion": azure.BEFORE_RESPONSES},
            "bedrock": self.bedrock,
            "bedrock-key": self.bedrock | {"apiKey": self.clouds.bedrock.key},
            "vertex": self.vertex | {"credentialsFile": str(self.key_file)},
        }


@dataclass
class Started:
    """A running gateway, and the folder of its config and its log."""

    gateway: Gateway
    folder: Path

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.gateway.url, key_of("alice"))

    def say_hello(self, model: str) -> str | None:
        messages = self.endpoint.openai().chat.completions
        return (
            messages.create(model=model, messages=[{"role": "user", "content": "Hello?"}])
            .choices[0]
            .message.content
        )

    def everything_shown(self) -> str:
        """Returns the log and what the admin API says."""
        shown = [self.gateway.admin(path) for path in ("config", "providers", "calls")]
        return json.dumps(shown) + (self.folder / "gateway.log").read_text()


Start = Callable[..., Started]


def config_with(providers: dict[str, Json], **settings: object) -> Json:
    users = [{"name": name, "apiKey": key_of(name)} | USERS["alice"] for name in ("alice", "bob")]
    usual = {"retry": {"attempts": 0}, "pricing": {"*": PRICES}, "groups": GROUPS, "users": users}
    return {"providers": providers} | usual | settings


@contextmanager
def gateway_with(
    providers: dict[str, Json], folder: Path, variables: dict[str, str] | None, **settings: object
) -> Iterator[Started]:
    """Runs a gateway that has only these variables, and whose home is the folder `home`."""
    (folder / "home").mkdir(exist_ok=True)
    env = NO_METADATA | {"HOME": str(folder / "home"), "PATH": "/usr/bin:/bin"} | (variables or {})
    with running(config_with(providers, **settings), folder, env) as gateway:
        yield Started(gateway, folder)
