"""Implements the services that issue the clouds' short-lived credentials."""

import json
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from mocks.api import Handler, Json, Refusal, require
from mocks.refusal import Failure

from .cloud import Cloud

TENANT, CLIENT_ID, CLIENT_SECRET = "contoso.example", "the-client", "a8Q~made+up/secret&of=the.client"
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
EMAIL, REFRESH_TOKEN = "gateway@acme.iam.gserviceaccount.example", "1//made-up-refresh-token-0123"
ROLE = "arn:aws:iam::123456789012:role/gateway"
SUBJECT_TOKEN, CONTAINER_TOKEN, IMDS_TOKEN = "a-kubernetes-token", "a-container-token", "an-imds-token"


@dataclass
class Grant:
    """A credential that has been issued. For AWS, `token` is the session token."""

    source: str
    token: str
    expires: float
    key_id: str
    secret: str


@cache
def private_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def form(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.state.body.decode())) | dict(request.query_params)


class Identity(Cloud):
    """A mock of Entra ID, of Google's and AWS's token services, and of their metadata services."""

    key = "unused"

    def __init__(self) -> None:
        super().__init__()
        self.grants: list[Grant] = []
        self.lifetime = 3600

    def routes(self) -> dict[str, Handler]:
        roles = "/latest/meta-data/iam/security-credentials"
        return {
            f"POST /{TENANT}/oauth2/v2.0/token": self.entra,
            "POST /token": self.google,
            "GET /computeMetadata/v1/instance/service-accounts/default/token": self.google_metadata,
            "PUT /latest/api/token": self.imds_token,
            f"GET {roles}/": self.imds_role,
            f"GET {roles}/gateway": self.imds_keys,
            "GET /container": self.container,
            "GET /": self.web_identity,
            "POST /": self.web_identity,
        }

    def authenticate(self, request: Request) -> None:
        """Each route checks its own credential."""

    def error(self, refusal: Refusal) -> Json:
        return {"error": refusal.code, "error_description": str(refusal), "error_codes": [7000215]}

    def overflow(self) -> Failure:
        raise NotImplementedError("it has no model")

    def issue(self, source: str) -> Grant:
        token, key_id = f"token.{secrets.token_urlsafe(40)}", f"ASIA{secrets.token_hex(8).upper()}"
        self.grants.append(Grant(source, token, time.time() + self.lifetime, key_id, secrets.token_hex(20)))
        return self.grants[-1]

    def find(self, token: str | None) -> Grant | None:
        """Returns the grant of a token that has not expired or been revoked."""
        return next((it for it in self.grants if it.token == token and time.time() < it.expires), None)

    def bearer(self, source: str) -> Json:
        return {"access_token": self.issue(source).token, "expires_in": self.lifetime, "token_type": "Bearer"}

    def aws_keys(self, source: str) -> Json:
        grant = self.issue(source)
        expiration = datetime.fromtimestamp(grant.expires, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"AccessKeyId": grant.key_id, "SecretAccessKey": grant.secret, "Token": grant.token}
        return keys | {"Code": "Success", "Expiration": expiration}

    def service_account(self) -> Json:
        """Returns the key file of a service account."""
        encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        pem = private_key().private_bytes(encoding, layout, serialization.NoEncryption()).decode()
        account = {"type": "service_account", "project_id": "acme", "private_key_id": "1", "private_key": pem}
        return account | {"client_email": EMAIL, "token_uri": f"{self.url}/token"}

    def user(self) -> Json:
        """Returns the file that `gcloud auth application-default login` writes."""
        client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "refresh_token": REFRESH_TOKEN}
        return client | {"type": "authorized_user", "token_uri": f"{self.url}/token"}

    def external_account(self, token_file: str) -> Json:
        """Returns the file for workload identity federation."""
        return {
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{self.url}/token",
            "credential_source": {"file": token_file},
        }

    async def entra(self, request: Request) -> Json:
        given = form(request)
        secret = given.pop("client_secret", None)
        expected = {"grant_type": "client_credentials", "client_id": CLIENT_ID, "scope": AZURE_SCOPE}
        require(given == expected, "AADSTS900144: The request is incomplete.", 400, "invalid_request")
        require(secret == CLIENT_SECRET, f"AADSTS7000215: Invalid secret {secret}.", 401, "invalid_client")
        return self.bearer("entra")

    async def google(self, request: Request) -> Json:
        given = json.loads(request.state.body) if request.state.body.startswith(b"{") else form(request)
        match given:
            case {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}:
                audiences = [f"{self.url}/token", "https://oauth2.googleapis.com/token"]
                claims = jwt.decode(assertion, private_key().public_key(), ["RS256"], audience=audiences)
                is_short = claims["exp"] - claims["iat"] <= 3600
                is_right = is_short and (claims["iss"], claims["scope"]) == (EMAIL, GOOGLE_SCOPE)
                source = "service account"
            case {"grant_type": "refresh_token", "refresh_token": token, "client_secret": secret}:
                is_right, source = (token, secret) == (REFRESH_TOKEN, CLIENT_SECRET), "user"
            case _:
                is_right, source = SUBJECT_TOKEN in given.values(), "external account"
        require(is_right, "Invalid grant.", 400, "invalid_grant")
        return self.bearer(source)

    async def google_metadata(self, request: Request) -> Json:
        require(request.headers.get("metadata-flavor") == "Google", "Missing Metadata-Flavor", 403)
        return self.bearer("metadata server")

    async def imds_token(self, request: Request) -> Response:
        require("x-aws-ec2-metadata-token-ttl-seconds" in request.headers, "Missing TTL")
        return PlainTextResponse(IMDS_TOKEN)

    async def imds_role(self, request: Request) -> Response:
        require(request.headers.get("x-aws-ec2-metadata-token") == IMDS_TOKEN, "Unauthorized", 401)
        return PlainTextResponse("gateway")

    async def imds_keys(self, request: Request) -> Json:
        await self.imds_role(request)
        return self.aws_keys("instance")

    async def container(self, request: Request) -> Json:
        require(request.headers.get("authorization") == CONTAINER_TOKEN, "Unauthorized", 401)
        return self.aws_keys("container")

    async def web_identity(self, request: Request) -> Response:
        given = [form(request).get(name) for name in ("Action", "RoleArn", "WebIdentityToken")]
        require(given == ["AssumeRoleWithWebIdentity", ROLE, SUBJECT_TOKEN], "Invalid token", 400)
        keys = self.aws_keys("web identity")
        keys["SessionToken"] = keys.pop("Token")
        text = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items() if name != "Code")
        for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"):
            text = f"<{name}>{text}</{name}>"
        return Response(text, media_type="text/xml")
