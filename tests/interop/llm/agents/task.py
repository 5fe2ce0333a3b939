"""Defines the task that every agent is given, and the model that leads it through."""

import json
import re
import secrets
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mocks.api import Json, require
from mocks.model import Answer, Call, Question

PROMPT = "Read code.txt and picture.png, have the sample server echo the code, and write it to out.txt."
FINISHED = "Finished with"


def png() -> bytes:
    """Returns a green square."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", 8, 8, 8, 2, 0, 0, 0), (b"\0" + b"\0\xff\0" * 8) * 8
    chunks = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(pixels)), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@dataclass
class Turn:
    """What the model knows when it takes a step."""

    asked: Question
    folder: Path
    code: str
    """The code in the results of the last step that gave one."""

    def call(self, name: str, arguments: Json | str) -> Call:
        return self.asked.call(name, arguments)


Step = Callable[[Turn], list[Call]]


class Task:
    """A folder to work in, and a model that can finish only if each tool's result reaches it."""

    def __init__(self, folder: Path, steps: list[Step]) -> None:
        self.folder, self.steps = folder, steps
        self.code = f"code-{secrets.token_hex(8)}"
        self.calls: list[Call] = []
        self.turns: list[Question] = []
        folder.mkdir()
        (folder / "code.txt").write_text(f"{self.code}\n")
        (folder / "picture.png").write_bytes(png())

    def model(self, asked: Question) -> Answer:
        if not asked.tools:
            # The agent wants a title, or advice on which model to use.
            return Answer(text=json.dumps(example(asked.schema)) if asked.schema else "A small task")
        # A tool's name may differ from one provider to the next.
        answered = [result.call.arguments for result in asked.results]
        is_whole = len(answered) == len(self.calls) and all(call.arguments in answered for call in self.calls)
        require(is_whole, f"The model called {self.calls}, but is told of {answered}")
        self.turns.append(asked)
        codes = re.findall(r"code-[0-9a-f]{16}", " ".join(result.text for result in asked.results))
        turn = Turn(asked, self.folder, codes[-1] if codes else "unknown")
        if len(self.turns) > len(self.steps):
            return Answer("All is done.", f"{FINISHED} {turn.code}.")
        calls = self.steps[len(self.turns) - 1](turn)
        self.calls += calls
        return Answer(f"This is step {len(self.turns)}.", "Working on it.", calls)

    def check(self, output: str) -> None:
        """Fails unless the agent did every step, and the model saw what each gave."""
        assert f"{FINISHED} {self.code}." in output
        assert (self.folder / "out.txt").read_text().strip() == f"{self.code} é🌍"
        last = self.turns[-1]
        assert [media.mime_type.partition("/")[0] for media in last.all_media()] == ["image"]
        assert any(f"echo of {self.code}" in result.text for result in last.results)


def example(schema: Json) -> object:
    """Returns a value that fits a flat schema."""
    match str(schema.get("type")).lower():
        case "object":
            return {name: example(inner) for name, inner in schema["properties"].items()}
        case "integer" | "number":
            return 1
    return schema.get("enum", ["text"])[0]
