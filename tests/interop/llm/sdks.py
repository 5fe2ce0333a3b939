"""Provides the official clients. Only base URL and key decide where they go."""

from dataclasses import dataclass
from functools import cache

from anthropic import Anthropic
from google import genai
from google.genai.types import HttpOptions
from openai import OpenAI


@dataclass(frozen=True)
class Endpoint:
    """The address and key from which each SDK's client is made. None retries, which would hide a failure."""

    url: str
    key: str
    is_strict: bool = True
    """Whether every reply is checked against the SDK's types."""

    def openai(self) -> OpenAI:
        return openai_client(self)

    def anthropic(self) -> Anthropic:
        return anthropic_client(self)

    def gemini(self) -> genai.Client:
        """Returns a client for the caller to close."""
        return genai.Client(api_key=self.key, http_options=HttpOptions(base_url=self.url))

    def shared_gemini(self) -> genai.Client:
        return gemini_client(self)


# Making a client takes longer than most tests, as it loads the root certificates.
@cache
def openai_client(to: Endpoint) -> OpenAI:
    url = f"{to.url}/v1"
    return OpenAI(base_url=url, api_key=to.key, max_retries=0, _strict_response_validation=to.is_strict)


@cache
def anthropic_client(to: Endpoint) -> Anthropic:
    return Anthropic(base_url=to.url, api_key=to.key, max_retries=0, _strict_response_validation=to.is_strict)


@cache
def gemini_client(to: Endpoint) -> genai.Client:
    return to.gemini()
