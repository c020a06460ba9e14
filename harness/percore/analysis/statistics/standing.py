"""Ranks the cases of one model as best, tied, slower or undecided."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from statistics import fmean

from percore.analysis.statistics import intervals
from percore.analysis.statistics.intervals import log_ratios
from percore.results.figures import Estimate
from percore.results.models import Case, ToDecide

# Two loads of one model differ by about this much, through where memory happens to fall.
_NEGLIGIBLE = 0.005
_MOST_ROUNDS = 100_000
# Every round is another chance for a case to look slower by luck. So it gets no more trials only
# if its interval lies below this, or it is slower at this share of the usual risk.
_FAR_BEHIND, _SHARE_OF_RISK = 0.8, 0.1
# A case is left out of the pool if chance makes one of them so much noisier this rarely.
_ERRATIC = 0.02
# A pair may be noisier than the rest without showing it, so pooling is trusted only this far:
# to this many times the degrees of freedom that the pair has itself.
_MOST_BORROWED = 3


@dataclass(frozen=True)
class Standing:
    """Where a case stands among its rivals. The fields are those of `Case`."""

    relative: Estimate | None = None
    standing: str | None = None
    to_decide: ToDecide | None = None


@dataclass(frozen=True)
class Ranking:
    """The standing of each measured case by its id, and how precisely they are known."""

    standings: dict[str, Standing]
    margin_reached: float | None  # It is None after one round, and once no rival is left.
    eliminated: set[str]  # In an adaptive run, the cases that need no more trials.
    leader: str | None = None


@dataclass(frozen=True)
class _Noise:
    """The standard deviation of the logarithm of a ratio, and the degrees of freedom behind it."""

    deviation: float
    freedom: int


@dataclass(frozen=True)
class _Gap:
    """The logarithm of a case's throughput over the leader's, from two rounds or more."""

    mean: float
    noise: _Noise
    rounds: int
    risk: float

    def interval(self, rounds: int | None = None) -> tuple[float, float]:
        """Return the ratio's interval: now, or after so many `rounds` with the same noise."""
        rounds = rounds or self.rounds
        freedom = self.noise.freedom * (rounds - 1) / (self.rounds - 1)
        error = self.noise.deviation / math.sqrt(rounds)
        half = min(intervals.t_value(freedom, self.risk) * error, 50)  # Beyond this, exp overflows.
        return math.exp(self.mean - half), math.exp(self.mean + half)

    def eliminating(self) -> _Gap | None:
        """Return the gap with the risk at which it eliminates the case, or None if it does not.

        Its interval must be reported at that risk, since narrow ones by luck end the trials.
        """
        strict = replace(self, risk=self.risk * _SHARE_OF_RISK)
        if self.rounds < intervals.FEWEST_ROUNDS:
            return None
        if strict.interval()[1] < 1 - _NEGLIGIBLE:
            return strict
        return self if self.interval()[1] < _FAR_BEHIND else None


def rank(cases: list[Case], margin: float, adaptive: bool, round_s: float) -> Ranking:
    """Rank rivals by their ratios to the leader, paired within rounds."""
    measured = [case for case in cases if case.status == "ok" and case.trials]
    if not measured:
        return Ranking({}, None, set())
    leader, *others = _by_paired_throughput(measured)
    shared = _pooled_noise(measured)
    # Each of the others is compared with the leader. The leader was picked after the fact, so the
    # comparisons that the runner-up would have had count too.
    comparisons = 2 * len(measured) - 3
    standings, eliminated = {}, set()
    for case in others:
        logs = log_ratios(case, leader)
        if len(logs) < 2:
            relative = Estimate(mean=math.exp(logs[0])) if logs else None
            standings[case.id] = Standing(relative, "undecided")
            continue
        risk = intervals.risk(len(logs), adaptive) / comparisons
        gap = _Gap(fmean(logs), _noise_of_pair(logs, shared), len(logs), risk)
        if adaptive and (eliminating := gap.eliminating()):
            gap = eliminating
            eliminated.add(case.id)
        standings[case.id] = _against_leader(gap, margin, round_s)
    behind = {standing.standing for standing in standings.values()}
    if others:
        remaining = (standings[case.id] for case in others if case.id not in eliminated)
        widths = [_half_width(standing.relative) for standing in remaining]
        reached = max((width for width in widths if width is not None), default=None)
    else:
        width = _half_width(leader.throughput)
        reached = None if width is None or not leader.throughput else width / leader.throughput.mean
    standings[leader.id] = Standing(
        relative=intervals.ratio(log_ratios(leader, leader), 0.05),
        standing=next((name for name in ("undecided", "tied") if name in behind), "best"),
    )
    return Ranking(standings, reached, eliminated, leader.id)


def _by_paired_throughput(cases: list[Case]) -> list[Case]:
    """Order cases by their throughput, allowing for the rounds that each one ran in."""
    anchor = max(cases, key=lambda case: len(case.trials))

    def lead(case: Case) -> float:
        unpaired = _mean_log(case) - _mean_log(anchor)
        return fmean(log_ratios(case, anchor) or [unpaired])

    return sorted(cases, key=lead, reverse=True)


def speedup(case: Case, baseline: Case, risk: float) -> Estimate | None:
    """Return a case's throughput over another's, if both were measured in some round."""
    gaps = log_ratios(case, baseline) if case.status == baseline.status == "ok" else []
    return intervals.ratio(gaps, risk) if gaps else None


def _mean_log(case: Case) -> float:
    return fmean(math.log(trial.throughput) for trial in case.trials)


def _against_leader(gap: _Gap, margin: float, round_s: float) -> Standing:
    low, high = gap.interval()
    relative = Estimate(mean=math.exp(gap.mean), low=low, high=high)
    standing = _standing(low, high, margin)
    if standing != "undecided":
        return Standing(relative, standing)

    def decides(rounds: int) -> bool:
        return _standing(*gap.interval(rounds), margin) != "undecided"

    rounds = bisect_left(range(_MOST_ROUNDS), True, lo=gap.rounds + 1, key=decides)
    return Standing(relative, standing, ToDecide(rounds=rounds, seconds=rounds * round_s))


def _standing(low: float, high: float, margin: float) -> str:
    if high < 1 - _NEGLIGIBLE:
        return "slower"
    return "tied" if low >= 1 - margin and high <= 1 + margin else "undecided"


def _half_width(estimate: Estimate | None) -> float | None:
    if estimate is None or estimate.low is None or estimate.high is None:
        return None
    return (estimate.high - estimate.low) / 2


def _pooled_noise(cases: list[Case]) -> _Noise | None:
    """Return the noise of a ratio of any two rivals, leaving out those that are far noisier.

    Three rounds say little about one pair's noise, and rivals that met the same host say more
    between them. This is the residual of an analysis of variance by case and by round. Two cases
    give nothing beyond their own ratios.
    """
    logs = [{trial.round: math.log(trial.throughput) for trial in case.trials} for case in cases]
    logs = [by_round for by_round in logs if len(by_round) > 1]
    while len(logs) >= 3:
        from scipy.special import fdtrc  # A single trial does without the time to import it.

        squares, freedom = _residual_squares(logs)
        noisiest = max(range(len(logs)), key=lambda index: squares[index] / len(logs[index]))
        rest = logs[:noisiest] + logs[noisiest + 1 :]
        rest_squares, rest_freedom = _residual_squares(rest)
        if rest_freedom < 1 or freedom <= rest_freedom or not sum(rest_squares):
            return None
        added = (sum(squares) - sum(rest_squares)) / (freedom - rest_freedom)
        ratio = max(0, added) / (sum(rest_squares) / rest_freedom)
        if fdtrc(freedom - rest_freedom, rest_freedom, ratio) * len(logs) > _ERRATIC:
            return _Noise(math.sqrt(2 * sum(squares) / freedom), freedom)
        logs = rest
    return None


def _noise_of_pair(gaps: list[float], shared: _Noise | None) -> _Noise:
    """Return the noise of one pair's log ratios. It is never less than those ratios show."""
    pair = _Noise(intervals.deviation(gaps), len(gaps) - 1)
    if shared is None or shared.freedom <= pair.freedom:
        return pair
    freedom = min(shared.freedom, _MOST_BORROWED * pair.freedom)
    return _Noise(max(pair.deviation, shared.deviation), freedom)


def _residual_squares(logs: list[dict[int, float]]) -> tuple[list[float], int]:
    """Take out each case's level and each round's drift, from logarithms of throughput by round.

    Return each case's sum of squared residuals, and the degrees of freedom of them all.
    """
    drift = dict.fromkeys((number for case in logs for number in case), 0.0)
    # One pass is exact if every case ran in every round, and a few come close otherwise.
    for _ in range(3):
        levels = [fmean(value - drift[number] for number, value in case.items()) for case in logs]
        by_round: dict[int, list[float]] = {}
        for case, level in zip(logs, levels, strict=True):
            for number, value in case.items():
                by_round.setdefault(number, []).append(value - level)
        drift = {number: fmean(values) for number, values in by_round.items()}
    squares = [
        math.fsum((value - level - drift[number]) ** 2 for number, value in case.items())
        for case, level in zip(logs, levels, strict=True)
    ]
    return squares, sum(map(len, logs)) - len(logs) - len(drift) + 1
