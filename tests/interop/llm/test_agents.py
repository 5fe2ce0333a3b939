"""Tests that the real coding agents finish a task through the gateway, on any vendor's model."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from agents import AGENTS, Agent, Task, codex
from agents.agent import FORMER_KEY
from agents.task import PROMPT
from gateway import BINARY, key_of, running
from mocks import anthropic_api, anthropic_rules, openai_api, openai_rules
from mocks.api import Json
from mocks.model import Answer, Model, Question
from mocks.refusal import Failure, Overflow
from targets import CHAT_ONLY, FOUR_APIS, Target

KEY = key_of("alice")

Connect = Callable[..., Agent]


@pytest.fixture
def connect(targets_config: Json, tmp_path: Path) -> Iterator[Connect]:
    """Returns a function that starts a gateway, and sets an agent up for it with these arguments."""

    def start(name: str, *arguments: str, **settings: Json) -> Agent:
        sample = {"command": str(BINARY), "args": ["sample-server"]}
        config = targets_config | {"mcpServers": {"sample": sample}} | settings
        gateway = stack.enter_context(running(config, tmp_path))
        published = tmp_path / "published.json"
        published.write_text(json.dumps(config | {"publicUrl": gateway.url}))
        agent = AGENTS[name](tmp_path)
        agent.connect("--config", str(published), *arguments)
        return agent

    with ExitStack() as stack:
        yield start


def finish(agent: Agent, task: Task, *options: str) -> None:
    code, output = agent.run(task, PROMPT, KEY, *options)
    assert code == 0, output
    task.check(output)
    assert agent.files_with(FORMER_KEY) == agent.files_with(KEY) == []


def finish_at(target: Target, agent: Agent, task: Task, *options: str) -> None:
    """Also checks that the model got all of its reasoning back, in every turn."""
    target.mock.model = task.model
    finish(agent, task, *options)
    assert [turn.signatures for turn in task.turns] == [n * target.signs for n in range(len(task.steps) + 1)]


def allow_learning_the_limits_name(target: Target) -> None:
    """opencode's `max_tokens` passes through until it is refused, for the title and for one turn at most."""
    refusals = target.mock.refusals
    assert len(refusals) <= 2 and all("Use 'max_completion_tokens'" in refusal for refusal in refusals)
    refusals.clear()


@pytest.mark.parametrize("target", FOUR_APIS)
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_finishes_a_task(
    connect: Connect, targets: dict[str, Target], name: str, target: str
) -> None:
    # Under an alias, an agent cannot tell what the model is.
    agent = connect(name, modelAliases={"smart": [targets[target].model]})
    finish_at(targets[target], agent, agent.new_task())
    if (name, target) == ("opencode", "chat"):
        allow_learning_the_limits_name(targets[target])


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_server_with_only_chat_is_found_out(
    connect: Connect, targets: dict[str, Target], name: str
) -> None:
    agent = connect(name, "--model", targets[CHAT_ONLY].model)
    finish_at(targets[CHAT_ONLY], agent, agent.new_task())


@pytest.mark.parametrize("target", FOUR_APIS)
@pytest.mark.parametrize("model", [openai_rules.TOOL_SEARCH, openai_rules.CODE_MODE])
def test_codex_in_its_other_styles_of_tools(
    connect: Connect, targets: dict[str, Target], model: str, target: str
) -> None:
    is_code_mode = model == openai_rules.CODE_MODE
    agent = connect("codex", "--model", model, modelAliases={model: [targets[target].model]})
    task = agent.new_task(codex.CODE_MODE if is_code_mode else codex.TOOL_SEARCH)
    if is_code_mode or target != "messages":
        finish_at(targets[target], agent, task)
    else:
        # The search in the second step adds to `tools`, and Claude's thinking until then is bound to those.
        targets[target].mock.model = task.model
        finish(agent, task)
        assert [turn.signatures for turn in task.turns] == [0, 1, 0, 1, 2]
    if target == "responses":
        headers = targets[target].mock.last_request.headers
        assert "session-id" in headers and (openai_api.LITE_HEADER in headers) == is_code_mode


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("claude-code", ["messages", "gemini", "responses", "chat", "messages"]),
        ("codex", ["responses", "messages", "gemini", "responses"]),
        ("gemini-cli", ["gemini", "responses", "messages", "gemini"]),
        ("opencode", ["messages", "gemini", "responses", "chat"]),
    ],
)
def test_a_task_fails_over_to_another_vendor_in_every_turn(
    connect: Connect, targets: dict[str, Target], name: str, route: list[str]
) -> None:
    agent = connect(name, modelAliases={"smart": [targets[each].model for each in dict.fromkeys(route)]})
    task = agent.new_task()

    def up_only_in_its_turn(provider: str) -> Model:
        def model(asked: Question) -> Answer:
            if asked.tools and provider != route[len(task.turns)]:
                raise Failure(503, "The model is overloaded.", "server_error")
            return task.model(asked)

        return model

    for each in route:
        targets[each].mock.model = up_only_in_its_turn(each)
    finish(agent, task)
    assert len(task.turns) == len(route)
    assert task.turns[-1].signatures == targets[route[-1]].signs, "the first turn's signature has come home"
    if name == "opencode":
        allow_learning_the_limits_name(targets["chat"])


def only(target: Target, models: list[str]) -> Json:
    return {target.name: target.provider | {"models": models}}


def test_claude_codes_own_names_reach_the_providers_models(
    connect: Connect, targets: dict[str, Target]
) -> None:
    target = targets["messages"]
    models = {"opus": "claude-opus-4-6", "sonnet": anthropic_api.NEWEST, "haiku": anthropic_rules.HAIKU}
    agent = connect("claude-code", providers=only(target, list(models.values())))
    for name, model in (models | {"fable": models["opus"]}).items():
        task = agent.new_task()
        finish_at(target, agent, task, "--model", name)
        assert {turn.model for turn in task.turns} == {model}


@pytest.mark.parametrize(
    ("name", "model"), [("claude-code", "sonnet"), ("gemini-cli", "auto"), ("gemini-cli", "pro")]
)
def test_an_agents_own_names_work_at_another_vendor(
    connect: Connect, targets: dict[str, Target], name: str, model: str
) -> None:
    target = targets["responses"]
    agent = connect(name, providers=only(target, [openai_api.EMBEDDING, target.model_id]))
    finish_at(target, agent, agent.new_task(), "--model", model)
    if model == "auto":
        assert target.mock.questions[0].schema, "it first asks a small model which one to use"


@pytest.mark.parametrize("target", ["responses", "gemini"])
def test_claude_code_compacts_when_another_vendors_context_is_full(
    connect: Connect, targets: dict[str, Target], target: str
) -> None:
    agent = connect("claude-code", "--model", targets[target].model)
    task = agent.new_task()
    summary = "The files have been read."

    def model(asked: Question) -> Answer:
        if "<summary>" in asked.texts[-1]:
            return Answer(text=f"<summary>{summary}</summary>")
        if any(summary in text for text in asked.texts):
            return Answer(text="Carrying on.")
        if len(task.turns) == 3:
            raise Overflow
        return task.model(asked)

    targets[target].mock.model = model
    code, output = agent.run(task, PROMPT, KEY)
    assert code == 0 and "Carrying on." in output, output


@pytest.mark.parametrize("target", ["messages", "gemini"])
def test_codex_knows_when_another_vendors_context_is_full(
    connect: Connect, targets: dict[str, Target], target: str
) -> None:
    def model(_: Question) -> Answer:
        raise Overflow

    agent = connect("codex", "--model", targets[target].model)
    targets[target].mock.model = model
    _, output = agent.run(agent.new_task(), PROMPT, KEY)
    assert "ran out of room in the model's context window" in output
