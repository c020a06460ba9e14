"""The simulated queue for requests that each hold several items. Times are nanoseconds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from heapq import heapreplace

import numpy as np

from percore.capacity.queue_model import QueueModel, Times
from percore.capacity.stations import StationPace
from percore_workers.timing.batching import next_batch

MOST_ITEMS = 1000  # Simulating enough larger requests would take minutes.
# A simulation has about this many items, and from the least to the most requests.
_ITEMS, _LEAST_REQUESTS, _MOST_REQUESTS = 600_000, 3000, 30_000


@dataclass(frozen=True)
class GroupedQueue(QueueModel):
    """A queue whose requests end with their last item. Its rates and `calls` count requests."""

    per_request: int = 1
    # percore's server gives a whole request to one worker. Otherwise all the workers share it.
    is_served: bool = False

    @classmethod
    def around(cls, model: QueueModel, per_request: int, is_served: bool) -> GroupedQueue:
        """Return the queue of a model's workers, for requests of so many items."""
        requests = min(max(_ITEMS // per_request, _LEAST_REQUESTS), _MOST_REQUESTS)
        return cls(
            model.kinds, model.service, model.rules, model.arrivals, model.stations, requests,
            model.delay, per_request, is_served,
        )  # fmt: skip

    @property
    def items(self) -> int:
        return self.per_request

    @property
    def peak(self) -> float:
        return self._single_items().peak / self.per_request

    def simulate(self, rate: float, calls: int = 0, whole: bool = True) -> tuple[Times, Times]:
        waits, lengths = self.serve(self.arrivals.excerpts(rate, calls or self.calls))
        return waits + self.delay, lengths

    def serve(self, times: Times) -> tuple[Times, Times]:
        if self.is_served:
            return self._serve_whole_requests(times)
        model = self._single_items()
        if self.stations and self.stations[0].deals:  # A balancer deals requests, and not items.
            station = replace(self.stations[0], per_request=[self.per_request])
            return replace(model, stations=[station]).serve(times)
        waits, lengths = (
            by_item.reshape(-1, self.per_request)
            for by_item in model.serve(np.repeat(times, self.per_request))
        )
        last = np.arange(len(times)), np.argmax(waits + lengths, axis=1)
        return waits[last], lengths[last]

    def _single_items(self) -> QueueModel:
        return QueueModel(self.kinds, self.service, self.rules, self.arrivals, self.stations)

    def _serve_whole_requests(self, times: Times) -> tuple[Times, Times]:
        """A free worker takes requests until it has a batch, and answers them all at the end."""
        count, size, batch = len(times), self.per_request, self.rules.batch
        shapes = []
        if self.stations:
            shapes = self.stations[0].costs[0].drawn(count * size, [self.arrivals.seed]).tolist()

        def cost(first: int, after: int) -> float:
            """Return the work of some items, in average full calls."""
            starts = range(first, after, batch)
            if not self.stations:
                return len(starts)
            return sum(self.stations[0].cost(0, shapes[i : min(i + batch, after)]) for i in starts)

        calls = count * math.ceil(size / batch)
        paces = {
            kind: StationPace(self._resampled(each, calls)) for kind, each in self.service.items()
        }
        free = sorted((0, kind) for kind in self.kinds)
        arrivals, dues, lengths = times.tolist(), np.empty_like(times), np.empty_like(times)
        head, most = 0, math.ceil(batch / size)
        while head < count:
            now, kind = free[0]
            due, after = next_batch(arrivals, head, count, now, most, self.rules.max_wait)
            length = paces[kind].time_of(cost(head * size, after * size))
            heapreplace(free, (due + length, kind))
            dues[head:after], lengths[head:after] = due, length
            head = after
        return dues - times, lengths
