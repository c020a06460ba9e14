"""The queue, simulated from measured service times. Times are nanoseconds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from percore.capacity.costs import Times, as_calls_of
from percore.capacity.sequential_test import SequentialTest, burst
from percore.capacity.simulation import CallTime, WorkClock, serve_queue, serve_singly
from percore.capacity.stations import Station, last_items, service_times, stations_of
from percore.results.models import Case
from percore.targets import Target
from percore_workers.timing.batching import Rules

# This is enough to place the rate for a p99 within about 1%; a tenth of it finds the neighbourhood.
_CALLS = 200_000
_ROUGH_CALLS = 5000
_EXCERPTS = 20  # They are few, so that each is long enough for a queue to build up in it.
_RESOLUTION, _COARSE_RESOLUTION = 1.008, 1.02  # A search uses the second where tries are slow.
_NEAR = 0.8  # This many of the allowed late requests is about 2% from the highest rate.
_BLOCK_NS = 1e9  # A host's slow periods last about this long, and a queue grows all through one.
_MOST_SERVICE_TIMES = 200_000
# These are shares of the peak. Above the first, a queue takes longer to settle than any run lasts.
_GRID = (0.99, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.22, 0.16, 0.11, 0.08, 0.05, 0.03, 0.02, 0.01)


class Arrivals:
    """Generates Poisson arrivals, or with `gaps`, repeats those gaps scaled to each rate."""

    def __init__(
        self, seed: int, gaps: Sequence[float] | None = None, has_rows: bool = False
    ) -> None:
        """With `has_rows`, each gap comes before that row of a trace, which says what is sent."""
        self.seed, self.has_rows = seed, has_rows
        self._gaps = None if gaps is None else np.asarray(gaps) / np.mean(gaps)

    def times(self, rate: float, count: int, skip: int = 0) -> Times:
        """Return the times of the `count` requests that follow the first `skip`."""
        if self._gaps is None:
            gaps = np.random.default_rng([self.seed, skip]).exponential(size=count)
        else:
            gaps = self._gaps[np.arange(skip, skip + count) % len(self._gaps)]
        return _from_gaps(gaps, rate)

    def excerpts(self, rate: float, count: int) -> Times:
        """Return `count` arrival times. A longer file is sampled in evenly spaced runs of gaps."""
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


@dataclass(frozen=True)
class QueueModel:
    """A simulated queue in front of a case's workers."""

    kinds: list[str]  # Each server, which is a stream of a worker, has a kind.
    service: dict[str, Times]  # Each kind's times are in the order in which the calls were made.
    rules: Rules
    arrivals: Arrivals
    # There are none if a request is one item and all calls cost the same. Otherwise `service` holds
    # the times of average full calls.
    stations: Sequence[Station] = ()
    calls: int = _CALLS  # A simulation has this many.
    delay: int = 0  # A request spends this long on its way to the queue and back.
    _tests: dict[tuple[float, Target], SequentialTest] = field(
        default_factory=dict, init=False, repr=False
    )
    _highest: dict[Target, float | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, case: Case, max_wait_s: float, arrivals: Arrivals) -> QueueModel:
        """Build the model from the calls that a case's trials kept."""
        stations = stations_of(case)
        service: dict[str, Times] = {}
        for station in stations:
            service |= service_times(case, station)
        kinds = [kind for station in stations for kind in station.kinds]
        is_plain = not (case.has_parts or stations[0].deals) and stations[0].costs[0].are_equal
        rules = Rules(case.batch, round(max_wait_s * 1e9))
        return cls(kinds, service, rules, arrivals, [] if is_plain else stations)

    def with_service_times(self, service: dict[str, Times], keep_old: bool = False) -> QueueModel:
        """Return a copy with these service times in place of the old, or with `keep_old` added."""
        known = dict(self.service)
        for kind, times in service.items():
            merged = np.concatenate([known[kind], times]) if keep_old else times
            known[kind] = merged[-_MOST_SERVICE_TIMES:]
        return replace(self, service=known)

    @property
    def peak(self) -> float:
        """The rate that is served when every batch is full and no server is idle."""
        rates = {kind: 1e9 / float(times.mean()) for kind, times in self.service.items()}
        queues = (queue for station in self.stations for queue in station.queues)
        limits = [
            sum(rates[kind] for kind in queue.kinds) / sum(queue.calls) * queue.takes[1]
            for queue in queues
        ]
        return min(limits, default=self.rules.batch * sum(rates[kind] for kind in self.kinds))

    def floor_s(self, percentile: float) -> float:
        """Return a percentile of the latency, in seconds, of a request that never has to queue."""
        return (float(np.percentile(self._times_alone, percentile)) + self.delay) / 1e9

    @cached_property
    def _times_alone(self) -> Times:
        times = np.concatenate([*self.service.values()])
        if not self.stations and self.items == 1:
            return times
        # Each request arrives long after the last has ended, and no batch waits to fill.
        count = max(1000, self.calls // 10 // self.items)
        apart = np.arange(count) * round(min(1e18 / count, 1e4 * self.items * float(times.max())))
        waits, lengths = replace(self, rules=replace(self.rules, max_wait=0)).serve(apart)
        return waits + lengths

    @property
    def items(self) -> int:
        """The items of one request."""
        return sum(sum(station.per_request) for station in self.stations) or 1

    def simulate(self, rate: float, calls: int = 0, whole: bool = True) -> tuple[Times, Times]:
        """Return each request's time in the queue, and in service.

        A file of arrivals is played `whole`, however long; or else only in excerpts.
        """
        calls = calls or self.calls
        filled = max(self.rules.batch * rate / self.peak, rate * self.rules.max_wait / 1e9)
        most = 2 if self.stations else 8  # Such calls are slower to simulate.
        count = round(calls * max(1, min(filled, self.rules.batch, most)))
        count = max(count // self.items, calls // 20)
        times = self.arrivals.excerpts(rate, max(count, self.arrivals.cycle) if whole else count)
        waits, lengths = self.serve(times)
        return waits + self.delay, lengths

    def highest_rate(self, target: Target) -> float | None:
        """Return the highest rate that meets the target in simulation, or None if none does.

        It searches from the top down, since batches that wait to fill can make a low rate the worse
        one.
        """
        if target not in self._highest:
            self._highest[target] = self._find_highest_rate(target)
        return self._highest[target]

    def _find_highest_rate(self, target: Target) -> float | None:
        lateness = cache(partial(self._lateness, target))

        def meets(share: float, calls: int = self.calls, whole: bool = False) -> bool:
            return lateness(share, calls, whole) <= 1

        if self.floor_s(target.percentile) > target.limit_s:
            return None
        passing = (share for share in _GRID if meets(share, self.calls // 10) and meets(share))
        if (low := next(passing, None)) is None:
            return None
        share = _bisect(meets, low, _GRID[max(0, _GRID.index(low) - 2)])
        if (
            self.arrivals.cycle <= self.calls
            or _NEAR < lateness(share, self.calls, True) < 1 / _NEAR
        ):
            return share * self.peak
        corrected = _search_near(partial(meets, whole=True), share)
        return None if corrected is None else corrected * self.peak

    def rough_rate(self, target: Target) -> float:
        """Return `highest_rate` to within a few percent, or 0, in about a fiftieth of the time."""

        def meets(share: float) -> bool:
            return self._lateness(target, share, _ROUGH_CALLS, whole=False) <= 1

        if self.floor_s(target.percentile) > target.limit_s:
            return 0.0
        if (low := next(filter(meets, _GRID), None)) is None:
            return 0.0
        return self.peak * _bisect(meets, low, _GRID[max(0, _GRID.index(low) - 1)])

    def _lateness(self, target: Target, share: float, calls: int, whole: bool) -> float:
        """Return how many are late at a share of the peak, where 1 is all that a target allows."""
        waits, lengths = self.simulate(share * self.peak, calls, whole)
        return float(target.late(waits + lengths).mean() / target.allowed)

    def test(self, rate: float, target: Target) -> SequentialTest:
        """Return the sequential test for real load at a rate, set up from a simulation of it."""
        if (rate, target) not in self._tests:
            waits, lengths = self.simulate(min(rate, _GRID[0] * self.peak), whole=False)
            latency = waits + lengths
            # The bursts that there would be if the target were only just met.
            marginal = latency > np.percentile(latency, target.percentile)
            predicted = float(target.late(latency).mean()) if rate < self.peak else 1.0
            self._tests[rate, target] = SequentialTest(
                target, predicted, burst(marginal), self.arrivals.cycle
            )
        return self._tests[rate, target]

    def serve(self, times: Times) -> tuple[Times, Times]:
        """Return each request's time in the queue and in service, for arrivals at these times."""
        count, deals = len(times), any(station.deals for station in self.stations)
        if self.rules.batch == self.items == len(self.service) == 1 and not deals:
            began, lengths = serve_singly(times, len(self.kinds), self._single_calls(count))
        elif not self.stations:
            call_time = self._equal_calls(count)
            began, lengths = serve_queue(times.tolist(), self.kinds, self.rules, call_time)
        else:
            queues = (queue for station in self.stations for queue in station.queues)
            began, lengths = last_items(count, [self._serve_at(queue, times) for queue in queues])
        return began - times, lengths

    def _serve_at(self, station: Station, times: Times) -> tuple[Times, Times, Times]:
        """Return the request of each item at a station, when its call began, and its length."""
        items = station.items(times, [self.arrivals.seed])
        calls = math.ceil(len(times) / station.takes[1] * max(1, sum(station.calls)))
        clocks = self.work_clocks(station.kinds, calls)

        def call_time(kind: str, model: int, first: int, after: int) -> int:
            return clocks[kind].time_of(station.cost(model, items.lanes.shapes[first:after]))

        return items.requests, *serve_queue(items.lanes, station.kinds, self.rules, call_time)

    def _single_calls(self, count: int) -> Times:
        """Return the lengths of `count` calls of one item each."""
        [service] = self.service.values()
        if not self.stations:
            return self._resampled(service, count)[:count]
        [costs] = self.stations[0].costs
        work = costs.alone(costs.drawn(count, [self.arrivals.seed]))
        return as_calls_of(work, self._resampled(service, math.ceil(work.sum())))

    def _equal_calls(self, count: int) -> CallTime:
        """Return a function that times up to `count` calls, which all cost the same."""
        drawn = {
            kind: self._resampled(times, count).tolist() for kind, times in self.service.items()
        }
        numbers = itertools.count()
        return lambda kind, model, first, after: drawn[kind][next(numbers)]

    def work_clocks(self, kinds: list[str], calls: int) -> dict[str, WorkClock]:
        """Return a new clock for each kind of server, with times drawn for so many calls."""
        return {kind: WorkClock(self._resampled(self.service[kind], calls)) for kind in set(kinds)}

    def _resampled(self, times: Times, count: int) -> Times:
        """Return at least `count` service times, drawn in blocks to keep slow periods whole."""
        block = max(1, min(len(times) // 4, round(_BLOCK_NS / times.mean() * len(self.kinds))))
        random = np.random.default_rng(self.arrivals.seed)
        starts = random.integers(len(times), size=count // block + 1)
        drawn: Times = times[(starts[:, None] + np.arange(block)).ravel() % len(times)]
        return drawn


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
