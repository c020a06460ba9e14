"""Estimates a limit from the late requests that real load had at several rates.

Many curves of the late share against the rate are weighed by how well they fit, and by how near
they are to the simulation, if there is one. In any queue, the odds of being late grow about
exponentially as the rate nears the peak, and as a power of the rate far below it. The curves differ
in where they cross the target, in how steep they are, and in how many requests are late at every
rate.

Most of a window's luck is in its arrivals, which are known. As far as the late requests are those
that met a long backlog in the ideal queue, that queue's count takes the place of the curve's. This
is a control variate, and it makes a steady server's estimate several times as close.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from percore.capacity import ideal_queue
from percore.capacity.costs import Floats, Times
from percore.capacity.queue_model import Arrivals
from percore.capacity.steps import Step
from percore.targets import Target

# The axes are the limit as a share of the peak, the steepness, and the share of the allowed late
# requests that are late at every rate.
_LIMITS = np.concatenate([np.geomspace(0.004, 0.2, 80)[:-1], np.arange(0.2, 0.999, 0.005)])
_STEEPNESS = np.geomspace(0.25, 4, 9)[:, None]
_FLOORS = np.array([0, 0.1, 0.3, 0.55, 0.8])
_PRIOR = (
    np.log(np.gradient(_LIMITS))[:, None, None]
    - np.log(_STEEPNESS) ** 2 / (2 * 0.6**2)
    + np.log([0.5, 0.2, 0.14, 0.1, 0.06])
)
# A curve may be off by this much in the log odds, for each unit that they are from the target's.
# So the rates near the limit decide it.
_CURVE_ERROR = 0.2
_MOST_EXPECTED = 0.85
# A simulation's error, in the log of the limit, has Student's distribution with this scale and
# degrees of freedom. It is usually within a tenth, and enough real load overrules it by any amount.
_SIMULATION_ERROR, _FREEDOM = 0.035, 3
_LEAST_BACKLOG = 0.2
_LONGER_BURSTS = 2  # A short window cuts its bursts short, and has few of the longest.
_DOUBT = 0.3  # A queue that did not settle is this likely at a rate well under the limit.
# A brief load usually sees too few of the rare long bursts, so the estimate is under the median.
_MIDDLE = 0.35
_TAIL = 0.025  # The interval leaves out this much on each side.
# Its ends are moved out by these factors, for slow periods that were not seen and the peak's error.
_LOWER, _HIGHER = 1.025, 1.015
# The lower one grows by this as the arrivals explain less, since a server's own bursts may be rare.
_UNSEEN_BURSTS = 0.05


@dataclass(frozen=True, eq=False)
class Tally:
    """All the real load at one rate."""

    rate: float
    requests: int
    late: int
    burst: float  # So many requests tell as much as one independent one.
    # These three are as in a `ServerStep`.
    crowded: Times = field(default_factory=ideal_queue.no_backlogs)
    late_crowded: Times = field(default_factory=ideal_queue.no_backlogs)
    agreement: float = 0
    unsettled: int = 0  # The queue may have been growing in so many windows.

    @classmethod
    def of(cls, target: Target, rate: float, steps: Sequence[Step], burst: float) -> Tally:
        """Add up some windows at one rate. `burst` is the least that is assumed."""
        late = sum(step.late[target] for step in steps)
        seen = sum(step.bursts[target] * step.late[target] for step in steps) / max(1, late)
        requests = sum(step.requests for step in steps) or 1
        return cls(rate, requests, late, max(_LONGER_BURSTS * seen, burst))


class LimitEstimate:
    """The limit for one target, with an interval, and the share that is late at any rate."""

    def __init__(
        self,
        target: Target,
        tallies: Sequence[Tally],
        peak: float,
        arrivals: Arrivals,
        simulated: float = 0,
        simulation_error: float = _SIMULATION_ERROR,
    ) -> None:
        """A `simulated` limit stands unless the load puts it outside the likelier half."""
        self._allowed, self._peak = target.allowed, peak
        self._explained = _explained(tallies)
        # With each limit, the ideal queue would make a request late beyond this backlog.
        self._backlogs = np.zeros(len(_LIMITS))
        if self._explained:
            self._backlogs = ideal_queue.backlog_at(arrivals, target.percent_good, _LIMITS)
        fit = _PRIOR + sum(map(self._log_likelihood, tallies))
        if simulated:
            errors = np.log(_LIMITS * peak / simulated)[:, None, None] / simulation_error
            fit = fit - (_FREEDOM + 1) / 2 * np.log1p(errors**2 / _FREEDOM)
        self._weights = np.exp(fit - fit.max())
        self._weights /= self._weights.sum()
        by_limit = self._weights.sum(axis=(1, 2))
        below = np.cumsum(by_limit) - by_limit / 2
        low, middle, high = peak * np.interp([_TAIL, _MIDDLE, 1 - _TAIL], below, _LIMITS)
        if simulated:
            middle = np.clip(simulated, *peak * np.interp([0.25, 0.75], below, _LIMITS))
        else:
            low /= 1 + _UNSEEN_BURSTS * (1 - self._explained)
        self.low, self.rate, self.high = float(low) / _LOWER, float(middle), float(high) * _HIGHER

    @property
    def error(self) -> float:
        """Half of the interval's width, as a share of the estimate."""
        return (self.high - self.low) / 2 / self.rate

    def late_share(self, rate: float) -> float:
        """Return the share of requests that should be late at a rate."""
        if rate >= self._peak:
            return 1.0
        return math.exp(float((self._weights * np.log(self._shares(rate))).sum()))

    def _shares(self, rate: float) -> Floats:
        """Return the share that is late at a rate, on each curve."""
        allowed, load, limits = self._allowed, rate / self._peak, _LIMITS[:, None, None]
        rise = -math.log(allowed) * (load - limits) / (1 - limits) + np.log(load / limits)
        floors = allowed * _FLOORS
        log_odds = np.log((allowed - floors) / (1 - allowed)) + _STEEPNESS * rise / (1 - allowed)
        shares: Floats = floors + (1 - floors) / (1 + np.exp(-np.clip(log_odds, -20, 20)))
        return shares

    def _log_likelihood(self, tally: Tally) -> Floats:
        late, on_time = tally.late, tally.requests - tally.late
        ideal = np.interp(self._backlogs, ideal_queue.BACKLOGS, tally.crowded / tally.requests)
        # Where hardly any request waits, the ideal queue says nothing.
        explained = self._explained * np.minimum(1, self._backlogs / _LEAST_BACKLOG)[:, None, None]
        shares = (1 - explained) * self._shares(tally.rate) + explained * ideal[:, None, None]
        left = 1 + (tally.burst - 1) * (1 - self._explained**2)
        odds = (late + 0.5) / (on_time + 0.5) * (1 - self._allowed) / self._allowed
        # The error of the curve is a further variance of the count, as bursts are.
        misfit = (_CURVE_ERROR * math.log(odds)) ** 2 * late * on_time / tally.requests
        counts = (late * np.log(shares) + on_time * np.log1p(-shares)) / (left + misfit)
        is_higher = _LIMITS[:, None, None] * self._peak > 1.05 * tally.rate
        fit: Floats = counts + is_higher * tally.unsettled * math.log(_DOUBT)
        return fit


def _explained(tallies: Sequence[Tally]) -> float:
    """Return how far the late requests are those that met the longest backlogs, from 0 to 1."""
    # Until some bursts have been late, the slowest requests stand in for them, with caution.
    agreeing = sum(tally.agreement * tally.requests for tally in tallies)
    expected = (agreeing / max(1, sum(tally.requests for tally in tallies))) ** 2 * _MOST_EXPECTED
    if not (late := sum(tally.late for tally in tallies)):
        return expected
    crowded = np.sum([tally.crowded for tally in tallies], axis=0)
    edge = min(int((crowded > late).sum()), len(crowded) - 1)
    both = sum(int(tally.late_crowded[edge]) for tally in tallies)
    chance = int(crowded[edge]) * late / sum(tally.requests for tally in tallies)
    burst = sum(tally.burst * tally.late for tally in tallies) / late
    return (max(0, both - chance) + expected * burst) / (late - chance + burst)
