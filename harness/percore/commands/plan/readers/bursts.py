"""The rate that it takes to serve the bursts in a log of requests."""

from __future__ import annotations

import numpy as np

from percore.readers import timestamps
from percore.readers.columns import Numbers

_WINDOWS = (1, 2, 5, 10, 20, 40)  # These are in seconds, or in any longer ticks of the log's clock.
# A limit is measured with random arrivals, so it allows for chance. The busiest of a day's windows
# is about this many deviations above the mean.
_DEVIATIONS = 4


def burst_rates(moments: Numbers, step_s: float, latency_s: float) -> Numbers:
    """Return the rate that each step's worst burst needs, beyond what chance explains.

    The requests that arrive within a window must all be served by `latency_s` after its end.
    """
    moments = np.sort(moments)
    steps = (moments // step_s - moments[0] // step_s).astype(np.int64)
    rates = np.zeros(steps[-1] + 1)
    for window_s in _tick_s(moments) * np.array(_WINDOWS):
        if window_s < step_s:
            counts = np.searchsorted(moments, moments + window_s) - np.arange(len(moments))
            beyond_chance = counts - _DEVIATIONS * np.sqrt(counts)
            np.maximum.at(rates, steps, beyond_chance / (window_s + latency_s))
    return rates


def _tick_s(moments: Numbers) -> int:
    """Return the whole seconds that all the times are rounded to, and at least one."""
    if timestamps.resolution_s(moments) < 1:
        return 1
    return max(1, int(np.gcd.reduce(np.diff(moments).round().astype(np.int64))))
