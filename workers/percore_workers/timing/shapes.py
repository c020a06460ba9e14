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
PROBING_NS = 1_500_000_000
# First calls count as slower from this factor on, in the median of so many shapes or so much time.
_SLOWER, _MOST_REPEATS, _REPEATING_NS = 1.1, 7, 300_000_000


def typical(shapes: Sequence[Sequence[int]], shares: Sequence[float]) -> int:
    """Return the index of the shape nearest to the mean size, among those with a share."""
    sizes = [math.prod(shape) for shape in shapes]
    mean = sum(size * share for size, share in zip(sizes, shares))
    return min(range(len(sizes)), key=lambda shape: (not shares[shape], abs(sizes[shape] - mean)))


def spread_points(
    shapes: Sequence[Sequence[int]],
    shares: Sequence[float],
    call_ns: float,
    limit_ns: float = PROBING_NS,
) -> list[int]:
    """Return the shapes to time: all, or else the two ends and others spread over the mix.

    Fewer are timed if a typical call is slow.
    """
    count = min(_MOST_POINTS, max(_FEWEST_POINTS, int(limit_ns / call_ns)))
    if len(shapes) <= count:
        return list(range(len(shapes)))
    works = [share * math.prod(shape) for shape, share in zip(shapes, shares)]
    total = sum(works)
    edges = list(accumulate((share + work / total) / 2 for share, work in zip(shares, works)))
    inner = (bisect_left(edges, (point + 0.5) / (count - 2)) for point in range(count - 2))
    return sorted({0, *inner, len(shapes) - 1})


def nearest(
    order: Sequence[int], points: Sequence[int], shapes: Sequence[Sequence[int]]
) -> list[int]:
    """Return an order of calls with each shape replaced by the one of `points` nearest in size."""
    sizes = [math.prod(shape) for shape in shapes]
    replacements = [min(points, key=lambda point: abs(sizes[point] - size)) for size in sizes]
    return [replacements[shape] for shape in order]


def extrapolated(
    shapes: Sequence[Sequence[int]], probes: Sequence[tuple[int, int, int]]
) -> list[tuple[int, int, int]]:
    """Return a probe of the largest shape, in proportion to the largest timed, if none has it."""
    items, shape, time = max(probes)
    last = len(shapes) - 1
    ratio = math.prod(shapes[last]) / math.prod(shapes[shape])
    return [] if shape == last else [(items, last, round(time * ratio))]


def cover(timed: Callable[[int], int], wanted: Sequence[int], limit_ns: float) -> dict[int, int]:
    """Call each of some shapes once, in order, until the time is up. Return each call's time."""
    times: dict[int, int] = {}
    for shape in wanted:
        if sum(times.values()) >= limit_ns:
            break
        times[shape] = timed(shape)
    return times


def first_calls_are_slower(timed: Callable[[int], int], first_ns: dict[int, int]) -> bool:
    """Call the latest of some shapes again, and return whether most were slower the first time."""
    again = cover(timed, list(first_ns)[::-1][:_MOST_REPEATS], _REPEATING_NS)
    return 2 * sum(first_ns[shape] > _SLOWER * time for shape, time in again.items()) > len(again)


def least_times(
    timed: TimedCall,
    probes: Sequence[tuple[int, int]],
    passes: range,
    limit_ns: float = PROBING_NS,
) -> list[tuple[int, int, int]]:
    """Time each (items, shape) probe several times and keep the minimum, to ignore stalls.

    The number of passes over the probes lies in `passes`, and is as high as `limit_ns` allows.
    """
    times: list[list[int]] = []
    while len(times) < passes[0] or (len(times) < passes[-1] and sum(map(sum, times)) < limit_ns):
        times.append([timed(items, shape) for items, shape in probes])
    return [(*probe, min(samples)) for probe, samples in zip(probes, zip(*times))]


def expected_times(
    shapes: Sequence[Sequence[int]], probes: Sequence[Sequence[float]], items: int
) -> list[float]:
    """Interpolate the time of every shape at a batch of `items`, from the probed shapes."""
    known: dict[float, list[float]] = {}
    for probe_items, shape, time in probes:
        if probe_items == items:
            known.setdefault(math.prod(shapes[int(shape)]), []).append(time)
    means = {size: sum(times) / len(times) for size, times in known.items()}
    return interpolated(means, [math.prod(shape) for shape in shapes])
