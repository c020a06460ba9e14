"""How a free worker takes requests off the queue. The real queue and its simulation share this."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from operator import le
from typing import MutableSequence, Sequence

# A queue's log has a row for each call. `first` and `after` are places in the lanes.
COLUMNS = ("first", "after", "model", "worker", "due", "began", "ended")


@dataclass(frozen=True)
class Rules:
    """How batches are formed from a queue, and when serving stops.

    Times are in nanoseconds. Arrivals count from `opens`, a moment of the monotonic clock.
    """

    batch: int
    max_wait: int
    longest_wait: int = 0  # A request that has waited longer shows an overload, and ends the run.
    last_start: int = 0  # What has not begun by then is left unserved.
    opens: int = 0


def next_batch(
    arrivals: Sequence[int], head: int, end: int, now: int, batch: int, max_wait: int
) -> tuple[int, int]:
    """Return when the batch that begins with request `head` is due, and the request after it.

    It takes no request from `end` on.
    """
    full = head + batch
    ready = arrivals[head] + max_wait
    if full <= end:
        ready = min(ready, arrivals[full - 1])
    due = max(now, ready)
    return due, bisect_right(arrivals, due, head, min(full, end))


@dataclass
class Lanes:
    """Requests in queues whose items never share a batch: one for each model and bucket.

    Requests have their `place` lane by lane, and within a lane in order of arrival. The fields are
    plain sequences of integers, so that they can lie in memory that the workers share.
    """

    oldest: MutableSequence[int]  # Its one value is the number of the oldest request not taken.
    heads: MutableSequence[int]  # Each lane's next place.
    ends: Sequence[int]  # The place after each lane's last.
    batches: Sequence[int]  # A full batch of each lane has this many items.
    models: Sequence[int]  # Each lane is for this one of its workers' models.
    arrivals: Sequence[int]  # These are by place, as are the shapes.
    shapes: Sequence[int]  # This is the shape that each request would have alone.
    lanes: Sequence[int]  # These are by the requests' numbers, as are the places and the times.
    places: Sequence[int]
    times: Sequence[int]

    def waiting_since(self) -> int | None:
        """Return when the oldest request that is left arrives, or None if none is left."""
        number = self.oldest[0]
        while number < len(self.places) and self.places[number] < self.heads[self.lanes[number]]:
            number += 1
        self.oldest[0] = number
        return self.times[number] if number < len(self.places) else None

    def take(self, now: int, max_wait: int) -> tuple[int, int, int, int]:
        """Take the batch that is due first, and return its due time, model and range of places.

        If several are due already, the oldest request's goes first. Call `waiting_since` before.
        """
        oldest, heads = self.oldest[0], self.heads
        lane = self.lanes[oldest]
        due, after = next_batch(
            self.arrivals, heads[lane], self.ends[lane], now, self.batches[lane], max_wait
        )
        if due > now and max_wait and len(heads) > 1:
            # While that batch waits, another may fill.
            for other in sorted(set(self.lanes[oldest : bisect_right(self.times, due)])):
                last = heads[other] + self.batches[other] - 1
                if last < self.ends[other] and max(now, self.arrivals[last]) < due:
                    lane, due, after = other, max(now, self.arrivals[last]), last + 1
        first, heads[lane] = heads[lane], after
        return due, self.models[lane], first, after


class BatchShapes:
    """Finds the shape of a batch: the smallest of some shapes that holds each of its items."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        """The shapes are in order of size, and the last holds every other."""
        self._shapes = shapes
        self._holding: dict[tuple[int, ...], int] = {}
        self._are_nested = all(all(map(le, a, b)) for a, b in zip(shapes, shapes[1:]))

    def of(self, items: Sequence[int]) -> int:
        """Return the index of a batch's shape, from that of each item alone."""
        if self._are_nested or min(items) == max(items):
            return max(items)
        needed = tuple(map(max, zip(*(self._shapes[item] for item in items))))
        if needed not in self._holding:
            self._holding[needed] = next(
                index for index, shape in enumerate(self._shapes) if all(map(le, needed, shape))
            )
        return self._holding[needed]
