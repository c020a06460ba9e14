"""Several machines of one type, as one figure."""

from __future__ import annotations

import math
from statistics import fmean, median

from percore.analysis.statistics import intervals
from percore.results.figures import Estimate

# Hosts of one cloud type usually lie within a few percent; another CPU generation is beyond this.
ODD = 0.1


def pooled(figures: list[Estimate]) -> Estimate:
    """Return one estimate from those of several machines.

    Machines are the samples. The interval is never narrower than their own noise makes it.
    """
    if len(figures) == 1:
        return figures[0]
    means = [figure.mean for figure in figures]
    half_widths = [(figure.high or figure.mean) - figure.mean for figure in figures]
    within = math.hypot(*half_widths) / len(figures)
    half = max(within, intervals.half_width(intervals.deviation(means), len(means), 0.05))
    return Estimate(mean=fmean(means), low=max(0.0, fmean(means) - half), high=fmean(means) + half)


def odd_ones(rates: dict[str, float]) -> list[str]:
    """Return a sentence for each result whose rate is too far from the rest to be averaged."""
    middle, others = median(rates.values()), "the median result"
    if len(rates) == 2:  # Neither is the odd one, so the slower is set against the faster.
        middle, others = max(rates.values()), "the other result"
    gaps = {name: rate / middle - 1 for name, rate in rates.items()}
    return [
        f"{name} is an odd one out: {abs(gap):.0%} {'slower' if gap < 0 else 'faster'} "
        f"than {others}."
        for name, gap in gaps.items()
        if abs(gap) > ODD
    ]
