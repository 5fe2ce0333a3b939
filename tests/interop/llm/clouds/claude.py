"""What the clouds refuse of Anthropic's API, which they get later than its own service does.

These errors are a `Failure`, because a gateway can find out about them only by trying.
"""

import json

from mocks.anthropic_rules import HAIKU
from mocks.api import Json, require
from mocks.refusal import Failure

TOOL_SEARCH, CONTEXT_MANAGEMENT = "tool-search-tool-2025-10-19", "context-management-2025-06-27"
BETAS = {
    TOOL_SEARCH,
    CONTEXT_MANAGEMENT,
    "context-1m-2025-08-07",
    "interleaved-thinking-2025-05-14",
    "mid-conversation-tool-changes-2026-07-01",
    "token-counting-2024-11-01",
}


def unknown_betas(model: str, flags: list[str]) -> list[str]:
    """Returns the flags that a model lacks. The smallest lacks all."""
    return [flag for flag in flags if flag not in BETAS or model == HAIKU]


def check_fields(body: Json, flags: list[str], versions: list[str], in_path: list[str]) -> None:
    """Refuses a field that belongs in the path, or whose beta flag is missing."""
    require(body.pop("anthropic_version", None) in versions, "anthropic_version: Invalid API version")
    for name in in_path:
        require(name not in body, f"{name}: Extra inputs are not permitted")
    places = [
        f"{key}.{n}.cache_control.ephemeral.scope"
        for key in ("system", "tools")
        for n, item in enumerate(body.get(key, []))
        if isinstance(item, dict) and "scope" in item.get("cache_control", {})
    ]
    places += [
        f"messages.{n}.output_config" for n, it in enumerate(body["messages"]) if "output_config" in it
    ]
    if CONTEXT_MANAGEMENT not in flags and "context_management" in body:
        places.append("context_management")
    if TOOL_SEARCH not in flags:
        deferred = [n for n, tool in enumerate(body.get("tools", [])) if "defer_loading" in tool]
        places += [f"tools.{n}.custom.defer_loading" for n in deferred]
        is_referred_to = '"type": "tool_reference"' in json.dumps(body["messages"])
        require(
            places or not is_referred_to, "Input tag 'tool_reference' does not match any of the expected tags"
        )
    if places:
        raise Failure(400, f"{places[0]}: Extra inputs are not permitted")


def vendor_headers(flags: list[str]) -> dict[str, str]:
    """Returns the headers with which the vendor's mock takes what a cloud takes."""
    return {"anthropic-version": "2023-06-01", "anthropic-beta": ",".join(flags)}
