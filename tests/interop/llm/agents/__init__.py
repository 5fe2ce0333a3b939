"""Runs the real coding agents, each set up only by what `greenroom connect` prints."""

from .agent import Agent
from .claude_code import ClaudeCode
from .codex import Codex
from .gemini_cli import GeminiCli
from .opencode import Opencode
from .task import Task

AGENTS: dict[str, type[Agent]] = {agent.name: agent for agent in (ClaudeCode, Codex, GeminiCli, Opencode)}

__all__ = ["AGENTS", "Agent", "Task"]
