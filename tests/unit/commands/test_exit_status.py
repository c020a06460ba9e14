"""A missed latency target is exit status 1."""

import pytest

import percore
from percore.commands.deploy.command import Deploy
from percore.commands.load.command import Load
from percore.commands.tune.command import Tune
from percore.results.models import Capacity, Search
from support import results


def capacity(limit_ms, rate):
    return Capacity(target=f"p99 {limit_ms} ms", percentile=99, limit_ms=limit_ms, rate=rate)


@pytest.mark.parametrize("command", [Load, Deploy])
def test_a_target_that_no_case_meets_is_exit_status_1(command):
    slow, fast = (results.case(9, capacity=[capacity(5, rate)]) for rate in (None, 3))
    assert command.exit_status(results.result("t", slow)) == 1
    assert command.exit_status(results.result("t", slow, fast)) == 0


def test_a_search_whose_pick_misses_its_target_is_exit_status_1():
    result = results.result("t", results.case(9))
    result.search, result.settings = Search(space=1, default="a", pick="a"), {"p99": [0.005]}
    assert Tune.exit_status(result) == 1
    with pytest.raises(percore.UsageError, match="missed p99 5 ms"):
        result.cases[0].capacity = [capacity(5, None)]
        percore.deploy(result.model_copy(update={"kind": "load", "search": None}), "local", "out")
