"""`load` must not pass a server that it sent no load."""

from percore.commands.load.command import Load
from percore.results.models import Point
from support.served_results import case, limit, result


def test_it_fails_unless_some_set_up_of_a_server_had_load():
    loaded = case(20, id="a", capacity=limit(10), curve=[Point(rate=8, measured=True, requests=99)])
    assert Load.exit_status(result(case(10))) == 1
    assert Load.exit_status(result(case(10), loaded)) == 0
