"""What real load at one rate has shown, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from percore.analysis.capacity.passing import SequentialTest, Target, burst
from percore.analysis.capacity.queueing import QueueModel, Times
from percore.analysis.latency import described
from percore.results.models import Latency, Point
from percore_workers.timing.histogram import Histogram


@dataclass(frozen=True)
class Served:
    """How one unbroken window of arrivals was served. Times are nanoseconds, in order."""

    waits: Times  # Each request served waited this long, from its scheduled arrival to its call.
    lengths: Times
    unserved: int  # These had arrived when the window was ended as an overload.
    seconds: float
    service: dict[str, Times]  # A call counts from when it was due, as waking up takes time too.
    bands: Times | None = None  # With sizes, each request's is in one of these bands.


@dataclass
class Step:
    """The running totals of real load at one rate."""

    rate: float
    tests: list[SequentialTest]
    requests: int = 0
    seconds: float = 0
    overloaded: bool = False
    late: dict[Target, int] = field(default_factory=dict)
    bursts: dict[Target, float] = field(default_factory=dict)
    spreads: list[Histogram] = field(default_factory=lambda: [Histogram() for _ in range(3)])
    by_band: list[Histogram] = field(default_factory=list)

    def add(self, served: Served, model: QueueModel) -> None:
        """Add a window's requests to the totals."""
        latency = served.waits + served.lengths
        self.requests += len(latency) + served.unserved
        self.seconds += served.seconds
        # A generous target could be met for a while by a queue that only grows.
        outpaced = self.rate > model.learning(served.service, afresh=True).peak
        self.overloaded |= outpaced or served.unserved > 0
        for target in (test.target for test in self.tests):
            late = target.late(latency)
            before, more = self.late.get(target, 0), int(late.sum()) + served.unserved
            self.late[target] = before + more
            if more:  # Each late request has an equal say.
                total = before * self.bursts.get(target, 1) + more * burst(late)
                self.bursts[target] = total / (before + more)
        for spread, times in zip(
            self.spreads, (latency, served.waits, served.lengths), strict=True
        ):
            spread.record(times.tolist(), 1)
        if served.bands is not None:
            [costs] = model.stations[0].costs
            self.by_band = self.by_band or [Histogram() for _ in set(costs.calls.bands)]
            for band, spread in enumerate(self.by_band):
                spread.record(latency[served.bands == band].tolist(), 1)

    def outcome(self, test: SequentialTest) -> str:
        """Return `passed`, `failed` or `undecided`. An overload fails every test."""
        if self.overloaded:
            return "failed"
        if not self.requests:
            return "undecided"
        return test.outcome(self.requests, self.late[test.target], self.bursts.get(test.target, 1))

    def point(self) -> Point:
        """Return the totals as a measured point of the latency curve."""
        latency, queue, service = map(described, self.spreads)
        return Point(
            rate=self.rate,
            measured=True,
            requests=self.requests,
            seconds=self.seconds,
            overloaded=self.overloaded,
            latency_ms=None if self.overloaded else latency,
            queue_ms=None if self.overloaded else queue,
            service_ms=service,
            band_latency_ms=[] if self.overloaded else list(map(described, self.by_band)),
            late={str(target): count for target, count in self.late.items()},
            outcomes={str(test.target): self.outcome(test) for test in self.tests},
        )


def rounded_rate(rate: float) -> float:
    """Round a rate to three significant digits."""
    return float(f"{rate:.3g}")


def simulated_curve(model: QueueModel) -> list[Point]:
    """Return the simulated latency at rates from 2% to 95% of the peak."""

    def spread(times: Times) -> Latency | None:
        histogram = Histogram()
        histogram.record(times.tolist(), 1)
        return described(histogram)

    points = []
    for share in (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95):
        rate = rounded_rate(share * model.peak)
        waits, lengths = model.simulate(rate, calls=30_000, whole=False)
        point = Point(rate=rate, measured=False, requests=len(waits))
        point.latency_ms, point.queue_ms, point.service_ms = map(
            spread, (waits + lengths, waits, lengths)
        )
        points.append(point)
    return points
