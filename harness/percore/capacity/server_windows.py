"""Draws the arrivals of each window that a server is sent, so that none is easy by luck."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from percore.capacity import ideal_queue
from percore.capacity.costs import Times
from percore.capacity.queue_model import Arrivals
from percore.capacity.search import MOST_CALLS
from percore.capacity.server_evidence import Evidence
from percore.targets import Target


class Window(NamedTuple):
    """The moments at which to send some requests."""

    arrivals: Times
    is_excerpt: bool  # They are only parts of a file.
    rows: Times | None  # Each is this request of a trace.


class Windows:
    """Draws one search's windows, from Poisson arrivals or from the user's file."""

    def __init__(self, arrivals: Arrivals, targets: Sequence[Target]) -> None:
        self._arrivals, self._targets = arrivals, targets
        self.offered = 1  # The next window follows so many arrivals.
        self.sent = defaultdict[float, list[Times]](list)  # These windows counted, at each rate.

    def draw(
        self, rate: float, wanted: float, left_s: float, plays_whole_file: bool, known: Evidence
    ) -> Window:
        """Return a window of about `wanted` requests, or else a whole file if there is time."""
        source, cycle = self._arrivals, self._arrivals.cycle
        is_excerpt = cycle > wanted and (cycle > rate * left_s or not plays_whole_file)
        first, earlier = self.offered, self.sent[rate]
        peak = known.crowding_rate(self._targets, rate)
        count = math.ceil(min(wanted, rate * left_s))
        if is_excerpt and (source.has_rows or known.generates):
            # There are few requests, so each window is one run, which keeps its bursts whole.
            first = ideal_queue.typical_excerpt(source, rate, count, peak, earlier, first)
            arrivals = source.times(rate, count, first)
        elif is_excerpt:
            arrivals = source.excerpts(rate, count)
        elif cycle:
            arrivals = source.times(rate, math.ceil(min(max(wanted, cycle), MOST_CALLS)), first)
        else:
            count, seed = min(count, MOST_CALLS), [source.seed, first]
            arrivals = ideal_queue.typical_arrivals(rate, count, peak, earlier, seed)
        arrivals = arrivals[arrivals <= 1.001e9 * left_s]
        rows = (first + np.arange(len(arrivals))) % cycle if source.has_rows else None
        return Window(arrivals, is_excerpt, rows)
