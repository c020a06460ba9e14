"""The intervals that a chart draws around the percentiles of real load."""

import numpy as np
import pytest

from percore.capacity.steps import percentile_interval, tail_bursts
from percore_workers.timing.histogram import Histogram


def latencies(random, count, load):
    """One server with random arrivals and exponential calls of 10 ms, by Lindley's recursion."""
    calls, gaps = random.exponential(1e7, count), random.exponential(1e7 / load, count)
    walk = np.concatenate([[0], np.cumsum(calls - gaps)[:-1]])
    return (walk - np.minimum.accumulate(walk) + calls).astype(np.int64)


def interval(times, percent):
    histogram = Histogram()
    histogram.record(times.tolist(), 1)
    return percentile_interval(histogram, percent, tail_bursts(times)[percent])


@pytest.mark.parametrize("percent", [50, 99])
@pytest.mark.parametrize(
    ("load", "count"), [(0.3, 600), (0.6, 2000), pytest.param(0.6, 20_000, marks=pytest.mark.slow)]
)
@pytest.mark.heavy
def test_coverage_in_a_queue_whose_percentiles_are_known(percent, load, count):
    truth_ms = -np.log(1 - percent / 100) * 10 / (1 - load)
    random = np.random.default_rng(0)
    bounds = [interval(latencies(random, count, load), percent) for _ in range(300)]
    assert np.mean([low <= truth_ms <= (high or np.inf) for low, high in bounds]) >= 0.92


def test_much_load_gives_a_narrow_interval_and_little_gives_no_upper_end():
    random = np.random.default_rng(0)
    low, high = interval(latencies(random, 200_000, 0.3), 99)
    assert high < 1.1 * low
    assert interval(latencies(random, 200, 0.3), 99)[1] is None
