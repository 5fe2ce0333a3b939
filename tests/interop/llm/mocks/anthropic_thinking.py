"""Signs Claude's thinking, and checks it when it comes back.

A signature covers its text. On newer models it is also bound to its prefix: `system`, the tools that are not
deferred, and the messages before it, less their cache markers and their thinking. Thinking may be left out
from the start of a conversation, but not from between other thinking.
"""

import hashlib
import json

from .refusal import Json, Refusal, require
from .signature import claim_of, sign

THINKING = ("thinking", "redacted_thinking")


def blocks(content: str | list[Json]) -> list[Json]:
    """Returns a message's content as a list of blocks."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def meaning(block: Json) -> Json:
    """Returns a block or a tool without what the model does not see."""
    kept = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    if kept.get("type") == "tool_result":
        kept["content"] = [meaning(inner) for inner in blocks(kept.get("content", []))]
    return kept


class Prefix:
    """Reads a conversation from its start, and knows what the next thinking block is bound to."""

    def __init__(self, account: str, body: Json, is_bound: bool) -> None:
        tools = [meaning(tool) for tool in body.get("tools", []) if not tool.get("defer_loading")]
        self.account = account
        self.prefix = digest([meaning(block) for block in blocks(body.get("system") or [])], tools)
        self.previous = "none"
        self.signatures = 0
        binding = body.get("thinking", {}).get("block_binding") or {}
        drops = binding.get("prefix_mismatch_behavior") == "drop_block"
        for m, message in enumerate(body["messages"]):
            for b, block in enumerate(blocks(message.get("content", []))):
                if block["type"] not in THINKING:
                    self.prefix = digest(self.prefix, message["role"], meaning(block))
                    continue
                invalid = f"messages.{m}.content.{b}: Invalid `signature` in `thinking` block"
                if self.fits(block, invalid) or not is_bound:
                    self.previous = digest(block["signature"])
                    self.signatures += 1
                else:
                    require(
                        drops,
                        f"{invalid}. The block is bound to a different conversation. Remove the block, or "
                        'set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
                    )

    def fits(self, block: Json, complaint: str) -> bool:
        """Refuses a block that this account did not sign, and returns whether it was made here."""
        claim = claim_of(self.account, block.get("signature", ""))
        if claim is None:
            raise Refusal(400, complaint)
        text, prefix, previous = claim.split()
        # A block whose text was omitted is read from its signature alone.
        require(text in (digest(""), digest(block["thinking"])), complaint)
        return prefix == self.prefix and self.previous in ("none", previous)

    def block(self, text: str) -> Json:
        """Returns the thinking block that comes next."""
        signature = sign(self.account, f"{digest(text)} {self.prefix} {self.previous}")
        return {"type": "thinking", "thinking": text, "signature": signature}
