"""The load around a window of a language model's requests, each slowed by all that overlap it.

From an idle server, the running requests take many latencies to reach their steady number, since
each one more slows them all. So the load before a window begins with some extra requests.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from percore.capacity.costs import Times

# The extra requests are all new, and so hold more work than those of a steady state, which are
# half done on average. This share of the missing number makes up about as much.
_EXTRA = 0.6
_HIGHEST_LOAD = 0.95
_LOADED_LATENCIES = 1.5  # The load goes on for so many of these before the first judged request.


@dataclass(frozen=True)
class Pace:
    """How long a server runs a typical request: alone, and when it is full."""

    lone_s: float
    full_s: float  # This leaves out any wait for a slot.
    peak: float  # It serves about so many requests a second when it is full.

    def running_s(self, rate: float) -> float:
        """Return the time at a rate. As a step's cost is linear in its batch, so is 1/time."""
        load, full_s = min(1, rate / self.peak), max(self.full_s, self.lone_s)
        return 1 / ((1 - load) / self.lone_s + load / full_s)


def surrounded(arrivals: Times, pace: Pace, after_s: float) -> tuple[Times, Times]:
    """Return the times of some arrivals and then of the load around them, which begins at 0.

    That load comes evenly, so that it fills the batch and builds no queue, whose share in a window
    is settled by the choice of its arrivals. The second array says which of the arrivals each
    request is like.
    """
    count = len(arrivals)
    rate = min(count * 1e9 / int(arrivals[-1]), _HIGHEST_LOAD * pace.peak)
    running_s = pace.running_s(rate)
    lead_s = pace.lone_s + _LOADED_LATENCIES * running_s
    extra = np.linspace(0, pace.lone_s, round(_EXTRA * rate * (running_s - pace.lone_s)))
    before = np.arange(math.ceil(lead_s * rate)) / rate
    judged = arrivals + round(before[-1] * 1e9) + 1
    after = judged[-1] / 1e9 + np.arange(1, math.ceil(after_s * rate) + 1) / rate
    around = (np.concatenate([extra, before, after]) * 1e9).astype(np.int64)
    return np.append(judged, around), np.arange(count + len(around)) % count
