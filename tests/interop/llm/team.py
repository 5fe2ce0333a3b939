"""Defines the users, models and tools of these tests."""

from mocks import anthropic_api, gemini_api, openai_api, script
from mocks.api import Json
from mocks.model import Media

GPT = f"openai/{openai_api.CHAT}"
CLAUDE = f"anthropic/{anthropic_api.CHAT}"
GEMINI = f"gemini/{gemini_api.CHAT}"
CHAT_MODELS = [GPT, CLAUDE, GEMINI]

ALIASES = {"coder": CLAUDE, "writer": GPT, "resilient": [f"misconfigured/{anthropic_api.CHAT}", GEMINI]}
PRICES = {"inputPerM": 3, "outputPerM": 15, "cacheReadPerM": 0.3, "cacheWritePerM": 3.75}

GROUPS = {"everything": {}, "embeddings": {"models": ["*/*embedding*"]}, "sonnet": {"models": [CLAUDE]}}
USERS: dict[str, Json] = {
    "alice": {"group": "everything"},
    "bob": {"group": "embeddings"},
    "carol": {"group": "everything", "limits": {"tokensPerDay": 1}},
    "dave": {"group": "sonnet"},
}

# Schemas as MCP servers publish them.
WEATHER: Json = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 1},
        "unit": {"$ref": "#/$defs/Unit"},
        "days": {"type": ["integer", "null"], "exclusiveMinimum": 0, "default": None},
    },
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"Unit": {"enum": ["celsius", "fahrenheit"]}},
}
NO_PARAMETERS: Json = {"type": "object", "properties": {}}

FORECASTS = {"Paris": "sunny", "東京": "rain"}
REPORT = "Paris: sunny; 東京: rain"

IMAGE = Media("image/png", script.base64(b"\x89PNG" + bytes(range(256))))
PDF = Media("application/pdf", script.base64(b"%PDF-1.7 \xff\xfe and so on"))
