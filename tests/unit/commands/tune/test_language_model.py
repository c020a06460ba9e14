"""The standings of a search for a server that generates tokens."""

import pytest

from percore.commands.tune import finals
from percore.results.models import Point, Screen, Search, Setup
from support.served_results import result
from support.token_results import case, limit


def missed_at(rate, late):
    [capacity] = limit(None)
    capacity.searched = False
    point = Point(rate=rate, measured=True, requests=100, late={capacity.target: late})
    return case(30, id="b", capacity=[capacity], curve=[point])


@pytest.mark.parametrize(
    "rival, is_beaten",
    [
        (case(8.5, id="b"), True),
        (case(9.5, id="b"), False),
        (case(30, id="b"), False),
        (case(30, id="b", capacity=limit(6)), True),
        (case(30, id="b", capacity=limit(8)), False),
        (case(30, id="b", capacity=limit(9.9)), False),
        (case(30, id="b", capacity=limit(None)), True),
        (missed_at(7, 50), True),
        (missed_at(7, 2), False),
        (missed_at(21, 100), False),
    ],
)
def test_a_rival_is_beaten_only_if_its_limit_must_be_lower(rival, is_beaten):
    pick = case(20, id="a", capacity=limit(10))
    assert finals.not_beaten([pick, rival], pick, None) == ([] if is_beaten else [rival])


@pytest.mark.parametrize(
    "screened_peak, standings", [(10, ["best", "slower"]), (14, ["undecided", "undecided"])]
)
def test_a_lead_that_the_hosts_drift_could_have_made_is_no_win(screened_peak, standings):
    searched = result(case(14, id="a", capacity=limit(10)), case(10, id="b", capacity=limit(7)))
    for finalist in searched.cases:
        del finalist.workers[1:]
    searched.search = Search(
        space=2,
        default="a",
        finalists=["a", "b"],
        setups={id: Setup(candidate=n, settings={}) for n, id in enumerate("ab")},
        screens=[Screen(candidate=1, round=0, throughput=screened_peak)],
    )
    assert [case.standing for case in finals.summarise(searched, 0.02, False).cases] == standings
