"""Tests a conversation whose provider fails in the middle, so that an alias moves it to another."""

from collections.abc import Iterator
from itertools import permutations

import pytest

from entrances import ENTRANCES, Settings
from gateway import key_of, running
from mocks import script
from mocks.api import Json
from mocks.model import Answer, Question, Result, Tool
from mocks.refusal import Failure
from sdks import Endpoint
from targets import FOUR_APIS, Target
from team import WEATHER

# Every two vendors, and two accounts at one vendor.
MOVES = [*permutations(FOUR_APIS, 2), *((name, f"{name}-2") for name in FOUR_APIS if name != "chat")]


@pytest.fixture(scope="module")
def aliases(
    running_targets: dict[str, Target], targets_config: Json, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Endpoint]:
    """Runs a gateway in which each case has an alias and providers of its own, and so starts healthy."""
    providers: Json = {}
    chains: dict[str, list[str]] = {}
    for entrance in ENTRANCES:
        for move in MOVES:
            alias = "_".join([entrance, *move])
            for n, target in enumerate(running_targets[name] for name in move):
                providers[f"{alias}_{n}"] = target.provider | {
                    "models": [target.model_id],
                    "discovery": False,
                }
                chains.setdefault(alias, []).append(f"{alias}_{n}/{target.model_id}")
    config = targets_config | {"providers": providers, "modelAliases": chains}
    with running(config, tmp_path_factory.mktemp("aliases")) as gateway:
        yield Endpoint(gateway.url, key_of("alice"))


def looking_up(asked: Question) -> Answer:
    return Answer(
        script.THOUGHT, "Looking.", [asked.call("weather", {"city": city}) for city in script.CITIES]
    )


def overloaded(_: Question) -> Answer:
    # With a code, a Responses stream begins before it fails.
    raise Failure(503, "The model is overloaded.", "server_error")


@pytest.mark.parametrize(("first", "second"), MOVES)
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_conversation_moves_between_calls_and_their_results(
    aliases: Endpoint, targets: dict[str, Target], entrance: str, first: str, second: str
) -> None:
    settings = Settings(tools=[Tool("weather", WEATHER)], effort="low")
    conversation = ENTRANCES[entrance](aliases, f"{entrance}_{first}_{second}", True, settings)
    conversation.say("How is the weather?")
    own_turns = {first: 0, second: 0}
    for turn, (up, down) in enumerate([(first, second), (second, first), (second, first), (first, second)]):
        targets[up].mock.model, targets[down].mock.model = looking_up, overloaded
        conversation.give([Result(call, "sunny") for call in conversation.ask().calls])
        asked = targets[up].asked
        assert len(asked.results) == 2 * turn
        assert asked.signatures == own_turns[up] * targets[up].signs, "each gets its own signatures back"
        own_turns[up] += 1
