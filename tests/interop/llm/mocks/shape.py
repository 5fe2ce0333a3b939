"""Checks JSON against the `TypedDict`s of the OpenAI and Anthropic SDKs, allowing no unknown field.

Pydantic cannot do this: it leaves an `Iterable` unchecked until it is read.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from .refusal import Refusal


class Mismatch(Refusal):
    """A refusal of a value that does not match its type."""

    def __init__(self, path: tuple[str | int, ...], problem: str) -> None:
        super().__init__(400, f"{'.'.join(map(str, path))}: {problem}")
        # Of a union's failures, the deepest is the telling one, unless it is only the wrong variant.
        self.relevance = len(path) - (path[-1:] in [("type",), ("role",)])


@cache
def fields(shape: type) -> tuple[dict[str, Any], set[str]]:
    """Returns a type's fields, and the names of the required ones."""
    marked = get_type_hints(shape, include_extras=True)
    origins: dict[str, object] = {name: get_origin(hint) for name, hint in marked.items()}
    return get_type_hints(shape), {name for name, origin in origins.items() if origin is Required}


def conform(value: object, shape: object, *path: str | int) -> None:
    """Refuses a value that does not match the type."""
    origin, arguments = get_origin(shape) or shape, get_args(shape)
    if origin in (object, Any):
        return
    if origin in (Union, UnionType):
        conform_to_any(value, arguments, *path)
    elif origin is Literal:
        if not any(value == option and type(value) is type(option) for option in arguments):
            raise Mismatch(path, f"Input should be one of {arguments}")
    elif isinstance(origin, type) and is_typeddict(origin) and isinstance(value, dict):
        conform_to_fields(value, origin, *path)
    elif origin in (dict, Mapping) and isinstance(value, dict):
        for key, member in value.items():
            conform(member, arguments[1], *path, key)
    elif arguments and hasattr(origin, "__iter__") and origin not in (dict, Mapping) and type(value) is list:
        for index, item in enumerate(value):
            conform(item, arguments[0], *path, index)
    elif (type(value), origin) != (int, float) and type(value) is not (origin or NoneType):
        raise Mismatch(path, f"Input should be a valid {getattr(origin, '__name__', origin)}")


def conform_to_any(value: object, shapes: Iterable[object], *path: str | int) -> None:
    """Refuses a value that matches none of the types."""
    mismatches = []
    for shape in shapes:
        try:
            return conform(value, shape, *path)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda mismatch: mismatch.relevance)


def conform_to_fields(value: dict[str, object], shape: type, *path: str | int) -> None:
    """Refuses an object whose fields do not match the type."""
    known, required = fields(shape)
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        if name not in known:
            raise Mismatch((*path, name), "Extra inputs are not permitted")
        conform(value[name], known[name], *path, name)
    for name in required - value.keys():
        raise Mismatch((*path, name), "Field required")
