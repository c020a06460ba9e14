"""Keeps latencies in bounded memory."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from operator import mul

# Each bucket is 1% wider than the last, so its middle is within 0.5% of all that it holds,
# and a nanosecond to an hour takes under 3,000 buckets.
GROWTH = 1.01


@dataclass
class Histogram:
    """A histogram of nanoseconds per call. Only the percentiles are approximate."""

    # The keys are floor(log(ns, GROWTH)), and the values are numbers of calls.
    buckets: dict[int, int] = field(default_factory=dict)
    samples: int = 0  # There are fewer samples than calls if those were timed in groups.
    group: int = 1
    total: float = 0.0
    squares: float = 0.0
    least: float = 0.0
    most: float = 0.0

    @property
    def calls(self) -> int:
        """The number of calls recorded."""
        return sum(self.buckets.values())

    def record(self, spans: list[int], group: int) -> None:
        """Add the nanoseconds that groups of calls took. This sorts `spans` in place.

        This can run inside a long window, so all the work per sample is left to C.
        """
        if not spans:
            return
        spans.sort()
        part = Histogram(
            samples=len(spans),
            group=group,
            total=float(sum(spans)),
            squares=sum(map(mul, spans, spans)) / group,
            least=spans[0] / group,
            most=spans[-1] / group,
        )
        first = 0
        while first < len(spans):
            bucket = math.floor(math.log(max(spans[first], 1) / group, GROWTH))
            after = bisect_left(spans, GROWTH ** (bucket + 1) * group, first + 1)
            part.buckets[bucket] = part.buckets.get(bucket, 0) + (after - first) * group
            first = after
        self.merge(part)

    def merge(self, other: Histogram) -> None:
        """Add another histogram's calls to this one."""
        if not other.samples:
            return
        self.least = min(self.least, other.least) if self.samples else other.least
        self.most = max(self.most, other.most)
        self.group = max(self.group, other.group)
        self.samples += other.samples
        self.total += other.total
        self.squares += other.squares
        for key, calls in other.buckets.items():
            bucket = int(key)  # JSON turns keys into text.
            self.buckets[bucket] = self.buckets.get(bucket, 0) + calls

    def mean(self) -> float:
        """Return the mean latency. The histogram must not be empty."""
        return self.total / self.calls

    def deviation(self) -> float:
        """Return the sample standard deviation. It needs at least two samples."""
        variance = max(0.0, self.squares / self.calls - self.mean() ** 2)
        return math.sqrt(variance * self.samples / (self.samples - 1))

    def percentile(self, percent: float) -> float:
        """Return the least latency that `percent` of the calls do not exceed."""
        left = -(-self.calls * percent // 100)
        for bucket in sorted(self.buckets):
            left -= self.buckets[bucket]
            if left <= 0:
                break
        return min(self.most, max(self.least, math.pow(GROWTH, bucket + 0.5)))
