"""Provides what the mocks of the clouds share: a record of requests, and the way to a vendor's mock."""

import json
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mocks.api import Api, Handler, Json, Refusal
from mocks.model import Answer, Question
from mocks.refusal import Failure

Vendor = TypeVar("Vendor", bound=Api)


@dataclass
class Sent:
    """A request as it arrived. Two are equal if they ask the same, however they encode it."""

    method: str
    segments: list[str]
    query: dict[str, str]
    body: object
    headers: dict[str, str] = field(compare=False, repr=False)

    @staticmethod
    async def of(request: Request) -> "Sent":
        segments = [unquote(it) for it in request.scope["raw_path"].decode().split("/")[1:]]
        raw = await request.body()
        is_json = request.headers.get("content-type", "").startswith("application/json")
        body = json.loads(raw) if raw and is_json else raw
        return Sent(request.method, segments, dict(request.query_params), body, dict(request.headers))


class Cloud(Api):
    """The base class of the mocks of clouds, and of the services that issue their tokens."""

    def reset(self) -> None:
        super().reset()
        self.sent: list[Sent] = []
        self.outage: Refusal | None = None
        """The error with which every request that is authenticated gets answered."""

    @property
    def posts(self) -> list[Sent]:
        return [sent for sent in self.sent if sent.method == "POST"]

    def behind(self, vendor: Vendor) -> Vendor:
        """Makes a vendor's mock ask this cloud's model."""

        def ask(question: Question) -> Answer:
            return self.ask(question)

        vendor.model = ask
        return vendor

    def refuse(self, refusal: Refusal, request: Request) -> Response:
        return JSONResponse(self.error(refusal), refusal.status)

    def route(self, line: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            self.sent.append(await Sent.of(request))
            request.state.body = await request.body()
            try:
                self.authenticate(request)
                if self.outage:
                    raise self.outage
                reply = await handler(request)
            except Refusal as refusal:
                if request.method == "POST" and not isinstance(refusal, Failure):
                    self.refusals.append(str(refusal))
                return self.refuse(refusal, request)
            return reply if isinstance(reply, Response) else JSONResponse(reply)

        method, path = line.split()
        return Route(path, endpoint, methods=[method])


def inner(outer: Request, body: Json, headers: dict[str, str] | None = None, **path_params: str) -> Request:
    """Returns the request that a cloud makes of its vendor's service."""

    async def receive() -> Json:
        return {"type": "http.request", "body": json.dumps(body).encode()}

    every = {"content-type": "application/json"} | (headers or {})
    encoded = [(name.encode(), value.encode()) for name, value in every.items()]
    return Request({**outer.scope, "headers": encoded, "path_params": path_params}, receive)
