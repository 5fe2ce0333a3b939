"""Runs opencode."""

from .agent import PACKAGES, PLATFORM, Agent
from .task import Step

STEPS: list[Step] = [
    lambda it: [it.call("read", {"filePath": f"{it.folder}/{name}"}) for name in ("code.txt", "picture.png")],
    lambda it: [it.call("sample_echo", {"text": f"echo of {it.code}"})],
    lambda it: [it.call("write", {"filePath": f"{it.folder}/out.txt", "content": f"{it.code} é🌍"})],
]


class Opencode(Agent):
    name, command = "opencode", "opencode"
    program = PACKAGES / f"opencode-{PLATFORM}/bin/opencode"
    steps = STEPS

    def install(self, snippet: str, models: str | None) -> None:
        self.write(".config/opencode/opencode.json", snippet)

    def arguments(self, prompt: str) -> list[str]:
        return ["run", prompt]
