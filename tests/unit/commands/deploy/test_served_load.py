"""The real load that `--verify` sends when it has no target, on a fake clock."""

from types import SimpleNamespace

import pytest

import percore
from percore.commands.deploy.served_load import offer_load
from support import results
from support.queues import fixed
from support.simulated_servers import ImaginedServer, in_parallel


def load_on(peak):
    server, served = ImaginedServer(in_parallel(fixed(1 / peak))), results.case(peak)
    run = SimpleNamespace(elapsed_s=20, progress=percore.Progress())
    settings = SimpleNamespace(trace=None, targets=[], seed=0, headroom=0, budget=180)
    offer_load(run, settings, served, server.offer, None)
    [point] = served.curve
    return point


@pytest.mark.parametrize(("peak", "most_s"), [(10, 160), (200, 11)])
def test_the_load_lasts_until_it_gives_a_latency(peak, most_s):
    point = load_on(peak)
    assert point.seconds < most_s
    assert point.latency_ms.mean == pytest.approx(2170 / peak, rel=0.25)  # It is an M/D/1 queue.


def test_the_budget_is_not_spent_on_a_latency_that_it_cannot_give():
    point = load_on(1)
    assert not point.latency_ms and point.seconds < 20
