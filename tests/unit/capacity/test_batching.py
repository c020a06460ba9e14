"""How the simulated queue forms batches, and what its calls and requests take."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore.capacity.costs import CallCosts, as_average_calls, as_calls_of
from percore.capacity.stations import Station, last_items
from percore.sizes import mix, padding
from percore_workers.timing.batching import Rules


def batches(arrivals, shapes, by_size, rules, now=0):
    calls = padding.call_shapes(mix.of(["n"], [1, 2, 3, 4], [1] * 4), [], 1)
    costs = CallCosts(calls, by_size, np.ones(4), [rules.batch], np.ones((1, 4)))
    object.__setattr__(costs, "drawn", lambda count, seed: np.array(shapes))
    requests, taken = Station([0], ["cpu"], 1, [costs], [1]).items(np.array(arrivals), []).lanes, []
    while requests.waiting_since() is not None:
        due, _, first, after = requests.take(now, rules.max_wait)
        taken.append((due, requests.arrivals[first:after], requests.shapes[first:after]))
    return taken


def test_a_batch_that_fills_overtakes_an_older_one_that_waits():
    taken = batches([0, 1, 2, 50], [1, 0, 0, 1], True, Rules(2, 10))
    assert taken == [(2, [1, 2], [0, 0]), (10, [0], [1]), (60, [50], [1])]
    assert batches([0, 1, 2], [1, 0, 0], False, Rules(2, 10))[0] == (1, [0, 1], [1, 0])
    assert batches([0, 1, 2], [1, 0, 0], True, Rules(2, 10), now=99)[0] == (99, [0], [1])


@given(st.integers(0, 999), st.integers(1, 5), st.integers(0, 30), st.booleans())
def test_every_request_is_served_once_and_waits_no_longer_than_it_may(seed, batch, wait, by_size):
    source = random.Random(seed)
    arrivals = sorted(source.sample(range(300), 60))
    taken = batches(arrivals, source.choices(range(4), k=60), by_size, Rules(batch, wait))
    assert sorted(moment for _, moments, _ in taken for moment in moments) == arrivals
    assert [due for due, _, _ in taken] == sorted(due for due, _, _ in taken)
    for due, moments, shapes in taken:
        assert len(moments) <= batch and moments[-1] <= due <= moments[0] + wait
        assert not by_size or len(set(shapes)) == 1


def test_a_stall_in_a_short_call_adds_to_a_long_one_and_does_not_multiply_it():
    costs, lengths = np.full(100, 0.1), np.full(100, 100)
    lengths[50] += 2000
    assert as_calls_of(np.full(2, 5.0), as_average_calls(lengths, costs)) == pytest.approx(
        [5000, 7000], abs=5
    )


def test_a_request_is_as_late_as_its_last_item():
    first = map(np.array, ([0, 1], [0, 50], [10, 10]))
    second = map(np.array, ([0, 0, 1, 1], [0, 8, 50, 53], [8, 8, 3, 3]))
    began, lengths = last_items(2, [tuple(first), tuple(second)])
    assert (began + lengths).tolist() == [16, 60]
