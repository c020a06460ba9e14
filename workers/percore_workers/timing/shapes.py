"""Calls each shape before the window, and finds what each costs."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import accumulate
from typing import Callable, Sequence

from percore_workers.timing.cycle import interpolated

# This makes a call of so many items and of one shape, and returns its nanoseconds.
TimedCall = Callable[[int, int], int]

_FEWEST_POINTS, _MOST_POINTS = 3, 12
_PROBING_NS = 1_500_000_000


def typical(shapes: Sequence[Sequence[int]], shares: Sequence[float]) -> int:
    """Return the shape whose size is nearest to the mean, of those that calls have."""
    sizes = [math.prod(shape) for shape in shapes]
    mean = sum(size * share for size, share in zip(sizes, shares))
    return min(range(len(sizes)), key=lambda shape: (not shares[shape], abs(sizes[shape] - mean)))


def spread_points(
    shapes: Sequence[Sequence[int]], shares: Sequence[float], call_ns: float
) -> list[int]:
    """Return the shapes to time: all, or else the two ends and others spread over the mix.

    There are the fewer, the longer a typical call takes.
    """
    count = min(_MOST_POINTS, max(_FEWEST_POINTS, int(_PROBING_NS / call_ns)))
    if len(shapes) <= count:
        return list(range(len(shapes)))
    work = [share * math.prod(shape) for shape, share in zip(shapes, shares)]
    total = sum(work)
    edges = list(accumulate((share + own / total) / 2 for share, own in zip(shares, work)))
    inner = (bisect_left(edges, (point + 0.5) / (count - 2)) for point in range(count - 2))
    return sorted({0, *inner, len(shapes) - 1})


def cover(timed: Callable[[int], int], wanted: Sequence[int], limit_ns: float) -> list[int]:
    """Call each of some shapes once, in order, until the time is up. Return those left out."""
    spent = 0
    for index, shape in enumerate(wanted):
        if spent >= limit_ns:
            return list(wanted[index:])
        spent += timed(shape)
    return []


def least_times(
    timed: TimedCall,
    probes: Sequence[tuple[int, int]],
    passes: range,
    limit_ns: float = _PROBING_NS,
) -> list[tuple[int, int, int]]:
    """Return each probe's items and shape with its least time, which a stall cannot raise.

    The probes take turns, for a number of `passes` in that range that the time allows.
    """
    times: list[list[int]] = []
    while len(times) < passes[0] or (len(times) < passes[-1] and sum(map(sum, times)) < limit_ns):
        times.append([timed(items, shape) for items, shape in probes])
    return [(*probe, min(own)) for probe, own in zip(probes, zip(*times))]


def expected_times(
    shapes: Sequence[Sequence[int]], probes: Sequence[Sequence[float]], items: int
) -> list[float]:
    """Return the time of every shape with so many items, from the probes of some of them."""
    known: dict[float, list[float]] = {}
    for own_items, shape, time in probes:
        if own_items == items:
            known.setdefault(math.prod(shapes[int(shape)]), []).append(time)
    means = {size: sum(times) / len(times) for size, times in known.items()}
    return interpolated(means, [math.prod(shape) for shape in shapes])
