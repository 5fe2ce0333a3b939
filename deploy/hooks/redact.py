#!/usr/bin/env python3
"""A Greenroom hook that masks email addresses and some API keys, in either phase.

Usage: redact.py [PORT]
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = re.compile(
    r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+|\b(?:sk-|ghp_)[\w-]{20,}|\bAKIA[0-9A-Z]{16}\b"
)


def redact(value: object) -> object:
    if isinstance(value, str):
        return SECRET.sub("[redacted]", value)
    if isinstance(value, list):
        return [redact(item) for item in value]
    if isinstance(value, dict):
        return {redact(key): redact(item) for key, item in value.items()}
    return value


def judge(message: dict[str, object]) -> dict[str, object]:
    part = next(key for key in ("result", "error", "arguments") if key in message)
    return {"action": "replace", part: redact(message[part])}


class Hook(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(judge(message)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 7340), Hook)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
