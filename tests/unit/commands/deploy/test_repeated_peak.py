"""A peak that was measured while the host was slow must not hold the limit down."""

from types import SimpleNamespace

import pytest

import percore
from percore.commands.deploy.served_load import offer_load
from support import results
from support.simulated_servers import KINDS, ImaginedServer, true_limit


class NoFailures(list):
    failures = {}


class Run(SimpleNamespace):
    @property
    def elapsed_s(self):
        return self.server.clock


@pytest.mark.parametrize(("first_peak", "kept_peak"), [(40, 100), (95, 95)])
def test_the_limit_is_found_whatever_the_first_peak(first_peak, kept_peak):
    kind, peak, target, low = KINDS["log-normal"]
    server, served = ImaginedServer(kind), results.case(first_peak)
    run = Run(server=server, progress=percore.Progress())
    settings = SimpleNamespace(targets=[target], seed=0, headroom=0.2, budget=400, trace=None)
    window = SimpleNamespace(rate=peak, inside=NoFailures(), client=None, lost_to_others=None)
    offer_load(run, settings, served, server.offer, None, lambda: window)
    assert served.throughput.mean == kept_peak
    limit = true_limit(kind, target, low, peak, 40_000)
    assert served.capacity[0].predicted == pytest.approx(limit, rel=0.1)


def test_a_lower_rate_is_tried_if_the_only_window_in_the_budget_was_an_overload():
    kind, peak, target, _ = KINDS["fixed"]
    server, served = ImaginedServer(kind), results.case(2 * peak)
    run = Run(server=server, progress=percore.Progress())
    settings = SimpleNamespace(targets=[target], seed=0, headroom=0, budget=1, trace=None)
    offer_load(run, settings, served, server.offer, None)
    assert 0 < served.capacity[0].predicted < peak and server.clock < 15
