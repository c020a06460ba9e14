"""Orders calls of several shapes so that any short run of them has nearly the requested mix."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate, count
from typing import Callable, Sequence

_LEAST_LENGTH = 4181  # A Fibonacci number, for which the golden step spreads best.
_MOST_LENGTH = 46_368
_GOLDEN = (math.sqrt(5) - 1) / 2


def spread_order(shares: Sequence[float], least: Sequence[int]) -> list[int]:
    """Return a cycle of shapes, in which each has its share, and occurs at least `least` times.

    The shapes must be in order of size. They are laid out in that order, and visited in steps of
    the golden ratio of the length, which leaves no large gap wherever a run starts or ends.
    """
    length = max(_LEAST_LENGTH, sum(least))
    edges = [round(length * edge) for edge in accumulate(shares)]
    by_size: list[int] = []
    for shape, (low, high) in enumerate(zip([0, *edges], edges)):
        by_size += [shape] * max(high - low, least[shape])
    length = len(by_size)
    step = min(_steps_near_golden(length), key=lambda step: _largest_quotient(step, length))
    return [by_size[place * step % length] for place in range(length)]


def _steps_near_golden(length: int) -> list[int]:
    """Return the steps near the golden ratio of a length that visit every place in it."""
    middle = round(_GOLDEN * length)
    return [step for step in range(middle - 40, middle + 40) if math.gcd(step, length) == 1]


def _largest_quotient(step: int, length: int) -> int:
    """Return the largest term of the continued fraction, which bounds how uneven a run can be."""
    largest = 0
    while step:
        largest = max(largest, length // step)
        length, step = step, length % step
    return largest


def interpolated(known: dict[float, float], wanted: Sequence[float]) -> list[float]:
    """Return the values at some points, along straight lines between those that are known."""
    points = sorted(known)
    values = []
    for point in wanted:
        after = min(bisect_left(points, point), len(points) - 1)
        low, high = points[max(0, after - 1)], points[after]
        along = min(1.0, (point - low) / (high - low)) if high > low else 0.0
        values.append(known[low] + along * (known[high] - known[low]))
    return values


@dataclass
class ShapeCosts:
    """The expected time and the latency band of each shape, which the tally needs."""

    expected_ns: list[float]
    mean_ns: float  # This is the expected time of a call of the true mix.
    bands: list[int]  # Latency is kept apart for each band of shapes.
    cold: set[int] = field(default_factory=set)  # These have not been called yet.


class Cycle:
    """A repeating sequence of calls. `call` makes the next one, and `shapes` tells their shapes."""

    def __init__(
        self, calls: list[Callable[[], object]], shapes: list[int], start: int, costs: ShapeCosts
    ) -> None:
        self.costs, self._calls, self._shapes = costs, calls, shapes
        self._places = count(start)
        next_place, length = self._places.__next__, len(calls)
        self.call = lambda: calls[next_place() % length]()

    @classmethod
    def interleaved(cls, cycles: list[Cycle], counts: Sequence[float], start: float) -> Cycle:
        """Return a cycle that makes the calls of several, as often as `counts` says of each.

        Its shapes and its bands are those of the first cycle, then those of the second, and so on.
        """
        shares = [calls / sum(counts) for calls in counts]
        length = min(_MOST_LENGTH, max(len(c._calls) / s for c, s in zip(cycles, shares)))
        costs, first_shapes = ShapeCosts([], 0.0, []), []
        for cycle, share in zip(cycles, shares):
            first_shapes.append(first := len(costs.bands))
            first_band = max(costs.bands, default=-1) + 1
            costs.expected_ns += cycle.costs.expected_ns
            costs.bands += [first_band + band for band in cycle.costs.bands]
            costs.cold |= {first + shape for shape in cycle.costs.cold}
            costs.mean_ns += share * cycle.costs.mean_ns
        places, calls, shapes = [count() for _ in cycles], [], []
        for index in spread_order(shares, [int(length * share) for share in shares]):
            cycle = cycles[index]
            place = next(places[index]) % len(cycle._calls)
            calls.append(cycle._calls[place])
            shapes.append(first_shapes[index] + cycle._shapes[place])
        return cls(calls, shapes, int(start * len(calls)), costs)

    def next_place(self) -> int:
        """Skip one call, and return the index of the call that will be made next."""
        return next(self._places) + 1

    def shapes(self, place: int, calls: int) -> list[int]:
        """Return the shapes of `calls` consecutive calls, starting at the index `place`."""
        length = len(self._shapes)
        return [self._shapes[index % length] for index in range(place, place + calls)]
