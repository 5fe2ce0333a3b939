"""Runs Gemini CLI."""

from .agent import PACKAGES, Agent
from .task import Step

STEPS: list[Step] = [
    lambda it: [it.call("read_file", {"file_path": name}) for name in ("code.txt", "picture.png")],
    lambda it: [it.call("sample_echo", {"text": f"echo of {it.code}"})],
    lambda it: [it.call("write_file", {"file_path": "out.txt", "content": f"{it.code} é🌍"})],
]


class GeminiCli(Agent):
    name, command = "gemini-cli", "gemini"
    program = PACKAGES / ".bin/gemini"
    steps = STEPS

    def install(self, snippet: str, models: str | None) -> None:
        self.write(".profile", models or "")
        self.write(".gemini/settings.json", snippet)

    def arguments(self, prompt: str) -> list[str]:
        return ["--skip-trust", "--yolo", "--prompt", prompt]
