"""The order and the counting of calls of several sizes, with no real clock."""

from collections import Counter

import pytest

from percore_workers.timing.cycle import spread_order
from support import mixed_calls


@pytest.mark.parametrize("least", [[0, 0, 0], [5000, 1800, 377]])
def test_any_short_run_of_calls_has_nearly_the_true_mix(least):
    order = spread_order(mixed_calls.SHARES, least)
    assert all(Counter(order)[shape] >= count for shape, count in enumerate(least))
    for start in range(0, len(order), 97):
        counts = Counter((order + order)[start : start + 100])
        assert [counts[shape] for shape in range(3)] == pytest.approx([70, 25, 5], abs=3)


def test_a_short_window_gives_the_true_rate_whichever_calls_it_holds():
    rates = [mixed_calls.trial(seed, seconds=0.4, noise=0) for seed in range(40)]
    assert rates == pytest.approx([80] * 40, rel=0.002)


def test_the_intervals_cover_the_true_rate():
    assert mixed_calls.coverage(runs=200) >= 0.92
