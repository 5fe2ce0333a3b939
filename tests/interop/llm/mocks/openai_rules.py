"""What OpenAI asks of a request to either of its APIs for text."""

import json
import re

from . import schema
from .model import Media
from .refusal import Json, Refusal, require

CHAT, NO_REASONING = "gpt-5", "gpt-4.1"
# Codex gives each of these another style of tools.
TOOL_SEARCH, CODE_MODE = "gpt-5.5", "gpt-6.2-sol"
EFFORTS = {
    CHAT: ["minimal", "low", "medium", "high"],
    NO_REASONING: [],
    TOOL_SEARCH: ["none", "low", "medium", "high", "xhigh"],
    CODE_MODE: ["none", "low", "medium", "high", "xhigh", "max"],
}


def require_model(body: Json, models: list[str]) -> None:
    missing = f"The model `{body.get('model')}` does not exist or you do not have access to it."
    require(body.get("model") in models, missing, 404, "model_not_found")


def refuse_unsupported(param: str, advice: str = "") -> None:
    message = f"Unsupported parameter: '{param}' is not supported with this model.{advice}"
    raise Refusal(400, message, "unsupported_parameter", param)


def check_reasoning(body: Json, effort: str | None, param: str) -> None:
    """Refuses an effort that the model lacks, and sampling by a model that reasons."""
    efforts = EFFORTS[body["model"]]
    if effort and not efforts:
        refuse_unsupported(param)
    unsupported = f"Unsupported value: '{effort}' is not supported with the '{body['model']}' model."
    supported = f" Supported values are: {', '.join(map(repr, efforts))}."
    require(effort in (None, *efforts), unsupported + supported, 400, "unsupported_value", param)
    for name in ("temperature", "top_p"):
        if efforts and effort != "none" and body.get(name) not in (None, 1):
            refuse_unsupported(name)


def check_length(value: str | None, longest: int, param: str) -> None:
    too_long = (
        f"Invalid '{param}': string too long. Expected a string with maximum length {longest}, "
        f"but got a string with length {len(value or '')} instead."
    )
    require(len(value or "") <= longest, too_long, 400, "string_above_max_length", param)


def check_identifiers(body: Json) -> None:
    for name in ("user", "safety_identifier", "prompt_cache_key"):
        check_length(body.get(name), 64, name)


def check_name(name: str, param: str) -> None:
    pattern = f"Invalid '{param}': string does not match pattern '^[a-zA-Z0-9_-]+$'."
    require(re.fullmatch(r"[\w-]+", name, re.ASCII), pattern, 400, "invalid_value", param)
    check_length(name, 64, param)


def check_schema(given: Json, owner: str, is_strict: bool | None) -> None:
    """Refuses the schema of a function or of an answer."""
    invalid = f"Invalid schema for {owner}:"
    require(schema.is_valid(given), f"{invalid} it is not valid under any of the given schemas.")
    is_object = given.get("type") == "object" and not given.keys() & {*schema.COMBINATORS, "enum", "not"}
    top = "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
    require(is_object or not given, f"{invalid} {top}")
    arrays = [each for each in schema.subschemas(given) if "array" in schema.types_of(each)]
    require(all("items" in each for each in arrays), f"{invalid} array schema missing items.")
    if is_strict:
        closed = "'additionalProperties' is required to be supplied and to be false."
        require(schema.is_closed(given), f"{invalid} {closed}")
        for each in schema.objects(given):
            complete = set(each.get("required", [])) == set(each.get("properties", {}))
            require(complete, f"{invalid} 'required' must include every key in properties.")


def output_schema(kind: str | None, details: Json, texts: list[str]) -> Json | None:
    """Checks the format that the answer must have, and returns its schema."""
    if kind == "json_object":
        require("json" in " ".join(texts).lower(), "The messages must contain the word 'json' in some form")
    if kind != "json_schema":
        return None
    check_name(details["name"], "json_schema.name")
    given: Json = details.get("schema", {})
    check_schema(given, f"response_format '{details['name']}'", details.get("strict"))
    return given


def arguments_of(text: str) -> Json:
    """Parses a call's arguments. vLLM and llama.cpp refuse any that are not JSON."""
    try:
        arguments: Json = json.loads(text)
    except ValueError as error:
        raise Refusal(400, f"Invalid function arguments: {error}") from error
    return arguments


def image(url: str) -> list[Media]:
    """Returns the image in a data URL, or nothing for an image on the web."""
    if url.startswith("https://"):
        return []
    if found := re.fullmatch(r"data:(image/(?:png|jpeg|gif|webp));base64,([\w+/=]+)", url):
        return [Media(found[1], found[2])]
    raise Refusal(400, "Invalid image URL: expected a base64 data URL with an image MIME type.")


def file(fields: Json) -> list[Media]:
    require(fields.get("filename"), "Missing required parameter: 'filename'.")
    if found := re.fullmatch(r"data:(application/pdf);base64,([\w+/=]+)", fields.get("file_data", "")):
        return [Media(found[1], found[2])]
    raise Refusal(400, "Invalid file data: expected a base64 data URL with the MIME type application/pdf.")
