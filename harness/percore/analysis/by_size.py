"""The figures and warnings of a case whose items differ in size."""

from __future__ import annotations

from percore import text
from percore.analysis.latency import latency
from percore.results.figures import Estimate, Latency
from percore.results.models import CaseWorker
from percore.results.sizes import SizeBand, Sized
from percore.sizes import mix

_RARE = 0.01  # Shapes with a smaller share of the calls move no figure.
_TAIL = ("p90", "p95", "p99", "max")  # One size that was never timed can set any of these.


def positions_per_s(sized: Sized, throughput: Estimate | None) -> Estimate | None:
    """Return the rate of real positions, from the rate of items."""
    if not sized.sizes or not throughput:
        return None
    size = mix.mean_positions(sized.sizes)
    low, high = (None if end is None else end * size for end in (throughput.low, throughput.high))
    return Estimate(mean=throughput.mean * size, low=low, high=high)


def bands(sized: Sized, workers: list[CaseWorker]) -> list[SizeBand]:
    """Return each band of padded sizes, with the latency of some workers' calls in it."""
    if not (calls := sized.call_shapes):
        return []
    described = []
    for band in sorted(set(calls.bands)):
        members = [index for index, number in enumerate(calls.bands) if number == band]
        histograms = [w.band_histograms[band] for w in workers if w.band_histograms[band:]]
        described.append(
            SizeBand(
                low=calls.shapes[members[0]],
                high=calls.shapes[members[-1]],
                share=sum(calls.of_calls[index] for index in members),
                latency_ms=latency(histograms),
            )
        )
    return described


def known_latency(sized: Sized, timed: Latency | None) -> Latency | None:
    """Return a latency, without its tail if some sizes had no timed call."""
    return timed.model_copy(update=dict.fromkeys(_TAIL)) if timed and untimed(sized) else timed


def untimed(sized: Sized) -> list[str]:
    """Say that the tail of the latency is unknown, if some sizes had no timed call."""
    missing = [band for band in sized.latency_by_size if not band.latency_ms]
    share = sum(band.share for band in missing)
    if share < _RARE or len(missing) == len(sized.latency_by_size):
        return []
    return [
        f"No timed call had the size {text.listed([text.shape(band.high) for band in missing])} "
        f"({share:.0%} of calls). The throughput allows for that; to see the tail of the "
        "latency, give a longer --duration and --warmup."
    ]
