"""Signs reasoning so that only the account that made it can read it again."""

import hashlib
from base64 import b64decode, b64encode

# Its base64 is `+//+`, which is safe neither in an id nor in a URL.
HEAD = b"\xfb\xff\xfe"
# As long as a real signature.
TAG_SIZE = 700


def sign(account: str, claim: str) -> str:
    """Returns a signature that holds the claim."""
    tag = hashlib.shake_256(f"{account} {claim}".encode()).digest(TAG_SIZE)
    return b64encode(HEAD + tag + claim.encode()).decode()


def claim_of(account: str, signature: str) -> str | None:
    """Returns what a signature holds, or None if this account did not make it."""
    try:
        claim = b64decode(signature, validate=True)[len(HEAD) + TAG_SIZE :].decode()
    except ValueError:
        return None
    return claim if sign(account, claim) == signature else None
