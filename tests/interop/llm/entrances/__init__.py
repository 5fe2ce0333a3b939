"""Holds one conversation through any of the four APIs, with that API's official SDK."""

from .chat import Chat
from .conversation import Conversation, Reply, Settings, StreamFailed, Usage
from .gemini import Gemini
from .messages import Messages
from .responses import Responses

ENTRANCES: dict[str, type[Conversation]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
    "gemini": Gemini,
}

__all__ = ["ENTRANCES", "Conversation", "Reply", "Settings", "StreamFailed", "Usage"]
