"""The window arithmetic: from the start and end of each call to the work done inside."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import sub
from typing import Sequence

from percore_workers.timing.cycle import ShapeCosts
from percore_workers.timing.histogram import Histogram

NEVER = 2**62
MOST_BINS = 128
# A shape's first call has compiled something if it takes this many times as long as expected,
# and at least this much longer.
_COMPILING_FACTOR, _COMPILING_NS = 5, 20_000_000


def work_before(
    starts: Sequence[int], ends: Sequence[int], moment: int, done: Sequence[float] = range(NEVER)
) -> float:
    """Return the work finished by `moment`, plus the elapsed fraction of any span under way.

    `done[n]` is the work of the first n spans. Each counts as one unless it is given.
    """
    whole = bisect_right(ends, moment)
    if whole < len(ends) and starts[whole] < moment:
        elapsed = (moment - starts[whole]) / (ends[whole] - starts[whole])
        return done[whole] + elapsed * (done[whole + 1] - done[whole])
    return done[whole]


class ShapeTally:
    """One stream's calls in one window, told apart by their shapes."""

    def __init__(self, costs: ShapeCosts) -> None:
        self._costs = costs
        self.latencies = [Histogram() for _ in range(max(costs.bands) + 1)]
        self.kept: list[int] = []
        self.compiles: list[int] = []  # These are the nanoseconds of each.

    def work_done(self, shapes: list[int]) -> list[float]:
        """Return the work of the first n calls, for each n, in calls of average cost.

        A window that happens to hold one long call too many is thereby not taken to be slow.
        """
        expected, mean = self._costs.expected_ns, self._costs.mean_ns
        return [0.0, *accumulate(expected[shape] / mean for shape in shapes)]

    def record(self, shapes: list[int], lengths: list[int], first: int, last: int) -> None:
        """Record the latencies of calls `first` up to `last`, and any that compiled a shape."""
        costs = self._costs
        by_band: list[list[int]] = [[] for _ in self.latencies]
        for shape, length in zip(shapes[first:last], lengths[first:last]):
            by_band[costs.bands[shape]].append(length)
        for latency, band_lengths in zip(self.latencies, by_band):
            latency.record(band_lengths, 1)
        for shape in costs.cold.intersection(shapes):
            costs.cold.remove(shape)
            index, expected = shapes.index(shape), costs.expected_ns[shape]
            longest = max(_COMPILING_FACTOR * expected, expected + _COMPILING_NS)
            if first <= index < last and lengths[index] > longest:
                self.compiles.append(lengths[index])


class Tally:
    """One stream's work in one window, fed with its spans in order and in any number of parts.

    A span is `group` calls. `quota` limits latency to that many spans, the first ones, and
    the first `keep` of those are kept whole. With `costs`, each span is one call of some shape.
    """

    def __init__(
        self,
        group: int,
        bin_ns: int,
        quota: int = NEVER,
        keep: int = 0,
        costs: ShapeCosts | None = None,
    ) -> None:
        self._keep = keep
        self.kept: list[tuple[int, int]] = []
        self.group = group
        self.bin_ns = bin_ns
        self.quota = quota
        self.bins: list[float] = []  # Calls in each `bin_ns` since the window opened.
        self.latency = Histogram()
        self.by_shape = ShapeTally(costs) if costs else None

    def absorb(
        self,
        starts: Sequence[int],
        ends: Sequence[int],
        opened: int,
        closed: int,
        shapes: list[int] | None = None,
    ) -> None:
        """Add the next spans to the tally of the window from `opened` to `closed`.

        A span that straddles an edge counts as work by the fraction inside. Latency takes every
        span that starts inside.
        """
        first = bisect_left(starts, opened)
        last = min(bisect_left(starts, closed), first + self.quota - self.latency.samples)
        last_kept = min(last, first + self._keep - len(self.kept))
        self.latency.record(list(map(sub, ends[first:last], starts[first:last])), self.group)
        self.kept += zip(starts[first:last_kept], ends[first:last_kept])
        done: Sequence[float] = range(NEVER)
        if self.by_shape and shapes:
            self.by_shape.record(shapes, list(map(sub, ends, starts)), first, last)
            self.by_shape.kept += shapes[first:last_kept]
            done = self.by_shape.work_done(shapes)

        moment, until = max(opened, starts[0]), min(closed, ends[-1])
        self.reach(until - opened)
        before = work_before(starts, ends, moment, done)
        while moment < until:
            index = (moment - opened) // self.bin_ns
            moment = min(until, opened + (index + 1) * self.bin_ns)
            after = work_before(starts, ends, moment, done)
            self.bins[index] += (after - before) * self.group
            before = after

    def reach(self, length: int) -> None:
        """Make the bins cover `length`, widening them if there would be too many."""
        while length > self.bin_ns * MOST_BINS:
            self.bins = [sum(self.bins[i : i + 2]) for i in range(0, len(self.bins), 2)]
            self.bin_ns *= 2
        self.bins += [0.0] * (-(-length // self.bin_ns) - len(self.bins))
