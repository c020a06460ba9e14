from percore.commands.deploy.report import _missed_targets
from percore.results.models import Capacity
from support import results


def test_a_search_that_ran_out_of_time_is_not_called_a_miss():
    case = results.case(100)
    case.capacity = [Capacity(target="p99 20 ms", floor_ms=4, at_most=70, searched=False)]
    assert _missed_targets(case).startswith("The time ran out before any rate had met p99 20 ms")
    case.capacity[0].searched = True
    assert _missed_targets(case).startswith("The server misses p99 20 ms")
