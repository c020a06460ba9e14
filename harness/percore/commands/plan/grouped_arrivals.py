"""The simulated queue for requests that each hold several items. Times are nanoseconds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from percore.capacity.costs import Times
from percore.capacity.queue_model import QueueModel
from percore.capacity.simulation import serve_queue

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
        """Simulate workers that each take whole requests up to a batch, and answer them at once."""
        count, size, batch = len(times), self.per_request, self.rules.batch
        shapes = []
        if self.stations:
            shapes = self.stations[0].costs[0].drawn(count * size, [self.arrivals.seed]).tolist()
        clocks = self._clocks(self.kinds, count * math.ceil(size / batch))

        def call_time(kind: str, model: int, first: int, after: int) -> int:
            end = after * size
            starts = range(first * size, end, batch)
            if not self.stations:
                return clocks[kind].time_of(len(starts))
            batches = (shapes[start : min(start + batch, end)] for start in starts)
            cost = sum(self.stations[0].cost(model, items) for items in batches)
            return clocks[kind].time_of(cost)

        rules = replace(self.rules, batch=math.ceil(batch / size))
        began, lengths = serve_queue(times.tolist(), self.kinds, rules, call_time)
        return began - times, lengths
