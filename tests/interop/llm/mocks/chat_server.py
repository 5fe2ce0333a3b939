"""Implements a server that has only chat completions, and shows its model's reasoning, as vLLM can."""

from typing import ClassVar

from starlette.requests import Request
from starlette.responses import Response

from . import openai_chat
from .api import OVERLOADED, Handler, json_body
from .openai_api import OpenAiApi
from .refusal import Failure, Json

CHAT = "qwen3-coder"


class ChatServer(OpenAiApi):
    """A mock of a server that has no Responses API."""

    key = "key-of-the-chat-server"
    listed: ClassVar[list[str]] = [CHAT]

    def routes(self) -> dict[str, Handler]:
        return {"GET /v1/models": self.models, "POST /v1/chat/completions": self.chat}

    def overflow(self) -> Failure:
        message = (
            "This model's maximum context length is 32768 tokens. However, your request has 40000 input "
            "tokens. Please reduce the length of the input messages."
        )
        return Failure(400, message)

    async def chat(self, request: Request) -> Json | Response:
        body = await json_body(request)
        # These servers sample by `top_k` too.
        body.pop("top_k", None)
        asked = openai_chat.question(body, self.listed)
        asked.shows_thought = True
        return openai_chat.reply(body, asked, self.ask(asked), self.error(Failure(500, OVERLOADED)))
