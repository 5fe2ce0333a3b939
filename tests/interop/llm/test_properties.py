"""Tests generated conversations and generated cuts of streams. Each seed always gives the same case.

`PROPERTY_CASES=100 run llm llm/test_properties.py` runs more of them.
"""

import os
from dataclasses import replace
from random import Random

import pytest

from entrances import ENTRANCES, Conversation, Settings
from mocks.api import Json
from mocks.model import Answer, Call, Media, Question, Result, Stop, Tool
from sdks import Endpoint
from targets import CHAT_ONLY, FOUR_APIS, Target
from team import IMAGE, NO_PARAMETERS, PDF, WEATHER

SEEDS = range(int(os.environ.get("PROPERTY_CASES", "3")))
TURNS = 6
# What escapes, what takes several bytes or two UTF-16 units, and what looks like SSE's own framing.
WORDS = [
    "word",
    "é",
    "東京",
    "🌍",
    '"',
    "\\",
    "\\u00e9",
    "\n",
    "\r\n",
    "\n\ndata: [DONE]\n\n",
    "\t",
    "{",
    "\u2028",
    " ",
]
TREE: Json = {
    "type": "object",
    "properties": {"children": {"type": "array", "items": {"$ref": "#"}}, "type": {"const": "leaf"}},
}
SCHEMAS = [WEATHER, NO_PARAMETERS, TREE]


def text(random: Random) -> str:
    """Returns text that is found nowhere else in the conversation."""
    return f"<{random.getrandbits(32):x}{''.join(random.choices(WORDS, k=random.randint(0, 8)))}>"


def value(random: Random, depth: int = 2) -> object:
    match random.randrange(6 if depth else 4):
        case 0:
            return text(random)
        case 1:
            return random.randint(-(2**40), 2**40)
        case 2:
            return random.choice([True, False, None])
        case 3:
            return random.randint(0, 1000) + 0.25
        case 4:
            return [value(random, depth - 1) for _ in range(random.randint(0, 3))]
    return {text(random): value(random, depth - 1) for _ in range(random.randint(0, 3))}


def some_media(random: Random) -> list[Media]:
    return random.choice([[], [], [], [IMAGE], [PDF], [IMAGE, PDF]])


def settings_for(entrance: str, random: Random) -> Settings:
    tools = [Tool(f"tool_{n}", random.choice(SCHEMAS)) for n in range(random.randint(1, 3))]
    if entrance == "responses":
        tools += [Tool("patch", None), Tool("inner", WEATHER, namespace="space")]
    system = random.choice([None, text(random)])
    return Settings(system=system, tools=tools, effort=random.choice([None, "low", "high"]))


def some_answer(random: Random, tools: list[Tool]) -> Answer:
    """Returns an answer whose calls are as the client should get them."""
    calls = [
        Call(
            tool.name, text(random) if tool.schema is None else {text(random): value(random)}, tool.namespace
        )
        for tool in random.choices(tools, k=random.choice([0, 1, 1, 2, 3]))
    ]
    said = random.choice(["", text(random)]) if calls else text(random)
    return Answer(random.choice(["", text(random), text(random)]), said, calls)


def play(target: Target, answer: Answer) -> None:
    """Has the target give this answer, with the tools as it was offered them."""

    def model(asked: Question) -> Answer:
        return replace(answer, calls=[asked.call(call.name, call.arguments) for call in answer.calls])

    target.mock.model = model


def converse(conversation: Conversation, route: list[Target], random: Random) -> None:
    """Takes a turn at each of these providers, and checks that each gets all that was said before."""
    said: list[str] = []
    instructed: list[str] = []
    media: list[Media] = []
    given: list[Result] = []
    calls: list[Call] = []
    for target in route:
        if calls:
            results = [Result(call, text(random), some_media(random)) for call in calls]
            conversation.give(random.sample(results, len(results)))
            given += results
            media += [each for result in results for each in result.media]
        if not calls or random.random() < 0.2:
            said.append(text(random))
            attached = some_media(random)
            conversation.say(said[-1], attached)
            media += attached
        if random.random() < 0.2:
            instructed.append(text(random))
            conversation.instruct(instructed[-1])

        answer = some_answer(random, conversation.settings.tools)
        play(target, answer)
        conversation.model, conversation.stream = target.model, random.random() < 0.5
        reply = conversation.ask()
        assert (reply.text, reply.calls) == (answer.text, answer.calls)

        asked = target.asked
        arrived = "".join(asked.texts)
        places = [arrived.index(each) for each in said]
        assert places == sorted(places)
        assert all(each in arrived + "".join(asked.instructions) for each in instructed)
        assert sorted(asked.all_media(), key=str) == sorted(media, key=str)
        assert len(asked.results) == len(given)
        for result in given:
            [found] = [it for it in asked.results if result.text in it.text]
            assert found.call == asked.call(result.call.name, result.call.arguments)
        said += [reply.text] * bool(reply.text)
        calls = reply.calls


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [*FOUR_APIS, CHAT_ONLY])
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_any_conversation_passes_the_targets_checks(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str, seed: int
) -> None:
    random = Random(f"{entrance} {name} {seed}")
    conversation = ENTRANCES[entrance](translator, "", False, settings_for(entrance, random))
    converse(conversation, [targets[name]] * TURNS, random)


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_any_conversation_moves_between_vendors(
    translator: Endpoint, targets: dict[str, Target], entrance: str, seed: int
) -> None:
    random = Random(f"{entrance} {seed}")
    route = [targets[name] for name in random.choices([*FOUR_APIS, CHAT_ONLY], k=2 * TURNS)]
    converse(ENTRANCES[entrance](translator, "", False, settings_for(entrance, random)), route, random)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [*FOUR_APIS, CHAT_ONLY])
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_stream_in_any_chunks_is_the_same_reply(
    translator: Endpoint, targets: dict[str, Target], entrance: str, name: str, seed: int
) -> None:
    random, target = Random(f"{entrance} {name} {seed}"), targets[name]
    settings = settings_for(entrance, random)
    answer = some_answer(random, settings.tools)
    stops: list[Stop] = ["end"] if answer.calls else ["end", "length", "refusal"]
    play(target, replace(answer, stop=random.choice(stops), cuts=random))
    whole, streamed = (
        ENTRANCES[entrance](translator, target.model, stream, settings).answer_to("Go on.")
        for stream in (False, True)
    )
    assert streamed == whole
    assert (whole.text, whole.calls) == (answer.text, answer.calls)
