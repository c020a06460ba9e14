"""A queue that serves one request at a time, evenly, at a server's peak rate.

It is no model of the server. It is fed the same arrivals, and so shows how hard they were.
It also picks arrivals that are as hard as usual, so that a brief load is not easy by luck.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from percore.capacity.costs import Floats, Times
from percore.capacity.queue_model import Arrivals
from percore.capacity.sequential_test import burst
from percore.targets import PERCENTILES, Target

# Backlogs are counted between these edges, in requests.
BACKLOGS = np.concatenate([[0], np.geomspace(0.02, 5000, 600)])
# These shares of the peak are simulated. Above the last, bursts last longer than any window.
_LOADS = np.concatenate(
    [[0.005, 0.02, 0.05], np.arange(0.1, 0.7, 0.05), np.arange(0.7, 0.95, 0.03)]
)
_CALLS = 200_000
_POISSON = Arrivals(0)
# Typical arrivals have their due share of requests beyond each of these percentiles of the backlog.
_MATCHED = (*PERCENTILES, 99.7)
_DRAWS, _FEWEST_DRAWS, _MOST_DRAWN = 200, 10, 200_000
_TOO_EASY = 3  # A shortfall of hard requests weighs this many times as much as an excess.


def waits(arrivals: Times, peak: float) -> Times:
    """Return the nanoseconds for which each request waits."""
    turns = np.arange(arrivals.shape[-1]) * round(1e9 / peak)
    waited: Times = np.maximum.accumulate(arrivals - turns, axis=-1) + turns - arrivals
    return waited


def no_backlogs() -> Times:
    """Return what `count_above` does for no requests."""
    return np.zeros(len(BACKLOGS), np.int64)


def count_above(backlogs: Floats) -> Times:
    """Return how many of some backlogs exceed each of `BACKLOGS`."""
    return len(backlogs) - np.searchsorted(np.sort(backlogs), BACKLOGS, side="right")


def typical_arrivals(
    rate: float, count: int, peak: float, earlier: Sequence[Times], seed: Sequence[int]
) -> Times:
    """Draw many windows of Poisson arrivals, and return the one that is nearest to usual.

    With the `earlier` windows at this rate, it then holds as many long backlogs as an endless
    stream does in so many requests.
    """
    draws = max(_FEWEST_DRAWS, min(_DRAWS, _MOST_DRAWN // count))
    gaps = np.random.default_rng(seed).exponential(1e9 / rate, (draws, count))
    windows = np.cumsum(gaps, axis=1).astype(np.int64)
    chosen: Times = windows[_most_typical(_POISSON, windows, rate, peak, earlier)]
    return chosen


def typical_excerpt(
    arrivals: Arrivals, rate: float, count: int, peak: float, earlier: Sequence[Times], skip: int
) -> int:
    """Return the first row of the run of a file's arrivals that is nearest to usual, as above."""
    draws = max(_FEWEST_DRAWS, min(_DRAWS, _MOST_DRAWN // count))
    starts = np.random.default_rng([arrivals.seed, skip]).integers(arrivals.cycle, size=draws)
    windows = np.array([arrivals.times(rate, count, start) for start in starts])
    return int(starts[_most_typical(arrivals, windows, rate, peak, earlier)])


def _most_typical(
    arrivals: Arrivals, windows: Times, rate: float, peak: float, earlier: Sequence[Times]
) -> int:
    load, count = np.array([min(rate / peak, _LOADS[-1])]), windows.shape[1]
    edges = np.concatenate([backlog_at(arrivals, percentile, load) for percentile in _MATCHED])

    def beyond(times: Times) -> Times:
        backlogs = waits(times, rate / load[0]) * (rate / load[0] / 1e9)
        return np.stack([(backlogs > edge).sum(axis=-1) for edge in edges], axis=-1)

    # The share of requests that wait at all is the load.
    shares = np.minimum(1 - np.array(_MATCHED) / 100, load)
    due = shares * (count + sum(map(len, earlier)))
    excess = beyond(windows) + sum(map(beyond, earlier)) - due
    errors = (np.where(excess < 0, _TOO_EASY * excess, excess) ** 2 / due).sum(axis=1)
    return int(errors.argmin())


def backlog_at(arrivals: Arrivals, percentile: float, loads: Floats) -> Floats:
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
    meets = backlog_at(arrivals, target.percent_good, loads) <= (target.limit_s - alone_s) * peak
    return peak * float(loads[meets].max(initial=loads[0]))


def share_kept(
    arrivals: Arrivals, target: Target, peak: float, alone_s: float, slower: float
) -> float:
    """Return the share of its limit that such a server keeps if it becomes so many times slower."""
    before = rough_limit(arrivals, target, peak, alone_s)
    return rough_limit(arrivals, target, peak / slower, alone_s * slower) / before if before else 0


def burst_at(arrivals: Arrivals, percentile: float, load: float) -> float:
    """Return how many of the requests beyond a percentile count as one, at a share of the peak."""
    _, bursts = _simulated(arrivals, percentile)
    return float(np.interp(load, _LOADS, bursts))


def _simulated(arrivals: Arrivals, percentile: float) -> tuple[Floats, Floats]:
    """Return a percentile of the backlog at each of `_LOADS`, and the bursts beyond it."""
    percentiles = _MATCHED if percentile in _MATCHED else (percentile,)
    backlogs, bursts = _table(arrivals if arrivals.cycle else _POISSON, percentiles)
    column = percentiles.index(percentile)
    return backlogs[:, column], bursts[:, column]


@lru_cache(maxsize=16)
def _table(arrivals: Arrivals, percentiles: tuple[float, ...]) -> tuple[Floats, Floats]:
    backlogs, bursts, unit = [], [], arrivals.excerpts(1.0, _CALLS)
    for load in _LOADS:
        met = waits((unit / load).astype(np.int64), 1.0) / 1e9
        backlogs.append(np.percentile(met, percentiles))
        bursts.append([burst(met > edge + BACKLOGS[1]) for edge in backlogs[-1]])
    return np.array(backlogs), np.array(bursts)
