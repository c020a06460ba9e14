"""The event loop that simulates one queue and its servers. Times are nanoseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heapreplace

import numpy as np

from percore.capacity.costs import Times
from percore_workers.timing.batching import Lanes, Rules, next_batch

# It times a call from the kind of its server, its model, its first place in the queue and the place
# after its last.
CallTime = Callable[[str, int, int, int], int]


def serve_queue(
    queue: Lanes | list[int], kinds: Sequence[str], rules: Rules, call_time: CallTime
) -> tuple[Times, Times]:
    """Return when the call of each place in a queue begins, and its length.

    A queue that needs no lanes is just its arrival times. `kinds` has the kind of each server.
    """
    count = len(queue if isinstance(queue, list) else queue.arrivals)
    free, calls = sorted((0, kind) for kind in kinds), list[int]()
    taken, batch, max_wait = 0, rules.batch, rules.max_wait
    while taken < count:
        now, kind = free[0]
        if isinstance(queue, list):
            model, first = 0, taken
            due, after = next_batch(queue, first, count, now, batch, max_wait)
        else:
            queue.waiting_since()  # This finds the oldest request, which `take` starts from.
            due, model, first, after = queue.take(now, max_wait)
        length = call_time(kind, model, first, after)
        heapreplace(free, (due + length, kind))
        calls += first, after, due, length
        taken += after - first
    rows = np.array(calls, np.int64).reshape(-1, 4)
    firsts, afters, dues, lengths = rows[np.argsort(rows[:, 0])].T
    return np.repeat(dues, afters - firsts), np.repeat(lengths, afters - firsts)


def serve_singly(arrivals: Times, servers: int, lengths: Times) -> tuple[Times, Times]:
    """Do what `serve_queue` does for batch 1 and servers of one kind, several times as fast."""
    free, ends = [0] * servers, []
    for arrival, length in zip(arrivals.tolist(), lengths.tolist(), strict=True):
        end = (arrival if arrival > free[0] else free[0]) + length
        heapreplace(free, end)
        ends.append(end)
    return np.array(ends) - lengths, lengths


class WorkClock:
    """Turns work into time as `as_calls_of` does, but call by call, repeating the stretches."""

    def __init__(self, stretches: Times) -> None:
        self._stretches = stretches.tolist()
        self._starts = (np.cumsum(stretches) - stretches).tolist()
        self._lap, self._work, self._spent = int(stretches.sum()), 0.0, 0.0

    def time_of(self, cost: float) -> int:
        """Return the time of the next call, which costs so many average calls."""
        self._work += cost
        laps, index = divmod(int(self._work), len(self._starts))
        before = self._spent
        self._spent = (
            laps * self._lap + self._starts[index] + self._work % 1 * self._stretches[index]
        )
        return int(self._spent - before)
