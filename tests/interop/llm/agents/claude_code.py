"""Runs Claude Code, which looks MCP tools up with a tool of its own."""

from .agent import FORMER_KEY, PACKAGES, PLATFORM, Agent
from .task import Step

ECHO = "mcp__greenroom__sample_echo"

STEPS: list[Step] = [
    lambda it: [
        it.call("Read", {"file_path": f"{it.folder}/{name}"}) for name in ("code.txt", "picture.png")
    ],
    lambda it: [it.call("ToolSearch", {"query": f"select:{ECHO}", "max_results": 1})],
    lambda it: [it.call(ECHO, {"text": f"echo of {it.code}"})],
    lambda it: [it.call("Write", {"file_path": f"{it.folder}/out.txt", "content": f"{it.code} é🌍"})],
]


class ClaudeCode(Agent):
    name, command = "claude-code", "claude"
    program = PACKAGES / f"@anthropic-ai/claude-code-{PLATFORM}/claude"
    steps = STEPS

    def install(self, snippet: str, models: str | None) -> None:
        self.write(".profile", models or "")
        code, output = self.shell(snippet, [], FORMER_KEY, self.home)
        assert code == 0, output

    def arguments(self, prompt: str) -> list[str]:
        return ["--print", prompt, f"--allowedTools=Read,Write,{ECHO}"]
