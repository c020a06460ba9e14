"""What the cost of each size, once it has been timed, says about set-ups that were not."""

from __future__ import annotations

import math

from percore.results.models import Case
from percore.results.sizes import Sizes
from percore.settings.sizes import UNPADDED, buckets_to_choose, fixed_buckets
from percore.sizes import buckets, mix, padding
from percore_workers.timing.cycle import interpolated

_CANDIDATES = 32
# If a position of the largest size costs this much less than one of any other, calls are still too
# small to fill the core, and a batch may gain any amount.
_STILL_FALLING = 0.9
_MOST_COVER_S, _MOST_PROBING_S, _PROBES = 3.0, 0.6, 36  # These limit a finalist's warm-up.


def filled(sizes: Sizes | None, bucketing: str | None, mixed_batch: int) -> float:
    """Return the share of a set-up's calls that is not padding, if its buckets are the best."""
    if not sizes:
        return 1.0
    chosen = fixed_buckets(bucketing or UNPADDED)
    if count := buckets_to_choose(bucketing or UNPADDED):
        shapes = buckets.candidates(sizes, _CANDIDATES, mixed_batch)
        costs = mix.positions(shapes).tolist()
        chosen, _ = buckets.cheapest(sizes, shapes, costs, count, mixed_batch)
    chosen = [bucket * (len(sizes.dimensions) // len(bucket)) for bucket in chosen]
    return 1 - padding.padding(sizes, padding.call_shapes(sizes, chosen, mixed_batch))


def call_seconds(case: Case, shapes: list[list[int]], batch: int) -> list[float]:
    """Estimate the time of a call of each of some shapes, from the sizes that a case has timed."""
    wanted = [math.prod(shape) for shape in shapes]
    return [seconds * batch / case.batch for seconds in interpolated(timed_sizes(case), wanted)]


def timed_sizes(case: Case) -> dict[float, float]:
    """Return the seconds of a full call by the positions of its items, from the latest trial."""
    if case.error or not (case.call_shapes and case.trials):
        return {}
    times: dict[float, float] = {}
    for warmup in (w for worker in case.trials[-1].workers for w in worker.calls_warmups):
        for items, shape, ms in warmup.probes:
            if items == case.batch:
                size = math.prod(case.call_shapes.shapes[shape])
                times[size] = min(ms / 1e3, times.get(size, math.inf))
    return times


def ceiling(case: Case) -> float | None:
    """Return a case's rate if nothing were padded, and every size were as efficient as the best."""
    by_position = [seconds / size for size, seconds in sorted(timed_sizes(case).items())]
    if not (case.sizes and by_position[2:]) or case.batch > 1:  # A batch skips its largest size.
        return None
    if by_position[-1] < _STILL_FALLING * min(by_position[:-1]):
        return None
    best_call_s = min(by_position) * mix.mean_positions(case.sizes)
    return case.trials[-1].throughput * _mean_call_s(case) / best_call_s


def full_warmup_s(case: Case) -> float:
    """Predict how long a full trial of a case spends on calling and timing its shapes."""
    if not timed_sizes(case):
        return 0.0
    [warmup], mean_s = case.trials[-1].workers[0].calls_warmups, _mean_call_s(case)
    slowest_s = max(timed_sizes(case).values())
    cover_s = min(_MOST_COVER_S, 2 * warmup.shapes * mean_s)
    return slowest_s + cover_s + min(_MOST_PROBING_S, _PROBES * mean_s)


def _mean_call_s(case: Case) -> float:
    assert case.call_shapes
    times = call_seconds(case, case.call_shapes.shapes, case.batch)
    return sum(share * time for share, time in zip(case.call_shapes.of_calls, times, strict=True))
