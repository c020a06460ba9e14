"""One figure, old against new. They were measured at different times, so drift does not cancel.

Each claim is one-sided at 95%, so the intervals here are 90% ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean, variance

from percore.analysis.sizing.choosing import PREDICTION_ERROR
from percore.analysis.statistics import intervals
from percore.results.models import Capacity, Case, Estimate, Record

RUN_NOISE = 0.02
BETTER, SAME, UNKNOWN, WORSE = ("better", "same", "cannot tell", "worse")
_RISK = 0.1
_TAIL_NOISE = 5  # A tail moves between runs by about this many times as much as a mean does.
_MOST = 1000  # More trials or runs than this are not worth suggesting.


class Change(Record):
    """How one figure of a case changed, and the verdict on that."""

    old: float
    new: float
    ratio: Estimate  # It is new over old.
    verdict: str
    run_noise: float
    noise_estimated: bool = False
    # These would decide, on each side, if the gap and the noise hold.
    more_trials: int | None = None
    runs: int | None = None


@dataclass(frozen=True)
class _Run:
    """One file's figure for a case, as a logarithm that rises with merit."""

    log: float
    spread: float | None  # It is the deviation between the trials.
    trials: int


def in_throughput(
    old: list[Case], new: list[Case], threshold: float, noise: float | None
) -> Change:
    """Return the change in throughput. Each side has the same case from one or more files."""
    return _change([*map(_rate, old)], [*map(_rate, new)], threshold, noise)


def in_latency(old: list[Case], new: list[Case], threshold: float, noise: float | None) -> Change:
    """Return the change in median latency, where lower is better."""
    return inverted(_change([*map(_latency, old)], [*map(_latency, new)], threshold, noise))


def in_tail(
    old: list[Case], new: list[Case], percent: int, threshold: float, noise: float | None
) -> Change:
    """Return the change in a high percentile of the latency, which every trial has."""

    def run(case: Case) -> _Run:
        times = [trial.tail_ms[percent] for trial in case.trials]
        return _Run(-fmean(map(math.log, times)), _spread(times), len(times))

    if noise is not None or len(old + new) < 4:
        noise = _TAIL_NOISE * (RUN_NOISE if noise is None else noise)
    return inverted(_change([*map(run, old)], [*map(run, new)], threshold, noise))


def in_capacity(old: list[Capacity], new: list[Capacity], threshold: float) -> Change:
    """Return the change in a rate that `load` found. Its interval is what the brackets allow."""
    (before, low_before, high_before), (after, low_after, high_after) = map(_bounds, (old, new))
    low, high = low_after / high_before, high_after / low_before
    return Change(
        old=before,
        new=after,
        ratio=Estimate(mean=after / before, low=low, high=high),
        verdict=verdict_on(math.log(low * high) / 2, math.log(high / low) / 2, threshold),
        run_noise=0,
    )


def _bounds(capacities: list[Capacity]) -> tuple[float, float, float]:
    """Return one side's predicted rate, and the least and the most that it may really be."""
    lows, rates, highs = [], [], []
    for own in capacities:
        rates.append(own.predicted or own.rate or 0)
        lows.append(max(own.at_least or 0, (1 - PREDICTION_ERROR) * rates[-1]))
        highs.append(min(own.at_most or math.inf, (1 + PREDICTION_ERROR) * rates[-1]))
    return fmean(rates), fmean(lows), fmean(highs)


def _spread(figures: list[float]) -> float | None:
    return (
        intervals.deviation([math.log(figure) for figure in figures]) if len(figures) > 1 else None
    )


def _rate(case: Case) -> _Run:
    assert case.throughput
    rates = [trial.throughput for trial in case.trials]
    return _Run(math.log(case.throughput.mean), _spread(rates), len(rates))


def _latency(case: Case) -> _Run:
    assert case.latency_ms and case.latency_ms.p50
    medians = [trial.p50_ms for trial in case.trials if trial.p50_ms]
    spread = _spread(medians) if len(medians) == len(case.trials) else _rate(case).spread
    return _Run(-math.log(case.latency_ms.p50), spread, len(case.trials))


def inverted(change: Change) -> Change:
    """Turn a change in the reciprocal of a time into the change in that time."""
    low, high = (1 / bound if bound else bound for bound in (change.ratio.high, change.ratio.low))
    ratio = Estimate(mean=1 / change.ratio.mean, low=low, high=high)
    return change.model_copy(update={"old": 1 / change.old, "new": 1 / change.new, "ratio": ratio})


def _change(old: list[_Run], new: list[_Run], threshold: float, noise: float | None) -> Change:
    before, after = (fmean(run.log for run in side) for side in (old, new))
    gap, freedom = after - before, len(old) + len(new) - 2
    estimated = noise is None and freedom >= 2
    if estimated:  # The files' own scatter holds the trials' noise too.
        squares = sum(
            variance(r.log for r in side) * (len(side) - 1) for side in (old, new) if len(side) > 1
        )
        noise = math.sqrt(squares / freedom)
    between = RUN_NOISE if noise is None else noise

    def half(more_trials: int = 0, runs: int = 0) -> float | None:
        sides = [(side, runs or len(side)) for side in (old, new)]
        total = sum(between**2 / count for _, count in sides)
        if estimated:
            return intervals.t_value(2 * runs - 2 if runs else freedom, _RISK) * math.sqrt(total)
        if any(run.spread is None for run in old + new):
            return None
        # Welch's degrees of freedom, with the run noise taken as known.
        welch_denominator = 0.0
        for side, count in sides:
            for run in side:
                trials = run.trials + more_trials
                part = (run.spread or 0) ** 2 / trials / count / len(side)
                total, welch_denominator = (
                    total + part,
                    welch_denominator + part**2 / (trials - 1) * len(side) / count,
                )
        return intervals.t_value(
            total**2 / welch_denominator if welch_denominator else 1e9, _RISK
        ) * math.sqrt(total)

    width = half()
    low, high = (
        None if width is None else math.exp(gap + sign * min(width, 50)) for sign in (-1, 1)
    )
    change = Change(
        old=math.exp(before),
        new=math.exp(after),
        ratio=Estimate(mean=math.exp(gap), low=low, high=high),
        verdict=verdict_on(gap, width, threshold),
        run_noise=between,
        noise_estimated=estimated,
    )
    if change.verdict == UNKNOWN and width is None:
        change.more_trials = intervals.FEWEST_ROUNDS - 1
    elif change.verdict == UNKNOWN:
        trials = (n for n in range(1, _MOST) if verdict_on(gap, half(n), threshold) != UNKNOWN)
        runs = (
            n
            for n in range(max(2, len(old), len(new)), _MOST)
            if verdict_on(gap, half(0, n), threshold) != UNKNOWN
        )
        change.more_trials, change.runs = next(trials, None), next(runs, None)
    return change


def verdict_on(gap: float, half: float | None, threshold: float) -> str:
    """Judge a gap between logarithms, given the half-width of its interval.

    `same` claims only what a gate needs: that any loss is under the threshold.
    """
    limit = -math.log(1 - threshold)
    if half is None:
        return UNKNOWN
    if gap + half < -limit:
        return WORSE
    if gap - half > 0 and gap > limit:
        return BETTER
    return SAME if gap - half >= -limit else UNKNOWN
