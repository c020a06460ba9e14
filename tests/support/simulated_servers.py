"""Servers on a fake clock, written apart from percore, and a search against them.

A server turns the moments of some arrivals into the moment that each ends, and which ones failed.
"""

import heapq
import random
from collections import deque

import numpy as np

from percore.capacity.queue_model import Arrivals
from percore.capacity.replies import Replies
from percore.capacity.server_search import ServerSearch
from percore.results.models import ClientUse
from percore.targets import Target
from support import queues
from support.queues import bursty, fixed, log_normal


def mixed_sizes(short_s, long_s, share):
    return lambda source: lambda moment: long_s if source.random() < share else short_s


def in_parallel(times, workers=1, fails_every=0):
    def make(source):
        service, count = times(source), 0

        def serve(moments):
            nonlocal count
            waits, lengths = queues.serve(moments, service, workers)
            numbers, count = count + np.arange(1, len(moments) + 1), count + len(moments)
            return moments + waits + lengths, numbers % (fails_every or 2**62) == 0

        return serve

    return make


def batching(fixed_s, each_s, batch, wait_s):
    """A call starts once its batch is full or its oldest request has waited."""

    def serve(moments):
        ends, free, first = [], 0.0, 0
        while first < len(moments):
            full = moments[first + batch - 1] if first + batch <= len(moments) else np.inf
            start, after = max(free, min(full, moments[first] + wait_s)), first + 1
            while after < min(len(moments), first + batch) and moments[after] <= start:
                after += 1
            free = start + fixed_s + each_s * (after - first)
            ends += [free] * (after - first)
            first = after
        return np.array(ends), np.zeros(len(moments), bool)

    return lambda source: serve


def processor_sharing(times):
    """All the open requests share one CPU equally."""

    def make(source):
        service = times(source)

        def serve(moments):
            ends, running, now, received = np.zeros(len(moments)), [], 0.0, 0.0
            for index, moment in enumerate([*moments, np.inf]):
                while running and (end := now + (running[0][0] - received) * len(running)) < moment:
                    now, (received, done) = end, heapq.heappop(running)
                    ends[done] = now
                if index < len(moments):
                    received += (moment - now) / len(running) if running else 0
                    now = moment
                    heapq.heappush(running, (received + service(moment), index))
            return ends, np.zeros(len(moments), bool)

        return serve

    return make


def bounded(times, capacity):
    """One request is served at a time, and any beyond so many open ones are refused."""

    def make(source):
        service = times(source)

        def serve(moments):
            ends, refused, held = [], [], deque()
            for moment in moments:
                while held and held[0] <= moment:
                    held.popleft()
                refused.append(len(held) >= capacity)
                if not refused[-1]:
                    held.append((held[-1] if held else moment) + service(moment))
                ends.append(moment + 1e-4 if refused[-1] else held[-1])
            return np.array(ends), np.array(refused)

        return serve

    return make


# Each has its peak, a target, and a rate that meets it.
KINDS = {
    "fixed": (in_parallel(fixed(0.01)), 100, Target(99, 0.1), 10),
    "eight at once": (in_parallel(fixed(0.04), 8), 200, Target(99, 0.1), 10),
    "log-normal": (in_parallel(log_normal(0.02, 0.5), 2), 100, Target(99, 0.15), 10),
    "bursty": (in_parallel(bursty(0.01), 2), 196, Target(99, 0.05), 10),
    "sizes": (in_parallel(mixed_sizes(0.005, 0.08, 0.05), 2), 228, Target(99, 0.2), 10),
    "batching": (batching(0.02, 0.002, 8, 0.02), 222, Target(99, 0.15), 10),
    "long wait": (batching(0.02, 0.001, 8, 0.13), 285, Target(99, 0.13), 215),
    "sharing": (processor_sharing(log_normal(0.01)), 100, Target(95, 0.1), 10),
    "refusing": (bounded(log_normal(0.01), 8), 100, Target(99, 0.5), 10),
    "failing": (in_parallel(fixed(0.01), fails_every=10), 90, Target(50, 0.03), 10),
}


def late_share(server, rate, target, count=200_000):
    moments = np.cumsum(np.random.default_rng(1).exponential(1 / rate, count))
    ends, failed = server(random.Random(2))(moments.tolist())
    return (failed | (ends - moments > target.limit_s)).mean()


def true_limit(server, target, low, high, count=200_000):
    """Return the highest rate that meets a target, given one that does and one that does not."""
    while high > 1.005 * low:
        rate = (low + high) / 2
        is_met = late_share(server, rate, target, count) <= target.allowed
        low, high = (rate, high) if is_met else (low, rate)
    return (low + high) / 2


class ImaginedServer:
    def __init__(self, server, seed=0, is_void=lambda rate, moment: False):
        self.serve, self.is_void = server(random.Random(seed)), is_void
        self.clock, self.said, self.rates = 0.0, [], []
        self.say = self.said.append

    def now(self):
        return self.clock

    def offer(self, arrivals, limit_s, rows=None):
        moments = self.clock + arrivals / 1e9
        ends, failed = self.serve(moments.tolist())
        # As the real client does, this stops sending once a request has waited far too long.
        longest_s = max(2, 30 * limit_s)
        sent = moments <= (moments + longest_s)[ends - moments > longest_s].min(initial=np.inf)
        seconds = ends[sent].max() - self.clock
        is_void = self.is_void(len(arrivals) / max(1e-9, arrivals[-1] / 1e9), self.clock)
        self.clock += seconds + 0.05
        refused = int(failed[sent].sum())
        return Replies(
            latency=((ends - moments)[sent] * 1e9).round().astype(np.int64) + is_void * 10**9,
            failed=failed[sent],
            failures={"500": refused} if refused else {},
            unsent=int((~sent).sum()),
            seconds=seconds,
            is_void=is_void,
            client=ClientUse(processes=1, cpu=0.1, lateness_ms=1000 if is_void else 0.5),
        )


def search(server, peak, target, budget_s=160, seed=0, gaps=None, headroom=0, **client):
    imagined = ImaginedServer(server, seed, **client)
    server_search = ServerSearch(imagined, peak, [target], Arrivals(seed, gaps), headroom=headroom)
    server_search.narrow(target, budget_s)
    return server_search.capacity(target), server_search, imagined
