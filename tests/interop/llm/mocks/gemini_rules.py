"""What the Gemini API asks of a request.

The SDK has types for the parts of a body, which serve Vertex AI too. The bodies themselves are declared here.
"""

import json
import re
from enum import Enum
from typing import Literal, TypeVar

from google.genai import types
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from . import script
from .api import Json, Refusal, require

VERTEX_SCHEMA_FIELDS = {"additional_properties", "defs", "ref"}


class Body(BaseModel):
    """The base class of the request bodies."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, populate_by_name=True)


class Generate(Body):
    """The body of a request to generate content."""

    contents: list[types.Content] = Field(min_length=1)
    system_instruction: types.Content | None = None
    tools: list[types.Tool] = []
    tool_config: types.ToolConfig | None = None
    safety_settings: list[types.SafetySetting] = []
    generation_config: types.GenerationConfig = types.GenerationConfig()
    cached_content: str | None = None


class Count(Body):
    """The body of a request to count tokens."""

    contents: list[types.Content]


class Embed(Body):
    """The body of a request for one embedding."""

    model: str
    content: types.Content
    task_type: str | None = None
    title: str | None = None
    output_dimensionality: int | None = None


class EmbedBatch(Body):
    """The body of a request for several embeddings."""

    requests: list[Embed] = Field(min_length=1, max_length=100)


class Instance(Body):
    """One prompt for Imagen."""

    prompt: str


class ImageParameters(Body):
    """The parameters of a request to Imagen."""

    sample_count: int = Field(default=4, ge=1, le=4)
    aspect_ratio: Literal["1:1", "3:4", "4:3", "9:16", "16:9"] = "1:1"
    sample_image_size: Literal["1K", "2K"] = "1K"


class Predict(Body):
    """The body of a request to Imagen."""

    instances: list[Instance] = Field(min_length=1, max_length=1)
    parameters: ImageParameters = ImageParameters()


AnyBody = TypeVar("AnyBody", bound=Body)


def parse(shape: type[AnyBody], body: Json) -> AnyBody:
    """Parses a body, and refuses one that the API would refuse."""
    try:
        parsed = shape.model_validate_json(json.dumps(body))
    # The SDK's enums raise AttributeError on what is not a string, such as a list of types.
    except (ValidationError, AttributeError) as error:
        raise Refusal(400, f"Invalid JSON payload received. {error}") from error
    check(parsed)
    return parsed


def check(value: object) -> None:
    """Refuses what the SDK's types let through."""
    match value:
        case Enum():
            require(value.name in type(value).__members__, f"Invalid value {value.name}")
        case list() | dict():
            for item in value.values() if isinstance(value, dict) else value:
                check(item)
        case BaseModel():
            check_rules(value)
            for name in value.model_fields_set:
                description = type(value).model_fields[name].description or ""
                require("not supported in Gemini API" not in description, f'Unknown name "{to_camel(name)}"')
                check(getattr(value, name))


def check_rules(value: BaseModel) -> None:
    """Refuses a value that breaks a rule of the API reference."""
    match value:
        case types.Content():
            require(value.parts, "contents.parts must not be empty")
        case types.Part():
            data = value.text or value.model_fields_set - {"text", "thought"}
            require(data, "Unable to submit request because it has an empty text parameter")
        case types.Schema():
            for name in value.model_fields_set & VERTEX_SCHEMA_FIELDS:
                raise Refusal(400, f'Unknown name "{to_camel(name)}" in a schema')
            require(value.type != "OBJECT" or value.properties, "properties: should be non-empty for OBJECT")
            require(value.type != "ARRAY" or value.items, "items: missing field")
        case types.FunctionDeclaration():
            require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", value.name or ""), "Invalid function name")
            both = value.parameters and value.parameters_json_schema
            require(not both, "parameters and parametersJsonSchema are mutually exclusive")
        case types.FunctionResponse():
            require(value.name and value.response is not None, "functionResponse needs name and response")
        case types.ThinkingConfig():
            both = value.thinking_level and value.thinking_budget is not None
            require(not both, "You can only set only one of thinking budget and thinking level")
        case types.GenerationConfig() if value.response_schema or value.response_json_schema:
            require(value.response_mime_type == "application/json", "A schema needs a JSON responseMimeType")


def tool_results(contents: list[types.Content]) -> list[tuple[Json, str]]:
    """Calls have no ids here, so results pair with them by position."""
    unanswered = "The number of function response parts must equal that of the function call turn"
    results = []
    calls: list[types.FunctionCall] = []
    for content in contents:
        require(content.role in ("user", "model", None), "Please use a valid role: user, model")
        parts = content.parts or []
        responses = [part.function_response for part in parts if part.function_response]
        require(len(responses) == len(calls), unanswered)
        for call, response in zip(calls, responses, strict=True):
            require((response.name, response.id) == (call.name, call.id), "The response is to another call")
            results.append((call.args or {}, " ".join(map(str, (response.response or {}).values()))))
        calls = [part.function_call for part in parts if part.function_call]
        if calls:
            # The API also takes a placeholder, at the cost of the model's reasoning. This does not.
            given = next(part for part in parts if part.function_call).thought_signature
            require(given, "Function call is missing a thought_signature")
            require(given == script.signature(calls[0].name or ""), "Corrupted thought signature")
    require(not calls, unanswered)
    return results


def question(body: Json) -> script.Question:
    """Checks a request and returns what it asks the model."""
    request = parse(Generate, body)
    config = request.generation_config
    return script.Question(
        prompt=text_of(request.contents[-1]),
        tools=[entry.name or "" for tool in request.tools for entry in tool.function_declarations or []],
        results=tool_results(request.contents),
        thinking=bool(config.thinking_config and config.thinking_config.include_thoughts),
        structured=bool(config.response_schema or config.response_json_schema),
    )


def text_of(content: types.Content) -> str:
    """Returns the text of a content's parts."""
    return "".join(part.text or "" for part in content.parts or [])
