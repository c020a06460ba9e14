"""What one window of real load showed, in bounded memory, and the points of a latency curve."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from percore.analysis import tokens
from percore.analysis.latency import described, pooled
from percore.capacity.costs import Times
from percore.capacity.queue_model import QueueModel
from percore.capacity.sequential_test import SequentialTest, burst
from percore.results.models import ClientUse, Point
from percore.results.tokens import TokenCounts
from percore.targets import PERCENTILES, Target
from percore_workers.timing.histogram import Histogram

FEWEST_CALLS = 20  # Fewer calls say nothing about service times.
_MOST_SERVICE_TIMES = 20_000


@dataclass(frozen=True)
class Served:
    """How one unbroken window of arrivals was served. Times are nanoseconds, in order."""

    waits: Times  # Each request served waited this long, from its scheduled arrival to its call.
    lengths: Times
    unserved: int  # These had arrived when the window was ended as an overload.
    seconds: float
    service: dict[str, Times]  # A call counts from when it was due, as waking up takes time too.
    bands: Times | None = None  # With sizes, each request's is in one of these bands.


@dataclass(frozen=True, eq=False)
class Step:
    """One unbroken window of real load, with the tests that were fixed for it beforehand."""

    rate: float
    tests: dict[Target, SequentialTest]
    requests: int
    seconds: float
    overloaded: bool
    late: dict[Target, int]
    bursts: dict[Target, float]
    service: dict[str, Times]
    peak: float  # The workers would serve this rate flat out, if calls took as long as these did.
    spreads: list[Histogram]  # They hold the whole latency, the wait, the call, and then each band.
    # For each percentile, this many of the requests beyond it count as one.
    tail_bursts: dict[int, float] = field(default_factory=dict)
    offered: int = 0  # An overload ends before all of these requests have arrived.
    final_peak: float = 0  # This is `peak` in the window's second half, or 0 if calls were too few.
    # Otherwise its queue may have been growing, or it had only parts of a file of arrivals. A rate
    # passes only if two thirds of its requests were in settled windows.
    is_settled: bool = True
    failures: dict[str, int] = field(default_factory=dict)
    client: ClientUse | None = None
    tokens: TokenCounts | None = None
    missed: dict[Target, dict[str, int]] = field(default_factory=dict)  # It is as in a `Point`.

    @classmethod
    def of(
        cls,
        rate: float,
        tests: Sequence[SequentialTest],
        arrivals: Times,
        served: Served,
        model: QueueModel,
    ) -> Step:
        """Summarise how a window's requests were served."""
        latency = served.waits + served.lengths
        late = {test.target: test.target.late(latency) for test in tests}
        times = [latency, served.waits, served.lengths]
        if served.bands is not None:
            [costs] = model.stations[0].costs
            times += [latency[served.bands == band] for band in range(len({*costs.calls.bands}))]
        peak = model.with_service_times(served.service).peak
        return cls(
            rate=rate,
            tests={test.target: test for test in tests},
            requests=len(latency) + served.unserved,
            seconds=served.seconds,
            # A generous target could be met for a while by a queue that only grows.
            overloaded=rate > peak or served.unserved > 0,
            late={target: int(is_late.sum()) + served.unserved for target, is_late in late.items()},
            bursts={target: burst(is_late) for target, is_late in late.items()},
            tail_bursts=tail_bursts(latency),
            service={kind: calls[-_MOST_SERVICE_TIMES:] for kind, calls in served.service.items()},
            peak=peak,
            offered=len(arrivals),
            final_peak=_final_peak(served, model),
            spreads=list(map(histogram_of, times)),
        )

    @property
    def calls(self) -> int:
        """The number of calls whose times it holds."""
        return sum(map(len, self.service.values()))

    def misses(self, target: Target) -> bool:
        """Return whether more of its requests were late than a target allows."""
        return self.overloaded or self.late[target] > target.allowed * self.requests


def slowed(model: QueueModel, factor: float) -> QueueModel:
    """Return a copy of a model in which every call takes `factor` times as long."""
    service = {kind: (times * factor).astype(np.int64) for kind, times in model.service.items()}
    return model.with_service_times(service)


def _final_peak(served: Served, model: QueueModel) -> float:
    """Return the peak that the second half of a window implies, or 0 if calls were too few."""
    if sum(map(len, served.service.values())) < FEWEST_CALLS:
        return 0.0
    sixths = {kind: np.array_split(times, 6) for kind, times in served.service.items()}
    services = (
        {kind: parts[index] for kind, parts in sixths.items() if len(parts[index])}
        for index in (3, 4, 5)
    )
    # The median ignores a single stall that the host got over.
    return float(np.median([model.with_service_times(service).peak for service in services]))


def point_of(steps: Sequence[Step], outcomes: dict[Target, str]) -> Point:
    """Return some windows at one rate as a measured point of the latency curve."""
    spreads = list(map(pooled, zip(*(step.spreads for step in steps), strict=True)))
    latency, queue, service, *bands = map(described, spreads)
    overloaded = any(step.overloaded for step in steps)
    clients = [step.client for step in steps if step.client]
    counts = [step.tokens for step in steps if step.tokens]
    figures = None
    if counts:
        total, requests = tokens.added(counts), sum(step.requests for step in steps)
        figures = tokens.figures(
            [[total if overloaded else tokens.over(total, requests / steps[0].rate)]]
        )
    return Point(
        rate=steps[0].rate,
        measured=True,
        requests=sum(step.requests for step in steps),
        seconds=sum(step.seconds for step in steps),
        overloaded=overloaded,
        latency_ms=None if overloaded else latency,
        latency_intervals_ms={} if overloaded or not latency else _intervals(spreads[0], steps),
        queue_ms=None if overloaded else queue,
        service_ms=service,
        band_latency_ms=[] if overloaded else bands,
        late={str(target): sum(step.late[target] for step in steps) for target in outcomes},
        outcomes={str(target): outcome for target, outcome in outcomes.items()},
        failures=dict(sum((Counter(step.failures) for step in steps), Counter[str]())),
        client=max(clients, key=lambda client: client.lateness_ms or 0, default=None),
        tokens=tokens.without_times(figures) if overloaded else figures,
        missed={
            str(target): {name: sum(step.missed[target][name] for step in steps) for name in causes}
            for target, causes in steps[0].missed.items()
        },
    )


def _intervals(latency: Histogram, steps: Sequence[Step]) -> dict[int, tuple[float, float | None]]:
    """Return each percentile's interval, allowing for the longest bursts seen or simulated."""
    intervals = {}
    failed = 1 - latency.samples / sum(step.requests for step in steps)
    for percent in PERCENTILES:
        bursts = [step.tail_bursts.get(percent, 1) for step in steps]
        bursts += [
            test.burst
            for step in steps
            for target, test in step.tests.items()
            if target.percentile == percent
        ]
        low, high = percentile_interval(latency, percent, max(bursts))
        if failed:  # Failed requests are the slowest, so the others reach to a higher rank.
            rank = percent / (1 - failed)
            high = percentile_interval(latency, rank, max(bursts))[1] if rank < 100 else None
        intervals[percent] = low, high
    return intervals


def tail_bursts(latency: Times) -> dict[int, float]:
    """Return, for each percentile, how many slower requests count as one independent sample.

    A short load sees few of the longest bursts, so each is at least that of a lower percentile.
    """
    if not len(latency):
        return dict.fromkeys(PERCENTILES, 1.0)
    bursts = [burst(latency > limit) for limit in np.percentile(latency, PERCENTILES)]
    return dict(zip(PERCENTILES, map(float, np.maximum.accumulate(bursts)), strict=True))


def percentile_interval(
    latency: Histogram, percent: float, burst_size: float
) -> tuple[float, float | None]:
    """Return a 95% interval in ms, from the ranks of the requests that count as independent.

    It has no upper end if there were too few to expect any beyond the percentile. No verdict rests
    on it.
    """
    from scipy.special import bdtrik  # Importing scipy.stats would take a second of the budget.

    count = max(1, round(latency.samples / burst_size))
    low, high = np.ceil(bdtrik([0.025, 0.975], count, percent / 100))
    upper = latency.percentile(100 * (high + 1) / count) / 1e6 if high < count else None
    return latency.percentile(100 * low / count) / 1e6, upper


def rounded_rate(rate: float) -> float:
    """Round a rate to three significant digits."""
    return float(f"{rate:.3g}")


def simulated_curve(model: QueueModel, targets: Sequence[Target] = ()) -> list[Point]:
    """Return the simulated latency at rates from 2% to 95% of the peak, and at each target's limit.

    Most points come from brief simulations. One that contradicts a limit is simulated for as long
    as the limit was, so that the curve crosses each target where the report says that it does.
    """
    limits = {target: rate for target in targets if (rate := model.highest_rate(target))}
    points = {rounded_rate(rate): _simulated(model, rate, model.calls) for rate in limits.values()}
    for share in (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95):
        rate = rounded_rate(share * model.peak)
        point = _simulated(model, rate, min(30_000, model.calls // 4))
        if any(_meets(point, target) != (rate <= limit) for target, limit in limits.items()):
            point = _simulated(model, rate, model.calls)
        points.setdefault(rate, point)
    return [points[rate] for rate in sorted(points)]


def _simulated(model: QueueModel, rate: float, calls: int) -> Point:
    waits, lengths = model.simulate(rate, calls, whole=False)
    point = Point(rate=rounded_rate(rate), measured=False, requests=len(waits))
    point.latency_ms, point.queue_ms, point.service_ms = (
        described(histogram_of(times)) for times in (waits + lengths, waits, lengths)
    )
    return point


def _meets(point: Point, target: Target) -> bool:
    latency_ms = getattr(point.latency_ms, f"p{target.percentile}", None) or 0
    return latency_ms <= target.limit_s * 1e3


def histogram_of(times: Times) -> Histogram:
    """Return a histogram of some nanoseconds."""
    histogram = Histogram()
    histogram.record(times.tolist(), 1)
    return histogram
