"""Provides the official clients. Only base URL and key decide where they go."""

from dataclasses import dataclass

from anthropic import Anthropic
from google import genai
from google.genai.types import HttpOptions
from openai import OpenAI


@dataclass
class Endpoint:
    """The address and key from which each SDK's client is made."""

    url: str
    key: str

    # Without retries, which would hide a failure, and with every reply checked against the SDK's types.
    def openai(self) -> OpenAI:
        url = f"{self.url}/v1"
        return OpenAI(base_url=url, api_key=self.key, max_retries=0, _strict_response_validation=True)

    def anthropic(self) -> Anthropic:
        return Anthropic(base_url=self.url, api_key=self.key, max_retries=0, _strict_response_validation=True)

    def gemini(self) -> genai.Client:
        return genai.Client(api_key=self.key, http_options=HttpOptions(base_url=self.url))
