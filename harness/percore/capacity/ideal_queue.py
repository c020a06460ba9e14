"""A queue that serves one request at a time, evenly, at a server's peak rate.

It is no model of the server. It is fed the same arrivals, and so shows how hard they were.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from percore.capacity.costs import Floats, Times
from percore.capacity.queue_model import Arrivals
from percore.capacity.sequential_test import burst
from percore.targets import Target

# Backlogs are counted between these edges, in requests.
BACKLOGS = np.concatenate([[0], np.geomspace(0.02, 5000, 600)])
# These shares of the peak are simulated. Above the last, bursts last longer than any window.
_LOADS = np.concatenate(
    [[0.005, 0.02, 0.05], np.arange(0.1, 0.7, 0.05), np.arange(0.7, 0.95, 0.03)]
)
_CALLS = 200_000


def waits(arrivals: Times, peak: float) -> Times:
    """Return the nanoseconds for which each request waits."""
    turns = np.arange(len(arrivals)) * round(1e9 / peak)
    waited: Times = np.maximum.accumulate(arrivals - turns) + turns - arrivals
    return waited


def count_above(backlogs: Floats) -> Times:
    """Return how many of some backlogs exceed each of `BACKLOGS`."""
    return len(backlogs) - np.searchsorted(np.sort(backlogs), BACKLOGS, side="right")


def backlog_at(arrivals: Arrivals, percentile: int, loads: Floats) -> Floats:
    """Return a percentile of the backlog that requests meet, at each of some shares of the peak."""
    backlogs, _ = _simulated(arrivals, percentile)
    # A backlog grows in inverse proportion to the share of the peak that is spare.
    found: Floats = np.interp(loads, _LOADS, backlogs * (1 - _LOADS)) / (1 - loads)
    return found


def rough_limit(arrivals: Arrivals, target: Target, peak: float, alone_s: float) -> float:
    """Return the limit of a perfectly steady server, or 0. It only says which are worth load."""
    if alone_s > target.limit_s:
        return 0.0
    loads = np.linspace(0.01, 0.99, 99)
    meets = backlog_at(arrivals, target.percentile, loads) <= (target.limit_s - alone_s) * peak
    return peak * float(loads[meets].max(initial=loads[0]))


def burst_at(arrivals: Arrivals, percentile: int, load: float) -> float:
    """Return how many of the requests beyond a percentile count as one, at a share of the peak."""
    _, bursts = _simulated(arrivals, percentile)
    return float(np.interp(load, _LOADS, bursts))


@lru_cache(maxsize=16)
def _simulated(arrivals: Arrivals, percentile: int) -> tuple[Floats, Floats]:
    backlogs, bursts, unit = [], [], arrivals.excerpts(1.0, _CALLS)
    for load in _LOADS:
        met = waits((unit / load).astype(np.int64), 1.0) / 1e9
        backlogs.append(np.percentile(met, percentile))
        bursts.append(burst(met > backlogs[-1] + BACKLOGS[1]))
    return np.array(backlogs), np.array(bursts)
