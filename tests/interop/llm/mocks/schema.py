"""Finds the faults for which OpenAI and Anthropic refuse a JSON Schema."""

from collections.abc import Iterator

from .refusal import Json

TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
COMBINATORS = ("anyOf", "oneOf", "allOf")


def subschemas(schema: object) -> Iterator[Json]:
    """Yields a schema and every schema inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [each for name in COMBINATORS for each in schema.get(name, [])]
    inner += [
        each for name in ("properties", "$defs", "definitions") for each in schema.get(name, {}).values()
    ]
    for each in inner:
        yield from subschemas(each)


def types_of(schema: Json) -> list[object]:
    given = schema.get("type", [])
    return given if isinstance(given, list) else [given]


def is_valid(schema: Json) -> bool:
    """Returns whether it is JSON Schema, unlike Gemini's dialect with its `OBJECT` and its quoted numbers."""
    bounds = ("minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum")
    return all(
        all(name in TYPES for name in types_of(each))
        and isinstance(each.get("required", []), list)
        and all(isinstance(each.get(name, 0), int | float) for name in bounds)
        for each in subschemas(schema)
    )


def objects(schema: Json) -> list[Json]:
    """Returns the schemas in this one that describe an object."""
    return [each for each in subschemas(schema) if "object" in types_of(each)]


def is_closed(schema: Json) -> bool:
    """Returns whether every object forbids further properties, as constrained decoding needs."""
    return all(each.get("additionalProperties") is False for each in objects(schema))
