"""How much the ratio of two cases varies from round to round.

Three rounds say little about one pair's noise, so its interval must be wide. Rivals that met the
same host say more between them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean

from percore.analysis.statistics import intervals
from percore.results.models import Case

# A case is left out of the pool if chance makes one of them so much noisier this rarely.
_ERRATIC = 0.02
# A pair may be noisier than the rest without showing it, so pooling is trusted only this far:
# to this many times the degrees of freedom that the pair has itself.
_MOST_BORROWED = 3


@dataclass(frozen=True)
class Noise:
    """The standard deviation of the logarithm of a ratio, and the degrees of freedom behind it."""

    deviation: float
    freedom: int


def pooled(cases: list[Case]) -> Noise | None:
    """Return the noise of a ratio of any two rivals, leaving out those that are far noisier.

    It is the residual of an analysis of variance by case and by round. Two cases give nothing
    beyond their own ratios.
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
            return Noise(math.sqrt(2 * sum(squares) / freedom), freedom)
        logs = rest
    return None


def of_pair(gaps: list[float], shared: Noise | None) -> Noise:
    """Return the noise of one pair's log ratios. It is never less than those ratios show."""
    pair = Noise(intervals.deviation(gaps), len(gaps) - 1)
    if shared is None or shared.freedom <= pair.freedom:
        return pair
    freedom = min(shared.freedom, _MOST_BORROWED * pair.freedom)
    return Noise(max(pair.deviation, shared.deviation), freedom)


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
