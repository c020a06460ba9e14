"""A verification of a slow language model, on a fake clock."""

from types import SimpleNamespace

import pytest

import percore
from percore.commands.deploy.served_load import offer_load
from percore.targets import TokenTarget
from support import results
from support.simulated_tokens import ImaginedModel, peak_of
from support.token_server import Costs


class Run(SimpleNamespace):
    @property
    def elapsed_s(self):
        return self.model.clock


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(3))
def test_it_proves_some_rate_where_the_usual_one_is_out_of_reach(seed):
    costs, lengths = Costs(1, 3.5, 15, 2), [(64, 16)]
    model, served = ImaginedModel(costs, lengths, seed), results.case(peak_of(costs, lengths))
    target = TokenTarget.of(3, 0.1, 0.9)
    settings = SimpleNamespace(targets=[target], seed=seed, headroom=0.2, budget=310, trace=None)
    offer_load(Run(model=model, progress=percore.Progress()), settings, served, model.offer, None)
    assert served.capacity[0].confirmed and model.clock < 330
