"""High percentiles of the latency, old against new.

One trial has too few calls for a p99, so the trials' calls are pooled. Slow calls come in bursts,
so the interval comes from a bootstrap that resamples whole trials.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from percore.analysis.latency import pooled
from percore.analysis.statistics import intervals
from percore.commands.compare import change
from percore.commands.compare.change import UNKNOWN, WORSE, Change
from percore.results.figures import Estimate, Histogram
from percore.results.models import Case
from percore_workers.timing.histogram import GROWTH

PERCENTS = (99, 95, 90)
FEWEST_CALLS = 500  # With this many, five lie beyond the p99.
_NOISE = 5  # A tail moves between runs by about this many times as much as a mean does.
# No affordable run could rule out a change of 5% in a p99, so a pass rules out this many times the
# threshold. A tail that is shown to be longer by the threshold itself still fails.
_TOLERANCE = 10
_RESAMPLES = 1000


def calls(cases: list[Case]) -> int:
    """Return how many timed calls some cases have."""
    return sum(histogram.samples for case in cases for histogram in _histograms(case))


def between_runs(
    old: list[Case], new: list[Case], threshold: float, noise: float | None
) -> dict[int, Change]:
    """Return the change in each percentile, where each side has a case from one or more files."""
    if not all(calls([case]) for case in old + new):
        return {}
    if not change.can_estimate_noise(len(old + new), noise):
        noise = _NOISE * (change.RUN_NOISE if noise is None else noise)
        return _bootstrapped(old, new, threshold, change.RISK, noise, paired=False)
    changes = {}
    for percent in PERCENTS:
        before, after = ([1 / _ms([case], percent) for case in side] for side in (old, new))
        speed = change.between_runs(before, after, threshold, None, _tolerance(threshold))
        changes[percent] = change.inverted(speed)
    return changes


def in_rounds(old: Case, new: Case, threshold: float, risk: float) -> dict[int, Change]:
    """Return the change in each percentile, where the two sides took turns in each round."""
    if not (calls([old]) and calls([new])):
        return {}
    return _bootstrapped([old], [new], threshold, risk, noise=0, paired=True)


def deciding(changes: dict[int, Change]) -> int:
    """Return the highest of the percentiles that have the worst verdict."""
    for verdict in (WORSE, UNKNOWN):
        if percents := [percent for percent in changes if changes[percent].verdict == verdict]:
            return max(percents)
    return max(changes)


def _tolerance(threshold: float) -> float:
    return math.log1p(_TOLERANCE * threshold)


def _bootstrapped(
    old: list[Case], new: list[Case], threshold: float, risk: float, noise: float, paired: bool
) -> dict[int, Change]:
    # With one seed, both sides draw the same rounds, so a round that was slow for both cancels.
    paired = paired and _has_trial_histograms(old + new)
    logs = _resampled(new, seed=0) - _resampled(old, seed=0 if paired else 1)
    trials = min(sum(len(case.trials) for case in side) for side in (old, new))
    z = NormalDist().inv_cdf(1 - risk / 2)
    drift = z * noise * math.sqrt(1 / len(old) + 1 / len(new))
    changes = {}
    for percent, resampled in zip(PERCENTS, logs, strict=True):
        before, after = _ms(old, percent), _ms(new, percent)
        gap = math.log(after / before)
        ratio, verdict = Estimate(mean=after / before), UNKNOWN
        if trials > 1:
            # A bootstrap of a few trials is too narrow, by as much as z is smaller than t.
            widen = intervals.t_value(trials - 1, risk) / z * math.sqrt(trials / (trials - 1))
            down, up = (
                min(50, math.hypot(widen * max(abs(end - gap), change.ROUNDING), drift))
                for end in np.quantile(resampled, [risk / 2, 1 - risk / 2])
            )
            ratio.low, ratio.high = math.exp(gap - down), math.exp(gap + up)
            verdict = change.verdict_on(-gap, up, threshold, _tolerance(threshold), above=down)
        changes[percent] = Change(
            old=before,
            new=after,
            ratio=ratio,
            verdict=verdict,
            run_noise=noise,
            tolerance=_tolerance(threshold),
        )
    return changes


def _resampled(cases: list[Case], seed: int) -> NDArray[np.float64]:
    """Return the logarithm of each percentile, in a row with a column for each resample."""
    random = np.random.default_rng(seed)
    histograms = [histogram for case in cases for histogram in _histograms(case)]
    keys = np.array(sorted({key for histogram in histograms for key in histogram.buckets}))
    counts = np.array([[histogram.buckets.get(key, 0) for key in keys] for histogram in histograms])
    if _has_trial_histograms(cases):
        picks = random.multinomial(len(counts), [1 / len(counts)] * len(counts), _RESAMPLES)
        resamples = picks @ counts
    else:  # Only the workers' totals were saved, so single calls are resampled.
        resamples = random.multinomial(calls(cases), counts.sum(0) / counts.sum(), _RESAMPLES)
    below = resamples.cumsum(axis=1)
    ranks = [(100 * below >= percent * below[:, -1:]).argmax(axis=1) for percent in PERCENTS]
    logs: NDArray[np.float64] = keys[np.array(ranks)] * math.log(GROWTH)
    return logs


def _has_trial_histograms(cases: list[Case]) -> bool:
    return all(trial.histogram for case in cases for trial in case.trials)


def _ms(cases: list[Case], percent: int) -> float:
    total = pooled(histogram for case in cases for histogram in _histograms(case))
    return total.percentile(percent) / 1e6


def _histograms(case: Case) -> list[Histogram]:
    of_trials = [trial.histogram for trial in case.trials if trial.histogram]
    return of_trials or [worker.histogram for worker in case.workers]
