"""Runs Codex, which offers its tools in one of three styles, by the model's name."""

import json

from mocks.model import Call

from .agent import PACKAGES, Agent
from .task import Step, Turn


def patch(turn: Turn) -> str:
    return f"*** Begin Patch\n*** Add File: out.txt\n+{turn.code} é🌍\n*** End Patch\n"


def read(turn: Turn) -> list[Call]:
    picture = {"path": f"{turn.folder}/picture.png"}
    return [turn.call("exec_command", {"cmd": "cat code.txt"}), turn.call("view_image", picture)]


def echo(turn: Turn) -> list[Call]:
    return [turn.call("sample_echo", {"text": f"echo of {turn.code}"})]


# For a name that Codex does not know, every tool is a function, and MCP's are in a namespace.
NAMESPACES: list[Step] = [
    read,
    echo,
    lambda it: [it.call("exec_command", {"cmd": f"echo '{it.code} é🌍' >out.txt"})],
]
TOOL_SEARCH: list[Step] = [
    read,
    lambda it: [it.call("tool_search", {"query": "Returns the text that it is given"})],
    echo,
    lambda it: [it.call("apply_patch", patch(it))],
]
# The model writes JavaScript for one free-form tool.
CODE_MODE: list[Step] = [
    lambda it: [it.call("exec", 'text(await tools.exec_command({cmd: "cat code.txt"}))')],
    lambda it: [it.call("exec", f'image(await tools.view_image({{path: "{it.folder}/picture.png"}}))')],
    lambda it: [
        it.call("exec", f'text(await tools.mcp__greenroom__sample_echo({{text: "echo of {it.code}"}}))')
    ],
    lambda it: [it.call("exec", f"text(await tools.apply_patch({json.dumps(patch(it))}))")],
]


class Codex(Agent):
    name, command = "codex", "codex"
    program = PACKAGES / ".bin/codex"
    steps = NAMESPACES

    def install(self, snippet: str, models: str | None) -> None:
        self.write(".codex/config.toml", f"{models}\n{snippet}\n")

    def arguments(self, prompt: str) -> list[str]:
        # Without these it waits some seconds for its vendor's own services.
        offline = ["--config=analytics.enabled=false", "--disable=plugins"]
        # On a busy machine it would begin before it has the MCP tools.
        wait = "--config=mcp_optional_startup_grace_ms=60000"
        permissions = ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        return ["exec", *permissions, *offline, wait, prompt]
