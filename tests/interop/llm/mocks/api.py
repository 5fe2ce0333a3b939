"""Provides what the mocks share: a listener on loopback, the key check, a record and event streams."""

import json
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Self

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from . import script
from .model import Answer, Model, Question
from .refusal import Failure, Json, Overflow, Refusal, require
from .script import FIRST_WORD

Handler = Callable[[Request], Awaitable[Json | Response]]

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")

# Prompts that make a stream fail after its first words.
REPORT_AN_ERROR = "Report an error halfway."
HANG_UP = "Hang up halfway."
OVERLOADED = "The model is overloaded."


async def json_body(request: Request) -> Json:
    require(request.headers.get("content-type", "").startswith("application/json"), "The body must be JSON")
    try:
        body: Json = await request.json()
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise Refusal(400, "The request body is not valid JSON: no low surrogate in string") from error
    except ValueError as error:
        raise Refusal(400, f"The request body is not valid JSON: {error}") from error
    return body


def data_event(data: Json, line_end: str = "\n") -> str:
    """Formats an SSE event that has no name."""
    return f"data: {json.dumps(data, ensure_ascii=False)}{line_end * 2}"


def named_event(data: Json) -> str:
    """Formats an SSE event that is named after its type."""
    return f"event: {data['type']}\n{data_event(data)}"


def event_stream(events: Iterable[str], asked: Question, answer: Answer, error: str) -> Response:
    """Returns an SSE response, which fails on the way if the prompt asks for that."""

    async def send() -> AsyncIterator[str]:
        for event in events:
            yield event
            if FIRST_WORD in event and asked.prompt == REPORT_AN_ERROR:
                yield error
                return
            if FIRST_WORD in event and asked.prompt == HANG_UP:
                raise ConnectionAbortedError

    async def send_in_any_chunks() -> AsyncIterator[bytes]:
        for chunk in answer.pieces("".join(events).encode(), longest=200):
            yield chunk

    return StreamingResponse(send_in_any_chunks() if answer.cuts else send(), media_type="text/event-stream")


class Api(ABC):
    """The base class of the mock providers. Each key is an account, with signatures of its own."""

    key: str
    url: str
    last_request: Request
    last_body: bytes

    def __init__(self, key: str | None = None) -> None:
        self.key = key or self.key
        self.reset()

    def reset(self) -> None:
        """Forgets the record, and goes back to the default model."""
        self.model: Model = script.answer
        self.questions: list[Question] = []
        self.refusals: list[str] = []

    @abstractmethod
    def routes(self) -> dict[str, Handler]:
        """Returns the handlers by method and path, as in `GET /v1/models`."""

    @abstractmethod
    def authenticate(self, request: Request) -> None: ...

    @abstractmethod
    def error(self, refusal: Refusal) -> Json: ...

    @abstractmethod
    def overflow(self) -> Failure:
        """Returns the provider's own error for a prompt that is too long."""

    def ask(self, question: Question) -> Answer:
        """Records a question, and returns the model's answer."""
        self.questions.append(question)
        try:
            return self.model(question)
        except Overflow:
            raise self.overflow() from None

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
                if request.method == "POST" and not isinstance(refusal, Failure):
                    self.refusals.append(str(refusal))
                return JSONResponse(self.error(refusal), refusal.status)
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
