"""The search for a language model's limit, on the planted server with a fake clock."""

import itertools

import numpy as np
import pytest

from percore.capacity import sentences
from percore.capacity.queue_model import Arrivals
from percore.capacity.server_search import ServerSearch
from percore.instance_types import strictness
from percore.targets import TokenTarget
from support import simulated_tokens, token_server
from support.simulated_tokens import KINDS, ImaginedModel


@pytest.mark.heavy
@pytest.mark.parametrize(
    "kind",
    [
        "few slots",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("four in five", "large batch")),
    ],
)
def test_it_finds_the_limit_and_what_binds_within_its_budget(kind):
    costs, lengths, target, binds = KINDS[kind]
    truth = simulated_tokens.truth(costs, lengths, target, 4000)
    capacity, _, model = simulated_tokens.search(costs, lengths, target, 300)
    assert capacity.predicted == pytest.approx(truth, rel=0.1)
    assert capacity.binds == binds and binds.upper() in sentences.what_binds(capacity)
    assert (capacity.percentile, capacity.attainment) == (None, target.attainment)
    assert model.clock < 310


def test_a_smaller_batch_is_not_taken_for_a_slowdown():
    costs, lengths, target, _ = KINDS["four in five"]
    assert not simulated_tokens.search(costs, lengths, target, seed=4, peak=9.6)[1].host_change()


@pytest.mark.slow
def test_windows_have_their_share_of_the_crowds_that_miss_a_tpot():
    costs, lengths, target, _ = KINDS["many slots"]
    found = [
        simulated_tokens.search(costs, lengths, target, 540, seed, 9.6)[0] for seed in range(8)
    ]
    truth = simulated_tokens.truth(costs, lengths, target)
    assert np.median([capacity.predicted for capacity in found]) == pytest.approx(truth, rel=0.06)


def test_a_tpot_under_that_of_a_lone_request_is_given_up_at_once():
    costs, lengths, _, _ = KINDS["few slots"]
    capacity, _, model = simulated_tokens.search(costs, lengths, TokenTarget.of(1, 0.01))
    assert (capacity.rate, capacity.lone_tpot_ms) == (None, pytest.approx(12))
    assert strictness.is_too_slow_alone(capacity) and model.clock < 30


def test_the_first_and_last_judged_requests_meet_a_steady_batch():
    costs, lengths, _, _ = KINDS["large batch"]
    moments = np.arange(1, 2001) / 22
    steady = token_server.simulate(costs, moments.tolist(), itertools.repeat(lengths[0]))[1500].tpot
    replies = ImaginedModel(costs, lengths).offer((moments[:200] * 1e9).astype(np.int64), 1)
    assert replies.token_times["tpot"][[0, -1]] / 1e9 == pytest.approx(steady, rel=0.06)


def test_each_arrival_of_a_trace_is_sent_with_its_own_row():
    costs, lengths, target, _ = KINDS["few slots"]
    gaps, model, windows = (
        np.random.default_rng(0).exponential(size=5000),
        ImaginedModel(costs, lengths),
        [],
    )
    offer = model.offer
    model.offer = lambda *given: windows.append(given) or offer(*given)
    ServerSearch(model, 5.8, [target], Arrivals(0, gaps, has_rows=True)).narrow(target, 60)
    loads = [(arrivals, rows) for arrivals, _, rows in windows if len(arrivals) > 1]
    assert len({rows[0] for _, rows in loads}) == len(loads) > 1
    for arrivals, rows in loads:
        assert np.corrcoef(np.diff(arrivals), gaps[rows[1:]])[0, 1] == pytest.approx(1)
