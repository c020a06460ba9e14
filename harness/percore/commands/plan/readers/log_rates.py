"""The rates in each step of a log of requests: its mean, and what its bursts need."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from percore.readers import timestamps
from percore.readers.columns import Numbers

_SHORTEST_WINDOW = 0.25  # As a share of the latency limit. A shorter one adds little.
# A limit is measured with random arrivals, so it allows for chance. The busiest of a day's windows
# exceeds the mean by about this many deviations, and by as many requests more.
_DEVIATIONS = 4
_SILENCE_S, _LEAST_CLUMP = 0.4, 4


def mean_rates(moments: Numbers, step_s: float) -> Numbers:
    """Return each step's rate. A log that begins within a step has not risen in the next one."""
    means: Numbers = np.bincount(_steps(moments, step_s)) / step_s
    if len(means) > 1:
        covered = 1 - moments.min() % step_s / step_s
        means[0] = max(means[0], min(means[0] / covered, means[1]))
    return means


def burst_rates(moments: Numbers, step_s: float, latency_s: float) -> Numbers:
    """Return the rate that each step's worst burst needs, or 0 if chance explains it.

    The requests that arrive within a window must all be served by `latency_s` after its end.
    """
    moments = np.sort(moments)
    steps = _steps(moments, step_s)
    # A step in which the traffic begins or ends averages less than its usual rate.
    means = np.pad(mean_rates(moments, step_s), 1)
    usual = np.max([means[:-2], means[1:-1], means[2:]], axis=0)
    rates = np.zeros(len(usual))
    tick_s, shortest_s = timestamps.resolution_s(moments), _SHORTEST_WINDOW * latency_s
    window_s = tick_s * math.ceil(shortest_s / tick_s) if tick_s else shortest_s
    while window_s < step_s:
        ends = np.searchsorted(moments, moments + window_s - tick_s / 2)
        counts = ends - np.arange(len(moments))
        middles = steps[ends - 1 - counts // 2]  # A burst belongs to the step that has most of it.
        beyond_chance = counts - _DEVIATIONS * (1 + np.sqrt(usual[middles] * window_s))
        np.maximum.at(rates, middles, beyond_chance / (window_s + latency_s))
        window_s *= 2
    rates[rates <= usual] = 0
    return rates.round(2 - math.floor(math.log10(rates.max() or 1)))  # Three digits are enough.


def is_all_clumps(moments: Numbers) -> bool:
    """Return whether a log is silent nearly all the time, as if it were flushed at intervals."""
    gaps = np.diff(np.sort(moments))
    silences = gaps[gaps > max(_SILENCE_S, 1.5 * timestamps.resolution_s(moments))]
    return bool(silences.sum() > 0.9 * gaps.sum() and len(gaps) > _LEAST_CLUMP * len(silences))


def _steps(moments: Numbers, step_s: float) -> NDArray[np.int64]:
    return np.asarray(moments // step_s - moments.min() // step_s, np.int64)
