"""Tests that the real coding agents finish a task on each cloud."""

import json
from pathlib import Path

import pytest

from agents import AGENTS
from agents.task import PROMPT
from gateway import BINARY, key_of

from . import azure, bedrock, converse, vertex
from .account import Accounts, Clouds, Start, config_with


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("claude-code", f"bedrock/{bedrock.CLAUDE}"),
        ("claude-code", f"bedrock/{converse.NOVA}"),
        ("claude-code", f"vertex/{vertex.CLAUDE}"),
        ("codex", f"azure/{azure.CHAT}"),
        ("codex", f"bedrock/{converse.LLAMA}"),
        ("gemini-cli", f"vertex/{vertex.GEMINI}"),
    ],
)
def test_an_agent_finishes_a_task(
    strict_clouds: Clouds, accounts: Accounts, start: Start, tmp_path: Path, name: str, model: str
) -> None:
    sample = {"command": str(BINARY), "args": ["sample-server"]}
    settings = {"modelAliases": {"smart": [model]}, "mcpServers": {"sample": sample}}
    gateway = start(accounts.providers(), accounts.variables, **settings).gateway
    published = tmp_path / "published.json"
    published.write_text(json.dumps(config_with(accounts.providers(), publicUrl=gateway.url, **settings)))
    (tmp_path / "agent").mkdir()
    agent = AGENTS[name](tmp_path / "agent")
    agent.connect("--config", str(published), "--model", "smart")
    task = agent.new_task()
    strict_clouds.of(model).model = task.model
    code, output = agent.run(task, PROMPT, key_of("alice"))
    assert code == 0, output
    task.check(output)
