"""A queue that is written apart from percore's, and a search against it."""

import heapq
import random
from functools import cache, cached_property

import numpy as np

from percore.capacity.queue_model import Arrivals, QueueModel
from percore.capacity.rate_search import RateSearch
from percore.capacity.steps import Served
from percore.targets import Target
from percore_workers.timing.batching import Rules

P99 = Target(99, 0.05)


def fixed(seconds):
    return lambda source: lambda moment: seconds


def log_normal(mean_s, sigma=0.3):
    return lambda source: lambda moment: mean_s * source.lognormvariate(-(sigma**2) / 2, sigma)


def bursty(seconds, slower=1.8, quiet_s=2.0, busy_s=0.1):
    """Calls are slower in brief spells, which come at random and hit all the workers."""

    def make(source):
        edge, is_slow = 0.0, True

        def service(moment):
            nonlocal edge, is_slow
            while moment >= edge:
                is_slow = not is_slow
                edge += source.expovariate(1 / (busy_s if is_slow else quiet_s))
            return seconds * slower if is_slow else seconds

        return service

    return make


def with_spells(usual, *starts, seconds=10, slower=2):
    def make(source):
        service = usual(source)
        return lambda t: service(t) * (slower if any(0 <= t - s < seconds for s in starts) else 1)

    return make


def serve(arrivals, service, workers):
    """Return the wait and the length of each request, first come first served."""
    free, served = [0.0] * workers, []
    for arrival in arrivals:
        start = max(arrival, free[0])
        length = service(start)
        heapq.heapreplace(free, start + length)
        served.append((start - arrival, length))
    return np.array(served).T


def true_rate(times, workers, target=P99, count=600_000):
    source = random.Random(1)
    unit = np.cumsum([source.expovariate(1) for _ in range(count)])
    low, high = 0, 1.2 * workers / times(source)(0)
    for _ in range(10):
        rate = (low + high) / 2
        latency = serve((unit / rate).tolist(), times(random.Random(2)), workers).sum(axis=0)
        is_met = (latency > target.limit_s).mean() <= target.allowed
        low, high = (rate, high) if is_met else (low, rate)
    return (low + high) / 2


class ImaginedWorkers:
    def __init__(self, service, workers, clock=0):
        self.service, self.workers, self.clock, self.said = service, workers, clock, []
        self.say = self.said.append

    def now(self):
        return self.clock

    def flat_out(self, seconds):
        """Return the nanoseconds of the calls of a closed loop."""
        until, lengths = self.clock + seconds, []
        while self.clock < until:
            lengths.append(self.service(self.clock))
            self.clock += lengths[-1] / self.workers
        return (np.array(lengths) * 1e9).round().astype(np.int64)

    def offer(self, arrivals, limit_s):
        moments = self.clock + arrivals / 1e9
        waits, lengths = serve(moments.tolist(), self.service, self.workers)
        # As real workers do, these give up a second after the last arrival.
        done = moments + waits <= moments[-1] + 1
        seconds = (moments + waits + lengths)[done].max() - self.clock
        self.clock += seconds + 0.1
        waits, lengths = (
            (times[done] * 1e9).round().astype(np.int64) for times in (waits, lengths)
        )
        return Served(waits, lengths, int((~done).sum()), seconds, {"cpu": lengths})


def model(service_s, workers, seed=0, batch=1, max_wait_s=0):
    service = {"cpu": np.full(500, round(service_s * 1e9))}
    return QueueModel(
        ["cpu"] * workers, service, Rules(batch, round(max_wait_s * 1e9)), Arrivals(seed)
    )


class SharingModel(QueueModel):
    """Searches share their simulations while every call takes the same time.

    How many such calls a model holds makes no difference to what it predicts.
    """

    @cached_property
    def _shared(self):
        [times] = self.service.values()
        is_steady = times.min() == times.max()
        return is_steady and _steady(int(times[0]), len(self.kinds), self.arrivals.seed, self.calls)

    def highest_rate(self, target):
        return (self._shared or super()).highest_rate(target)

    def test(self, rate, target):
        return (self._shared or super()).test(rate, target)


@cache
def _steady(service_ns, workers, seed, calls):
    service = {"cpu": np.full(500, service_ns)}
    return QueueModel(["cpu"] * workers, service, Rules(1, 0), Arrivals(seed), calls=calls)


def search(times, workers, budget_s, seed=0, target=P99, believed=None):
    """Do as `load` does for one case. The closed loop sees the `believed` times, if any."""
    real = ImaginedWorkers(times(random.Random(seed)), workers)
    closed = ImaginedWorkers(believed(random.Random(seed)), workers) if believed else real
    service = {"cpu": closed.flat_out(min(9, 0.06 * budget_s))}
    real.clock = closed.clock + min(5, 0.05 * budget_s)  # This is for loading and simulating.
    queue = SharingModel(["cpu"] * workers, service, Rules(1, 0), Arrivals(seed), calls=60_000)
    rate_search = RateSearch(queue, real, queue.peak, [target])
    if rate_search.may_meet(target):
        rate_search.spot_check(target, budget_s)
        rate_search.narrow(target, budget_s)
    assert real.clock < budget_s + 1.5
    return rate_search.capacity(target), rate_search
