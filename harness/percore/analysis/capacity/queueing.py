"""The queue, simulated from measured service times. Times are nanoseconds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from heapq import heapreplace
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from percore.analysis.capacity.costs import CallCosts, as_average_calls, as_calls_of, lanes_of
from percore.analysis.capacity.passing import SequentialTest, Target, burst
from percore.results.models import Case, Trial, TrialWorker
from percore_workers.timing.batching import Rules, next_batch

Times = NDArray[np.int64]

# This is enough to place the rate for a p99 within about 1%; a tenth of it finds the neighbourhood.
_CALLS = 200_000
_ROUGH_CALLS = 5000
_FLOOR_CALLS = 20_000
_EXCERPTS = 20  # They are few, so that each is long enough for a queue to build up in it.
_RESOLUTION, _COARSE_RESOLUTION = 1.008, 1.02  # A search uses the second where tries are slow.
_NEAR = 0.8  # This many of the allowed late requests is about 2% from the highest rate.
_BLOCK_NS = 1e9  # A host's slow periods last about this long, and a queue grows all through one.
_MOST_SERVICE_TIMES = 200_000
# These are shares of the peak. Above the first, a queue takes longer to settle than any run lasts.
_GRID = (0.99, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.22, 0.16, 0.11, 0.08, 0.05, 0.03, 0.02, 0.01)


class Arrivals:
    """Poisson arrivals; or with `gaps`, those gaps repeated, and scaled to each rate."""

    def __init__(self, seed: int, gaps: Sequence[float] | None = None) -> None:
        self.seed = seed
        self._gaps = None if gaps is None else np.asarray(gaps) / np.mean(gaps)

    def times(self, rate: float, count: int, skip: int = 0) -> Times:
        """Return the times of the `count` requests that follow the first `skip`."""
        if self._gaps is None:
            gaps = np.random.default_rng([self.seed, skip]).exponential(size=count)
        else:
            gaps = self._gaps[np.arange(skip, skip + count) % len(self._gaps)]
        return _from_gaps(gaps, rate)

    def excerpts(self, rate: float, count: int) -> Times:
        """Return `count` times that stand for a longer file: evenly spaced parts of it, joined."""
        if self._gaps is None or count >= self.cycle:
            return self.times(rate, count)
        length = math.ceil(count / _EXCERPTS)
        starts = np.linspace(0, self.cycle - length, _EXCERPTS).astype(np.int64)
        return _from_gaps(self._gaps[(starts[:, None] + np.arange(length)).ravel()[:count]], rate)

    @property
    def cycle(self) -> int:
        """The number of requests after which the gaps repeat, or 0."""
        return 0 if self._gaps is None else len(self._gaps)


def _from_gaps(gaps: NDArray[np.float64], rate: float) -> Times:
    return (np.cumsum(gaps) * (1e9 / rate)).astype(np.int64)


def _call_ms_without_samples(case: Case, trial: Trial, worker: TrialWorker) -> float:
    """Return the time of a call for a worker that started none inside the window."""
    if worker.throughput > 0:
        return 1e3 * case.batch * case.streams / worker.throughput
    # It was starved, and so spent at least the whole window on one call. Leaving it out would
    # credit it with its neighbours' quick calls.
    return 1e3 * (trial.seconds or 1) * case.streams


@dataclass(frozen=True)
class QueueModel:
    """A simulated queue in front of a case's workers."""

    kinds: list[str]  # Each server, which is a stream of a worker, has a kind.
    service: dict[str, Times]  # Each kind's times are in the order in which the calls were made.
    rules: Rules
    arrivals: Arrivals
    costs: CallCosts | None = None  # With these, `service` holds the times of average full calls.
    _tests: dict[tuple[float, Target], SequentialTest] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def of(cls, case: Case, max_wait_s: float, arrivals: Arrivals) -> QueueModel:
        """Build the model from the calls that a case's trials kept."""
        workers = [worker for trial in case.trials for worker in trial.workers]
        costs = CallCosts.of(case, case.batch, workers)
        calls: dict[str, list[tuple[float, float, float]]] = {}
        for trial in case.trials:
            for own, place in zip(trial.workers, case.workers, strict=True):
                kept = own.kept or [(0.0, _call_ms_without_samples(case, trial, own))]
                work = costs.full[own.kept_shapes] if costs and own.kept_shapes else repeat(1.0)
                calls.setdefault(place.kind, []).extend(
                    (start, ms, cost) for (start, ms), cost in zip(kept, work, strict=False)
                )
        service = {}
        for kind, timed in calls.items():
            _, times_ms, relative = np.array(sorted(timed)).T
            service[kind] = as_average_calls((times_ms * 1e6).astype(np.int64), relative)
        kinds = [worker.kind for worker in case.workers] * case.streams
        return cls(kinds, service, Rules(case.batch, round(max_wait_s * 1e9)), arrivals, costs)

    def learning(self, service: dict[str, Times], afresh: bool = False) -> QueueModel:
        """Return a copy with more service times, or if `afresh`, with those alone."""
        known = dict(self.service)
        for kind, times in service.items():
            both = times if afresh else np.concatenate([known[kind], times])
            known[kind] = both[-_MOST_SERVICE_TIMES:]
        return replace(self, service=known)

    @property
    def peak(self) -> float:
        """The items per second that are served when every batch is full and no server is idle."""
        rates = {kind: 1e9 / float(times.mean()) for kind, times in self.service.items()}
        return self.rules.batch * sum(rates[kind] for kind in self.kinds)

    def floor_s(self, percentile: float) -> float:
        """Return a percentile of the service time of a request that is alone, in seconds."""
        times = np.concatenate([*self.service.values()])
        if self.costs:
            times = self._times_of(self.costs.alone(self._shapes(_FLOOR_CALLS)), times)
        return float(np.percentile(times, percentile)) / 1e9

    def simulate(self, rate: float, calls: int = _CALLS, whole: bool = True) -> tuple[Times, Times]:
        """Return each request's time in the queue, and in service.

        A file of arrivals is played `whole`, however long; or else only in excerpts.
        """
        filled = max(self.rules.batch * rate / self.peak, rate * self.rules.max_wait / 1e9)
        most = 2 if self.costs else 8  # Such calls are slower to simulate.
        count = round(calls * max(1, min(filled, self.rules.batch, most)))
        times = self.arrivals.excerpts(rate, max(count, self.arrivals.cycle) if whole else count)
        if self.rules.batch == 1 and len(self.service) == 1:
            return self._serve_singly(times)
        if self.costs:
            return self._serve_by_cost(times, self.costs)
        return self._serve_in_batches(times)

    def highest_rate(self, target: Target) -> float | None:
        """Return the highest rate that meets the target in simulation, or None if none does.

        It searches from the top down, since batches that wait to fill can make a low rate the worse
        one.
        """
        peak = self.peak

        @cache
        def lateness(share: float, calls: int, whole: bool) -> float:
            """Return how many are late, where 1 is as many as the target allows."""
            waits, lengths = self.simulate(share * peak, calls, whole)
            return float(target.late(waits + lengths).mean() / target.allowed)

        def meets(share: float, calls: int = _CALLS, whole: bool = False) -> bool:
            return lateness(share, calls, whole) <= 1

        if self.floor_s(target.percentile) > target.limit_s:
            return None
        passing = (share for share in _GRID if meets(share, _CALLS // 10) and meets(share))
        if (low := next(passing, None)) is None:
            return None
        share = _bisect(meets, low, _GRID[max(0, _GRID.index(low) - 2)])
        if self.arrivals.cycle <= _CALLS or _NEAR < lateness(share, _CALLS, True) < 1 / _NEAR:
            return share * peak
        corrected = _search_near(partial(meets, whole=True), share)
        return None if corrected is None else corrected * peak

    def rough_rate(self, target: Target) -> float:
        """Return `highest_rate` to within a few percent, or 0, in about a fiftieth of the time."""
        peak = self.peak

        def meets(share: float) -> bool:
            waits, lengths = self.simulate(share * peak, _ROUGH_CALLS, whole=False)
            return float(target.late(waits + lengths).mean()) <= target.allowed

        if self.floor_s(target.percentile) > target.limit_s:
            return 0.0
        if (low := next(filter(meets, _GRID), None)) is None:
            return 0.0
        return peak * _bisect(meets, low, _GRID[max(0, _GRID.index(low) - 1)])

    def test(self, rate: float, target: Target) -> SequentialTest:
        """Return the test of real load at a rate, from what the simulation expects there."""
        if (rate, target) not in self._tests:
            waits, lengths = self.simulate(min(rate, _GRID[0] * self.peak), whole=False)
            latency = waits + lengths
            # The bursts that there would be if the target were only just met.
            marginal = latency > np.percentile(latency, target.percentile)
            predicted = float(target.late(latency).mean())
            self._tests[rate, target] = SequentialTest(
                target, predicted, burst(marginal), self.arrivals.cycle
            )
        return self._tests[rate, target]

    def _serve_singly(self, times: Times) -> tuple[Times, Times]:
        """Do what `_serve_in_batches` does for like servers and batch 1, several times as fast."""
        [service] = self.service.values()
        if self.costs:
            lengths = self._times_of(self.costs.alone(self._shapes(len(times))), service)
        else:
            lengths = self._resampled(service, len(times))[: len(times)]
        free, ends = [0] * len(self.kinds), []
        for arrival, length in zip(times.tolist(), lengths.tolist(), strict=True):
            end = (arrival if arrival > free[0] else free[0]) + length
            heapreplace(free, end)
            ends.append(end)
        return np.array(ends) - lengths - times, lengths

    def _serve_in_batches(self, times: Times) -> tuple[Times, Times]:
        count = len(times)
        drawn = {kind: self._resampled(own, count).tolist() for kind, own in self.service.items()}
        free = sorted((0, kind) for kind in self.kinds)
        arrivals, dues, lengths, sizes = times.tolist(), list[int](), [], []
        head = 0
        while head < count:
            now, kind = free[0]
            due, after = next_batch(arrivals, head, now, self.rules)
            length = drawn[kind][len(dues)]
            heapreplace(free, (due + length, kind))
            dues.append(due)
            lengths.append(length)
            sizes.append(after - head)
            head = after
        return np.repeat(dues, sizes) - times, np.repeat(lengths, sizes)

    def _serve_by_cost(self, times: Times, costs: CallCosts) -> tuple[Times, Times]:
        """Do as `_serve_in_batches` does, for calls whose costs depend on what is in them."""
        requests = lanes_of(times, self._shapes(len(times)), costs.by_size)
        pace = {kind: _Pace(self._resampled(own, len(times))) for kind, own in self.service.items()}
        free, calls = sorted((0, kind) for kind in self.kinds), []
        table, shape_of, shapes = costs.table, costs.shapes.of, requests.shapes
        while requests.waiting_since() is not None:
            now, kind = free[0]
            due, first, after = requests.take(now, self.rules)
            length = pace[kind].time_of(table[after - first][shape_of(shapes[first:after])])
            heapreplace(free, (due + length, kind))
            calls.append((first, after - first, due, length))
        _, sizes, dues, lengths = np.array(sorted(calls)).T
        places = np.array(requests.places)
        return np.repeat(dues, sizes)[places] - times, np.repeat(lengths, sizes)[places]

    def _shapes(self, count: int) -> Times:
        assert self.costs
        return self.costs.drawn(count, [self.arrivals.seed])

    def _times_of(self, costs: NDArray[np.float64], service: Times) -> Times:
        return as_calls_of(costs, self._resampled(service, math.ceil(costs.sum())))

    def _resampled(self, times: Times, count: int) -> Times:
        block = max(1, min(len(times) // 4, round(_BLOCK_NS / times.mean() * len(self.kinds))))
        random = np.random.default_rng(self.arrivals.seed)
        starts = random.integers(len(times), size=count // block + 1)
        drawn: Times = times[(starts[:, None] + np.arange(block)).ravel() % len(times)]
        return drawn


class _Pace:
    """Does as `as_calls_of` does, one call at a time, going round the stretches if need be."""

    def __init__(self, stretches: Times) -> None:
        self._stretches = stretches.tolist()
        self._starts = (np.cumsum(stretches) - stretches).tolist()
        self._lap, self._work, self._spent = int(stretches.sum()), 0.0, 0.0

    def time_of(self, cost: float) -> int:
        self._work += cost
        laps, index = divmod(int(self._work), len(self._starts))
        before = self._spent
        self._spent = (
            laps * self._lap + self._starts[index] + self._work % 1 * self._stretches[index]
        )
        return int(self._spent - before)


def _bisect(
    meets: Callable[[float], bool], low: float, high: float, resolution: float = _RESOLUTION
) -> float:
    """Return the highest share of the peak that meets a target, given that `low` does."""
    while high > resolution * low:
        middle = (low + high) / 2
        low, high = (middle, high) if meets(middle) else (low, middle)
    return low


def _search_near(meets: Callable[[float], bool], guess: float) -> float | None:
    """Return the highest share that meets a target, in few tries if it is near the guess.

    Excerpts can miss a file's bursts, or hold too many, so only the whole file decides.
    """
    step = _COARSE_RESOLUTION
    if meets(guess):
        low = guess
        while (high := min(low * step, _GRID[0])) > low and meets(high):
            low, step = high, step**2
        return _bisect(meets, low, high, _COARSE_RESOLUTION * 1.001)
    high = guess
    while not meets(low := max(high / step, _GRID[-1])):
        if low == _GRID[-1]:
            return None
        high, step = low, step**2
    return _bisect(meets, low, high, _COARSE_RESOLUTION * 1.001)
