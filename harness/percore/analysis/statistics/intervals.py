"""Student's t intervals over trials, and over the paired trials of two cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from percore.results.figures import Estimate
from percore.results.models import Case

FEWEST_ROUNDS = 3
FEWEST_TO_STOP_EARLY = 5


def risk(rounds: int, adaptive: bool) -> float:
    """Return the chance of a miss that an interval is built for.

    A run that may stop once its interval is narrow tends to stop on a lucky streak, and plain 95%
    intervals then cover the truth in about 93% of runs. Half the risk restores 95%
    (tests/unit/analysis/statistics/test_coverage.py).
    """
    return 0.025 if adaptive and rounds >= FEWEST_TO_STOP_EARLY else 0.05


def deviation(values: Sequence[float]) -> float:
    """Return the standard deviation of a sample of two values or more."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def half_width(spread: float, count: int, risk: float) -> float:
    """Return half the width of the interval of a mean, from its values' deviation and number."""
    return t_value(count - 1, risk) * spread / math.sqrt(count)


@lru_cache(maxsize=4096)
def t_value(freedom: float, risk: float) -> float:
    """Return the two-sided critical value of Student's t."""
    from scipy.special import stdtrit  # A third of a second, which a single trial can spare.

    return float(stdtrit(freedom, 1 - risk / 2))


def estimate(values: Sequence[float], risk: float) -> Estimate | None:
    """Return the mean of some values, with its interval if there are two or more."""
    if not values:
        return None
    mean = fmean(values)
    if len(values) == 1:
        return Estimate(mean=mean)
    half = half_width(deviation(values), len(values), risk)
    return Estimate(mean=mean, low=max(0.0, mean - half), high=mean + half)


def ratio(logs: Sequence[float], risk: float) -> Estimate:
    """Return a geometric mean with its interval, from the logarithms of paired ratios."""
    half = half_width(deviation(logs), len(logs), risk) if len(logs) > 1 else None
    return ratio_of(fmean(logs), half)


def ratio_of(gap: float, half: float | None) -> Estimate:
    """Return the ratio for a gap between logarithms, whose interval reaches `half` to each side."""
    if half is None:
        return Estimate(mean=math.exp(gap))
    half = min(half, 50)  # Beyond this, exp overflows.
    return Estimate(mean=math.exp(gap), low=math.exp(gap - half), high=math.exp(gap + half))


def log_ratios(case: Case, baseline: Case) -> list[float]:
    """Return the logarithm of a case's throughput over another's, for each round that both ran."""
    theirs = {trial.round: trial.throughput for trial in baseline.trials}
    return [
        math.log(trial.throughput) - math.log(theirs[trial.round])
        for trial in case.trials
        if trial.round in theirs
    ]
