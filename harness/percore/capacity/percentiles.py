"""Confidence intervals for latency percentiles under real load. No verdict rests on them."""

from __future__ import annotations

import numpy as np

from percore.capacity.costs import Times
from percore.capacity.sequential_test import burst
from percore.targets import PERCENTILES
from percore_workers.timing.histogram import Histogram


def tail_bursts(latency: Times) -> dict[int, float]:
    """Return, for each percentile, how many slower requests count as one independent sample.

    A short load sees few of the longest bursts, so each is at least that of a lower percentile.
    """
    if not len(latency):
        return dict.fromkeys(PERCENTILES, 1.0)
    bursts = [burst(latency > limit) for limit in np.percentile(latency, PERCENTILES)]
    return dict(zip(PERCENTILES, map(float, np.maximum.accumulate(bursts)), strict=True))


def percentile_interval(
    latency: Histogram, percent: int, burst_size: float
) -> tuple[float, float | None]:
    """Return a 95% interval in ms, from the ranks of the requests that count as independent.

    It has no upper end if there were too few to expect any beyond the percentile.
    """
    from scipy.special import bdtrik  # Importing scipy.stats would take a second of the budget.

    count = max(1, round(latency.samples / burst_size))
    low, high = np.ceil(bdtrik([0.025, 0.975], count, percent / 100))
    upper = latency.percentile(100 * (high + 1) / count) / 1e6 if high < count else None
    return latency.percentile(100 * low / count) / 1e6, upper
