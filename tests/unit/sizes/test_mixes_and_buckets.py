"""Mixes of sizes, their padding, and the choice of buckets."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore.sizes import buckets, mix, padding
from percore_workers.timing.batching import BatchShapes

MIX = mix.of(["n"], [5, 20, 80], [70, 25, 5])


def mean_call(calls):
    return float(np.dot(mix.positions(calls.shapes), calls.of_calls))


@pytest.mark.parametrize(
    ("fixed", "batch", "rate", "padded"),
    [([], 1, 160, 0), ([[20], [80]], 1, 86.96, 0.4565), ([], 4, 290.6, 0.5459)],
)
def test_the_rates_of_a_workload_that_costs_its_size(fixed, batch, rate, padded):
    calls = padding.call_shapes(MIX, fixed, batch)
    assert 2000 * batch / mean_call(calls) == pytest.approx(rate, abs=0.05)
    assert padding.padding(MIX, calls) == pytest.approx(padded, abs=1e-4)


def test_a_batch_is_as_tall_as_its_tallest_item_and_as_wide_as_its_widest():
    calls = padding.call_shapes(mix.of(["h", "w"], [[2, 8], [8, 2]], [1, 1]), [], 2)
    assert calls.shapes == [[2, 8], [8, 2], [8, 8]] and calls.of_items == [0.5, 0.5, 0]
    assert calls.of_calls == pytest.approx([0.25, 0.25, 0.5], abs=0.005)
    assert [BatchShapes(calls.shapes).of(items) for items in ([0, 0], [1], [0, 1])] == [0, 1, 2]


def test_many_sizes_are_thinned_without_losing_the_work_of_rare_long_ones():
    observed = np.ceil(np.random.default_rng(0).lognormal(9, 1.5, 200_000))
    sizes = mix.of(["samples"], observed, np.ones(len(observed)))
    assert len(sizes.values) <= mix.MOST_SIZES and mix.largest(sizes) == [observed.max()]
    assert mix.mean_positions(sizes) == pytest.approx(observed.mean(), rel=0.001)
    squares = np.average(mix.positions(sizes.values) ** 2, weights=sizes.shares)
    assert squares == pytest.approx((observed**2).mean(), rel=0.01)


@pytest.mark.parametrize("most", [4, 5, 6, 7])
def test_a_few_sizes_that_stand_for_unlike_ones_keep_the_mean(most):
    heights = [240, 480, 600, 720, 1080, 1920, 2160, 3000]
    widths = [320, 640, 800, 1280, 1920, 1080, 3840, 4000]
    sizes = mix.of(["h", "w"], np.transpose([heights, widths]), [20, 70, 5, 10, 10, 3, 3, 1])
    fewer = mix.thinned(sizes, most)
    assert len(fewer.values) <= most and mix.largest(fewer) == [3000, 4000]
    assert mix.mean_positions(fewer) == pytest.approx(mix.mean_positions(sizes))


@given(st.integers(0, 9999), st.integers(4, 8))
def test_thinning_keeps_the_mean_whatever_the_shapes(seed, most):
    source = np.random.default_rng(seed)
    sizes = mix.of(["h", "w"], source.integers(1, 40, (20, 2)), source.random(20) ** 4)
    fewer = mix.thinned(sizes, most)
    assert len(fewer.values) <= most and min(fewer.shares) > 0
    assert mix.mean_positions(fewer) == pytest.approx(mix.mean_positions(sizes))


@given(
    st.lists(st.tuples(st.integers(1, 9), st.floats(0.1, 50)), min_size=1, max_size=7),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_the_chosen_buckets_are_the_cheapest_whatever_the_costs(points, count, batch):
    weights, costs = zip(*points, strict=True)
    shapes = [[size + 1] for size in range(len(points))]
    sizes = mix.of(["n"], shapes, weights)

    def cost_of(chosen):
        batches = itertools.product(range(len(shapes)), repeat=batch)
        return sum(
            math.prod(sizes.shares[item] for item in items)
            * costs[min(size for [size] in chosen if size > max(items)) - 1]
            for items in batches
        )

    rivals = [
        [*others, shapes[-1]]
        for fewer in range(count)
        for others in itertools.combinations(shapes[:-1], fewer)
    ]
    chosen, cost = buckets.cheapest(sizes, shapes, costs, count, batch)
    assert cost == pytest.approx(cost_of(chosen)) == pytest.approx(min(map(cost_of, rivals)))


@pytest.mark.parametrize("most", [6, 32])
def test_buckets_end_where_an_accelerators_cost_steps_up(most):
    sizes = mix.of(["n"], range(1, 251), [1 / (size + 20) for size in range(250)])
    shapes = buckets.candidates(sizes, most, 1)
    chosen, choice = buckets.choose(sizes, shapes, [-(-size // 64) for [size] in shapes], 3, 1)
    assert len(shapes) <= most and chosen == [[64], [128], [250]]
    assert choice.with_one_more == [[64], [128], [192], [250]] and choice.gain_of_one_more > 1.05
