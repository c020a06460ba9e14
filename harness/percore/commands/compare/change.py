"""One figure, old against new. They were measured at different times, so drift does not cancel.

Each claim is one-sided at 95%, so the intervals here are 90% ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, variance

from pydantic import Field

from percore.analysis.statistics import intervals
from percore.instance_types.best_case import PREDICTION_ERROR
from percore.results.figures import Estimate, Record
from percore.results.models import Capacity, Case

RUN_NOISE = 0.02
BETTER, SAME, UNKNOWN, WORSE = ("better", "same", "cannot tell", "worse")
RISK = 0.1
# A percentile is read from a histogram, so trials can agree exactly by chance. This is about the
# width of its bins.
ROUNDING = 0.01
# A rate within a latency target moves by about this many times as much as the calls' times do. So
# it is allowed that many times the noise, and a pass rules out that many times the threshold.
_CAPACITY_NOISE = 2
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
    # If `same` rules out only a larger change than the threshold, this is its logarithm.
    tolerance: float = Field(default=0, exclude=True)


@dataclass(frozen=True)
class _Run:
    """One file's figure for a case, as a logarithm, where higher is better."""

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


def in_medians(
    old: list[list[float]], new: list[list[float]], threshold: float, noise: float | None
) -> Change:
    """Return the change in a time, where each file of a side gives its median in each trial."""
    before, after = (
        [_Run(-math.log(fmean(medians)), _spread(medians), len(medians)) for medians in side]
        for side in (old, new)
    )
    return inverted(_change(before, after, threshold, noise))


def in_capacity(
    old: list[Capacity], new: list[Capacity], threshold: float, noise: float | None
) -> Change:
    """Return the change in the limit that `load` predicted.

    Without an estimate of the noise, a loss counts only if the brackets on both limits show it,
    or for a server, their intervals.
    """
    tolerance = -_CAPACITY_NOISE * math.log(1 - threshold)
    before, after = ([capacity.limit_rate for capacity in side] for side in (old, new))
    if can_estimate_noise(len(old + new), noise):
        return between_runs(before, after, threshold, None, tolerance)
    noise = _CAPACITY_NOISE * (RUN_NOISE if noise is None else noise)
    if all(capacity.predicted_low and capacity.predicted_high for capacity in old + new):
        change = _change([*map(_limit, old)], [*map(_limit, new)], threshold, noise, tolerance)
        return change.model_copy(update={"more_trials": None})
    change = between_runs(before, after, threshold, noise, tolerance)
    low, high = 1 - PREDICTION_ERROR, 1 + PREDICTION_ERROR
    least = fmean(max(capacity.at_least or 0, low * capacity.limit_rate) for capacity in old)
    most = fmean(min(capacity.at_most or math.inf, high * capacity.limit_rate) for capacity in new)
    change.ratio.high = max(change.ratio.high or 0, most / least)
    if change.verdict == WORSE and change.ratio.high >= 1 - threshold:
        change.verdict = UNKNOWN
    return change


def between_runs(
    old: list[float], new: list[float], threshold: float, noise: float | None, tolerance: float
) -> Change:
    """Return the change in a figure where higher is better, from one value for each file."""
    before, after = ([_Run(math.log(value), 0, 2) for value in side] for side in (old, new))
    return _change(before, after, threshold, noise, tolerance)


def can_estimate_noise(files: int, noise: float | None) -> bool:
    """Return whether the noise between runs was not given, and there are files enough to tell."""
    return noise is None and files >= 4


def _spread(figures: list[float]) -> float | None:
    return intervals.deviation([*map(math.log, figures)]) if len(figures) > 1 else None


def _rate(case: Case) -> _Run:
    assert case.throughput
    rates = [trial.throughput for trial in case.trials]
    return _Run(math.log(case.throughput.mean), _spread(rates), len(rates))


def _limit(capacity: Capacity) -> _Run:
    """Return a server's limit, with the error that the wider half of its 95% interval implies."""
    assert capacity.predicted_low and capacity.predicted_high
    rate = capacity.limit_rate
    half = math.log(max(capacity.predicted_high / rate, rate / capacity.predicted_low))
    return _Run(math.log(rate), half / 1.96 * math.sqrt(_MOST), _MOST)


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


def _change(
    old: list[_Run], new: list[_Run], threshold: float, noise: float | None, tolerance: float = 0
) -> Change:
    before, after = (fmean(run.log for run in side) for side in (old, new))
    gap, freedom = after - before, len(old) + len(new) - 2
    estimated = can_estimate_noise(len(old + new), noise)
    if estimated:  # The files' own scatter holds the trials' noise too.
        logs = [[run.log for run in side] for side in (old, new) if len(side) > 1]
        noise = math.sqrt(sum(variance(side) * (len(side) - 1) for side in logs) / freedom)
    between = RUN_NOISE if noise is None else noise

    def half(more_trials: int = 0, runs: int = 0) -> float | None:
        sides = [(side, runs or len(side)) for side in (old, new)]
        total = sum(between**2 / count for _, count in sides)
        if estimated:
            return intervals.t_value(2 * runs - 2 if runs else freedom, RISK) * math.sqrt(total)
        if any(run.spread is None for run in old + new):
            return None
        # Welch's degrees of freedom, with the run noise taken as known.
        welch_denominator = 0.0
        for side, count in sides:
            for run in side:
                trials = run.trials + more_trials
                part = (run.spread or 0) ** 2 / trials / count / len(side)
                total += part
                welch_denominator += part**2 / (trials - 1) * len(side) / count
        welch_freedom = total**2 / welch_denominator if welch_denominator else 1e9
        return intervals.t_value(welch_freedom, RISK) * math.sqrt(total)

    def verdict(more_trials: int = 0, runs: int = 0) -> str:
        return verdict_on(gap, half(more_trials, runs), threshold, tolerance)

    width = half()
    change = Change(
        old=math.exp(before),
        new=math.exp(after),
        ratio=intervals.ratio_of(gap, width),
        verdict=verdict(),
        tolerance=tolerance,
        run_noise=between,
        noise_estimated=estimated,
    )
    if change.verdict == UNKNOWN and width is None:
        change.more_trials = intervals.FEWEST_ROUNDS - 1
    elif change.verdict == UNKNOWN:
        change.more_trials = fewest_to_decide(verdict)
        change.runs = fewest_to_decide(lambda runs: verdict(runs=runs), max(2, len(old), len(new)))
    return change


def fewest_to_decide(verdict: Callable[[int], str], least: int = 1) -> int | None:
    """Return the lowest count of trials or runs that gives a verdict, if any is worth trying."""
    return next((count for count in range(least, _MOST) if verdict(count) != UNKNOWN), None)


def verdict_on(
    gap: float,
    half: float | None,
    threshold: float,
    tolerance: float = 0,
    above: float | None = None,
) -> str:
    """Judge a gap between logarithms, whose interval reaches `half` to each side, or `above` up.

    `same` claims only what a gate needs: that any loss is under the threshold. With a wider
    `tolerance` it claims that any loss is under that, and the gap itself must be under half of it.
    """
    limit = -math.log(1 - threshold)
    if half is None:
        return UNKNOWN
    if gap + (half if above is None else above) < -limit:
        return WORSE
    if gap - half > 0 and gap > limit:
        return BETTER
    is_ruled_out = gap - half >= -max(limit, tolerance) and gap >= -max(limit, tolerance / 2)
    return SAME if is_ruled_out else UNKNOWN
