"""Warms up a server that generates tokens, and finds how many requests fill it.

Its requests last seconds, and a window of the closed loop takes the time of four. So this uses
bursts of typical requests, which take the time of one.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from percore.measure.servers.load_client import ClosedWindow
from percore.measure.servers.warmup import MOST_STREAMS, RISING, Warmed
from percore.settings.timing import Timing
from percore_workers.http.log import OK

_MOST_BURSTS = 6
_SERVED_AT_ONCE = 0.75  # If no more of a burst had tokens coming at once, the rest were queueing.
_STILL_GAINING, _WITH_A_QUEUE = 1.25, 1.25
_MOST_FAILED = 0.25

Burst = Callable[[int], ClosedWindow]  # It sends each copy so many requests at once.


def warm_up(burst: Burst, timing: Timing, in_flight: int | None) -> Warmed:
    """Send bursts until they get no faster. With no `in_flight`, first find how many fill it."""
    began, steady = time.monotonic(), None
    in_flight, last = (in_flight, burst(in_flight)) if in_flight else filling_burst(burst)
    if timing.warmup_calls is not None:
        for _ in range(math.ceil(timing.warmup_calls / in_flight) - 1):
            last = burst(in_flight)
    elif timing.warmup_s is not None:
        while time.monotonic() < began + timing.warmup_s:
            last = burst(in_flight)
    else:
        for _ in range(_MOST_BURSTS):
            earlier, last = last, burst(in_flight)
            if steady := last.rate <= RISING * earlier.rate:
                break
    return Warmed(in_flight, last, time.monotonic() - began, steady)


def filling_burst(burst: Burst) -> tuple[int, ClosedWindow]:
    """Double the burst until some of it queues, or twice in a row it gains nothing.

    Return how many requests to keep in flight on each copy, and a burst of at least that many.
    """
    windows, size, last_gain = {1: burst(1)}, 1, 1
    while size < min(4 * last_gain, MOST_STREAMS):
        size *= 2
        window = windows[size] = burst(size)
        failed = window.log.outcome != OK
        is_gaining = window.rate > _STILL_GAINING * windows[size // 2].rate
        if failed.sum() > max(1, _MOST_FAILED * len(failed)) and not is_gaining:
            return size // 2, windows[size // 2]  # It refuses so many, or runs out of memory.
        if (at_once := _most_at_once(window)) <= _SERVED_AT_ONCE * size and not is_gaining:
            if window.rate > RISING * windows[size // 2].rate:
                return size, window
            # A longer queue would only lengthen every request, and so every window.
            return max(size // 2, math.ceil(_WITH_A_QUEUE * at_once)), window
        if window.rate > RISING * windows[last_gain].rate:
            last_gain = size
    size = min(2 * last_gain, size)
    return size, windows[size]


def _most_at_once(window: ClosedWindow) -> int:
    """Return the most requests that were between their first and last tokens on any copy.

    If that cannot be seen, it is all of them.
    """
    log, most = window.log, 0
    assert log.tokens
    for copy in set(log.copy.tolist()):
        tokens = log.tokens.only(log.copy == copy)
        if (tokens.first == tokens.last).any():
            return len(log)
        ended = np.searchsorted(np.sort(tokens.last), np.sort(tokens.first), side="right")
        most = max(most, int((np.arange(1, len(ended) + 1) - ended).max()))
    return most
