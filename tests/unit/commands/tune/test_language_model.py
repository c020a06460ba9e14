"""The standings of a search for a server that generates tokens."""

import pytest

from percore.commands.tune import finals
from percore.results.models import Point
from support.token_results import case, limit


def missed_at(rate, late):
    [capacity] = limit(None)
    capacity.searched = False
    point = Point(rate=rate, measured=True, requests=100, late={capacity.target: late})
    return case(30, id="b", capacity=[capacity], curve=[point])


@pytest.mark.parametrize(
    "rival, is_beaten",
    [
        (case(9, id="b"), True),
        (case(30, id="b"), False),
        (case(30, id="b", capacity=limit(8)), True),
        (case(30, id="b", capacity=limit(9.9)), False),
        (case(30, id="b", capacity=limit(None)), True),
        (missed_at(10, 50), True),
        (missed_at(10, 2), False),
        (missed_at(21, 100), False),
    ],
)
def test_a_rival_is_beaten_only_if_its_limit_must_be_lower(rival, is_beaten):
    pick = case(20, id="a", capacity=limit(10))
    assert finals.not_beaten([pick, rival], pick) == ([] if is_beaten else [rival])
