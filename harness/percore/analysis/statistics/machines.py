"""Several machines of one type, as one figure."""

from __future__ import annotations

import math
from statistics import fmean, median

from percore.analysis.statistics import intervals
from percore.results.models import Estimate

# Hosts of one cloud type usually lie within a few percent; another CPU generation is beyond this.
ODD = 0.1


def pooled(figures: list[Estimate]) -> Estimate:
    """Return one estimate from those of several machines.

    Machines are the samples. The interval is never narrower than their own noise makes it.
    """
    if len(figures) == 1:
        return figures[0]
    means = [figure.mean for figure in figures]
    own = math.hypot(*((figure.high or figure.mean) - figure.mean for figure in figures)) / len(
        figures
    )
    half = max(own, intervals.half_width(intervals.deviation(means), len(means), 0.05))
    return Estimate(mean=fmean(means), low=max(0.0, fmean(means) - half), high=fmean(means) + half)


def odd_ones(figures: dict[str, Estimate]) -> list[str]:
    """Return a sentence for each machine that differs from the rest by more than its own noise."""
    middle = median(figure.mean for figure in figures.values())
    if len(figures) == 2:  # Neither is the odd one, so the slower is set against the faster.
        middle = max(figure.mean for figure in figures.values())
    sentences = []
    for name, figure in figures.items():
        gap = figure.mean / middle - 1
        if abs(gap) > ODD and (
            figure.high is None or not (figure.low or 0) <= middle <= figure.high
        ):
            others = "the other result" if len(figures) == 2 else "the median result"
            way = "slower" if gap < 0 else "faster"
            sentences.append(f"{name} is an odd one out: {abs(gap):.0%} {way} than {others}.")
    return sentences
