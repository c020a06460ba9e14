"""The rate that it takes to serve the bursts in a log of requests."""

from __future__ import annotations

import math

import numpy as np

from percore.readers import timestamps
from percore.readers.columns import Numbers

_SHORTEST_WINDOW = 0.25  # As a share of the latency limit. A shorter one adds little.
# A limit is measured with random arrivals, so it allows for chance. The busiest of a day's windows
# is about this many deviations above the mean.
_DEVIATIONS = 4
_SILENCE_S = 0.4


def burst_rates(moments: Numbers, step_s: float, latency_s: float) -> Numbers:
    """Return the rate that each step's worst burst needs, beyond what chance explains.

    The requests that arrive within a window must all be served by `latency_s` after its end.
    """
    moments = np.sort(moments)
    steps = (moments // step_s - moments[0] // step_s).astype(np.int64)
    rates = np.zeros(steps[-1] + 1)
    tick_s, shortest_s = _tick_s(moments), _SHORTEST_WINDOW * latency_s
    window_s = tick_s * math.ceil(shortest_s / tick_s) if tick_s else shortest_s
    while window_s < step_s:
        ends = np.searchsorted(moments, moments + window_s - tick_s / 2)
        counts = ends - np.arange(len(moments))
        middles = steps[ends - 1 - counts // 2]  # A burst belongs to the step that has most of it.
        beyond_chance = counts - _DEVIATIONS * np.sqrt(counts)
        np.maximum.at(rates, middles, beyond_chance / (window_s + latency_s))
        window_s *= 2
    return rates.round(2 - math.floor(math.log10(rates.max() or 1)))  # Three digits are enough.


def is_all_clumps(moments: Numbers) -> bool:
    """Return whether a log is silent nearly all the time, as if it were flushed at intervals."""
    gaps = np.diff(np.sort(moments))
    silences = gaps[gaps > max(_SILENCE_S, 1.5 * _tick_s(moments))]
    return bool(silences.sum() > 0.9 * gaps.sum() and len(gaps) > _DEVIATIONS**2 * len(silences))


def _tick_s(moments: Numbers) -> float:
    """Return the seconds that all the times are rounded to, or 0 if that is under 10 ms."""
    if (tick_s := timestamps.resolution_s(moments)) < 1:
        return tick_s
    return max(1, int(np.gcd.reduce(np.diff(moments).round().astype(np.int64))))
