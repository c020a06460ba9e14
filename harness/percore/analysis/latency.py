"""From histograms of calls to percentiles."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields

from percore.results.figures import Histogram, Latency
from percore_workers.timing import histogram

# With fewer samples than this, a percentile would only be the minimum or the maximum again.
_SAMPLES_FOR = {10: 10, 50: 1, 90: 10, 95: 20, 99: 100}


def pooled(histograms: Iterable[Histogram | histogram.Histogram]) -> histogram.Histogram:
    """Merge histograms, saved or live, into a new one."""
    total = histogram.Histogram()
    for saved in histograms:
        total.merge(histogram.Histogram(*(getattr(saved, field.name) for field in fields(total))))
    return total


def latency(histograms: Iterable[Histogram]) -> Latency | None:
    """Return the latency of all the calls in some saved histograms."""
    return described(pooled(histograms))


def described(total: histogram.Histogram) -> Latency | None:
    """Return the latency of a histogram's calls, or None if it holds none."""
    if not total.samples:
        return None
    percentiles = {
        f"p{percent}": total.percentile(percent) / 1e6
        for percent, needed in _SAMPLES_FOR.items()
        if total.samples >= needed
    }
    return Latency(
        mean=total.mean() / 1e6,
        stdev=total.deviation() / 1e6 if total.samples > 1 else None,
        min=total.least / 1e6,
        max=total.most / 1e6,
        samples=total.samples,
        calls_per_sample=total.group,
    ).model_copy(update=percentiles)


def tails(calls: Latency) -> dict[int, float]:
    """Return the milliseconds of each high percentile that five samples or more lie beyond."""
    percents = [percent for percent in (90, 95, 99) if calls.samples * (100 - percent) >= 500]
    return {percent: getattr(calls, f"p{percent}") for percent in percents}
