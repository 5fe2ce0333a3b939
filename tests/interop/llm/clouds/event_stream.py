"""Writes AWS's binary event stream. `test_requests` has botocore read it."""

import json
import struct
from collections.abc import Iterable
from random import Random
from zlib import crc32

from starlette.responses import Response, StreamingResponse

from mocks.api import Json
from mocks.model import Answer

STRING = 7


def frame(headers: dict[str, str], payload: Json) -> bytes:
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), STRING, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload, ensure_ascii=False).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", crc32(prelude)) + head + body
    return message + struct.pack(">I", crc32(message))


def event(name: str, payload: Json) -> bytes:
    """Returns an event, which Bedrock pads to hide the length of its text."""
    return frame({":message-type": "event", ":event-type": name}, payload | {"p": "abcdefgh"})


def exception(name: str, message: str) -> bytes:
    return frame({":message-type": "exception", ":exception-type": name}, {"message": message})


def respond(frames: Iterable[bytes]) -> Response:
    """Streams the frames in chunks that end anywhere."""
    chunks = Answer(cuts=Random(1)).pieces(b"".join(frames), longest=600)
    headers = {"x-amzn-requestid": "a-bedrock-request", "x-amzn-bedrock-content-type": "application/json"}
    return StreamingResponse(chunks, headers=headers, media_type="application/vnd.amazon.eventstream")
