"""Provides what the mocks share: a listener on loopback, the key check, refusals and event streams."""

import json
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any, Self

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

Json = dict[str, Any]
Handler = Callable[[Request], Awaitable[Json | Response]]

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")

# Prompts that make a stream fail after its first words.
REPORT_AN_ERROR = "Report an error halfway."
HANG_UP = "Hang up halfway."
OVERLOADED = "The model is overloaded."
FIRST_WORD = "Hello"


class Refusal(Exception):
    """An error with which a mock refuses a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str, status: int = 400) -> None:
    """Refuses the request unless the condition holds."""
    if not condition:
        raise Refusal(status, message)


async def json_body(request: Request) -> Json:
    require(request.headers.get("content-type", "").startswith("application/json"), "The body must be JSON")
    body: Json = await request.json()
    return body


def named_event(data: Json) -> str:
    """Formats an SSE event that is named after its type."""
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"


def event_stream(events: Iterable[str], prompt: str, error: str) -> Response:
    """Returns an SSE response, which fails on the way if the prompt asks for that."""

    async def send() -> AsyncIterator[str]:
        for event in events:
            yield event
            if FIRST_WORD in event and prompt == REPORT_AN_ERROR:
                yield error
                return
            if FIRST_WORD in event and prompt == HANG_UP:
                raise ConnectionAbortedError

    return StreamingResponse(send(), media_type="text/event-stream")


class Api(ABC):
    """The base class of the mock providers."""

    key: str
    url: str
    last_request: Request
    last_body: bytes

    @abstractmethod
    def routes(self) -> dict[str, Handler]:
        """Returns the handlers by method and path, as in `GET /v1/models`."""

    @abstractmethod
    def authenticate(self, request: Request) -> None: ...

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    @staticmethod
    def keys(request: Request) -> dict[str, str]:
        """Returns every credential, since a second one could only be the client's."""
        given = {name: request.headers[name] for name in KEY_HEADERS if name in request.headers}
        return given | {name: value for name, value in request.query_params.items() if name == "key"}

    def route(self, line: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            if request.method == "POST":
                self.last_request, self.last_body = request, await request.body()
            try:
                self.authenticate(request)
                reply = await handler(request)
            except Refusal as refusal:
                return JSONResponse(self.error(refusal.status, str(refusal)), refusal.status)
            return reply if isinstance(reply, Response) else JSONResponse(reply)

        method, path = line.split()
        return Route(path, endpoint, methods=[method])

    @contextmanager
    def serving(self) -> Iterator[Self]:
        app = Starlette(routes=[self.route(*entry) for entry in self.routes().items()])
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_keep_alive=600))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield self
            finally:
                server.should_exit = True
                thread.join()
