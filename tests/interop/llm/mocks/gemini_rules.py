"""What the Gemini API asks of a request.

The SDK has types for the parts of a body, which serve Vertex AI too. The bodies themselves are declared here.
"""

import json
import re
from base64 import urlsafe_b64decode
from enum import Enum
from typing import Literal, TypeVar

from google.genai import types
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from . import script
from .model import Call, Media, Question, Result, Tool
from .refusal import Json, Refusal, require
from .signature import claim_of

VERTEX_SCHEMA_FIELDS = {"additional_properties", "defs", "ref"}
# What the docs offer for a call that Gemini did not make, as it is written there or encoded once more.
PLACEHOLDERS = [
    form
    for text in ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
    for form in (urlsafe_b64decode(text), text.encode())
]
# What a signature on a function call holds.
SIGNED_CALL = "call"
MODES = {"ANY": "required", "NONE": "none"}


class Body(BaseModel):
    """The base class of the request bodies."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, populate_by_name=True)


class Generate(Body):
    """The body of a request to generate content."""

    model: str | None = None
    contents: list[types.Content] = Field(min_length=1)
    system_instruction: types.Content | None = None
    tools: list[types.Tool] = []
    tool_config: types.ToolConfig | None = None
    safety_settings: list[types.SafetySetting] = []
    generation_config: types.GenerationConfig = types.GenerationConfig()
    cached_content: str | None = None


class Count(Body):
    """The body of a request to count tokens."""

    contents: list[types.Content] = []
    generate_content_request: Generate | None = None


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


class ImageConfig(Body):
    """The shape of the images that a Gemini model draws."""

    aspect_ratio: Literal["1:1", "2:3", "3:2", "3:4", "4:3", "4:5", "5:4", "9:16", "16:9", "21:9"] = "1:1"
    image_size: Literal["512", "1K", "2K", "4K"] = "1K"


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
Turns = list[tuple[str, list[types.Part]]]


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
        case types.FunctionCallingConfig() if value.allowed_function_names:
            require(
                value.mode in ("ANY", "VALIDATED"), "allowed_function_names needs the mode ANY or VALIDATED"
            )
        case types.ThinkingConfig():
            both = value.thinking_level and value.thinking_budget is not None
            require(not both, "You can only set only one of thinking budget and thinking level")
        case types.GenerationConfig() if value.response_schema or value.response_json_schema:
            require(value.response_mime_type == "application/json", "A schema needs a JSON responseMimeType")


def turns(contents: list[types.Content]) -> Turns:
    """Returns the conversation's turns. Neighbouring contents of one role count as one."""
    merged: Turns = []
    for content in contents:
        require(content.role in ("user", "model", None), "Please use a valid role: user, model")
        if not merged or merged[-1][0] != (content.role or "user"):
            merged.append((content.role or "user", []))
        merged[-1][1].extend(content.parts or [])
    return merged


def media_of(parts: list[types.Part] | list[types.FunctionResponsePart]) -> list[Media]:
    blobs = [part.inline_data for part in parts if part.inline_data]
    return [Media(blob.mime_type or "", script.base64(blob.data or b"")) for blob in blobs]


def tool_results(conversation: Turns) -> list[Result]:
    """Returns each call with its result. They pair by position, since a call need not have an id."""
    unanswered = "The number of function response parts must equal that of the function call turn"
    results = []
    calls: list[types.FunctionCall] = []
    for index, (role, parts) in enumerate(conversation):
        responses = [part.function_response for part in parts if part.function_response]
        require(len(responses) == len(calls), unanswered)
        for call, response in zip(calls, responses, strict=True):
            require((response.name, response.id) == (call.name, call.id), "The response is to another call")
            fields = response.response or {}
            asked, text = (
                Call(call.name or "", call.args or {}, id=call.id),
                " ".join(map(str, fields.values())),
            )
            results.append(Result(asked, text, media_of(response.parts or []), "error" in fields))
        calls = [part.function_call for part in parts if part.function_call]
        misplaced = "Please ensure that function call turn comes immediately after a user turn"
        require(not calls or (role == "model" and index > 0), misplaced)
    require(not calls, unanswered)
    return results


def signed_calls(conversation: Turns, account: str) -> int:
    """Checks every signature, and counts the calls that have their own.

    The first call of each step must be signed, from the user's last words on.
    """
    count, is_current = 0, True
    for role, parts in reversed(conversation):
        for part in parts:
            if part.thought_signature and part.thought_signature not in PLACEHOLDERS:
                claim = claim_of(account, script.base64(part.thought_signature))
                require(claim, "Corrupted thought signature.")
                count += claim == SIGNED_CALL and bool(part.function_call)
        for first in [part for part in parts if part.function_call][:1]:
            missing = "Function call is missing a thought_signature in functionCall parts."
            require(first.thought_signature or not is_current, missing)
        is_current &= role == "model" or any(part.function_response for part in parts)
    return count


def schema_of(json_schema: Json | None, schema: types.Schema | None) -> Json | None:
    return schema.model_dump(mode="json", by_alias=True, exclude_none=True) if schema else json_schema


def tools_of(request: Generate) -> list[Tool]:
    declared = [entry for tool in request.tools for entry in tool.function_declarations or []]
    tools = [
        Tool(it.name or "", schema_of(it.parameters_json_schema, it.parameters) or {}) for it in declared
    ]
    require(len({tool.name for tool in tools}) == len(tools), "Duplicate function declaration found")
    mixes = tools and any(tool.google_search for tool in request.tools)
    may_mix = request.tool_config and request.tool_config.include_server_side_tool_invocations
    require(not mixes or may_mix, "Please enable tool_config.include_server_side_tool_invocations")
    return tools


def tool_choice(request: Generate, tools: list[Tool]) -> str:
    calling = request.tool_config and request.tool_config.function_calling_config
    if not calling:
        return "auto"
    require(tools, "Function calling config is set without function_declarations.")
    allowed = calling.allowed_function_names or []
    require(set(allowed) <= {tool.name for tool in tools}, "allowed_function_names should be a subset")
    mode = calling.mode.value if calling.mode else "AUTO"
    return allowed[0] if mode == "ANY" and len(allowed) == 1 else MODES.get(mode, "auto")


def question(model: str, request: Generate, account: str) -> Question:
    """Checks a request and returns what it asks the model."""
    require(request.model in (None, f"models/{model}"), "model: unexpected model name format")
    config = request.generation_config
    thinking = config.thinking_config or types.ThinkingConfig()
    conversation = turns(request.contents)
    parts = [part for _, turn in conversation for part in turn]
    tools = tools_of(request)
    return Question(
        model=model,
        prompt=text_of(request.contents[-1]),
        instructions=[text_of(request.system_instruction)] if request.system_instruction else [],
        texts=[part.text for part in parts if part.text and not part.thought],
        media=media_of(parts),
        tools=tools,
        results=tool_results(conversation),
        choice=tool_choice(request, tools),
        schema=schema_of(config.response_json_schema, config.response_schema),
        effort=thinking.thinking_level.value.lower() if thinking.thinking_level else None,
        shows_thought=bool(thinking.include_thoughts),
        max_tokens=config.max_output_tokens,
        signatures=signed_calls(conversation, account),
    )


def text_of(content: types.Content) -> str:
    """Returns the text of a content's parts."""
    return "".join(part.text or "" for part in content.parts or [])
