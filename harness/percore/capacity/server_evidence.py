"""What the real load so far shows of a server: its limits, and how to test any rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

import numpy as np

from percore.capacity import ideal_queue, token_limits
from percore.capacity.bracket import Bracket
from percore.capacity.limit_estimate import LimitEstimate, Tally
from percore.capacity.queue_model import Arrivals
from percore.capacity.replies import Replies
from percore.capacity.sequential_test import SequentialTest
from percore.capacity.server_steps import ServerStep
from percore.targets import Target, TokenTarget

_LIGHT = 0.75  # Under this share of the peak, a failure is a fault and not a refusal of overload.
_SUSTAINED = 0.97  # The peak is itself measured, so no higher share of it is ever proven.
_NO_STALL = 3  # One overload may be a stall, and at most halves the peak. So many are believed.
_RARE_CROWDS = 0.65
_SCALING_ERROR = 0.08  # A limit that is scaled for a slowdown is off by about this share.
_NEXT_LOWER = 0.85  # Where lower rates may be harder, none is tried far below the lowest so far.


@dataclass(frozen=True)
class Evidence:
    """The windows of one server, as they bear on each target."""

    closed_loop_peak: float  # It counts only the requests that succeeded.
    arrivals: Arrivals
    alone: Replies | None = None  # These requests were sent one at a time.
    steps: Sequence[ServerStep] = ()
    faster: Sequence[ServerStep] = ()  # These came before a slowdown that has not ended.
    when_faster: Evidence | None = None  # This was known just before that slowdown.
    _estimates: dict[Target, LimitEstimate | None] = field(default_factory=dict, init=False)
    _brackets: dict[Target, Bracket] = field(default_factory=dict, init=False)

    @cached_property
    def peak(self) -> float:
        """The highest rate of arrivals that the server sustains, with those that it always fails.

        Load never raises it, since a buffer or a quota can take more for a while.
        """
        most = _LIGHT * self.closed_loop_peak
        light = [step for step in self.steps if step.rate <= most and not step.overloaded]
        failed = sum(sum(step.failures.values()) for step in light)
        requests = sum(step.requests for step in light)
        if self.alone and not light:
            failed, requests = int(self.alone.failed.sum()), len(self.alone.failed)
        succeeding = max(0.5, 1 - failed / max(1, requests))
        peak = self.closed_loop_peak / succeeding
        overloads = [step for step in self.steps if step.overloaded and step.rate <= peak]
        served = [max(step.served / succeeding, step.rate / 2) for step in overloads]
        if len(overloads) >= _NO_STALL:
            served.append(median(step.served for step in overloads) / succeeding or peak)
        return min([peak, *served, *(step.rate for step in overloads)])

    @property
    def slots(self) -> int:
        """About how many requests the server works on at once, by Little's law."""
        return max(1, round(self.closed_loop_peak * self.floor_s(50)))

    @property
    def generates(self) -> bool:
        """Whether the server has been seen to stream tokens."""
        return bool(self.alone and self.alone.token_times)

    def misses_alone(self, target: Target) -> bool:
        """Return whether every lone request missed a target, though some succeeded."""
        if not self.alone or self.alone.failed.all():
            return False
        # Those have the mean lengths, so others may be shorter, or find more in a cache.
        if self.generates and any(step.late[target] < step.requests for step in self.steps):
            return False
        return bool(target.missed(self.alone).all())

    def floor_s(self, percentile: float) -> float:
        """Return a percentile of the latency of the lone requests that succeeded, or else 0."""
        if not self.alone or self.alone.failed.all():
            return 0.0
        return float(np.percentile(self.alone.latency[~self.alone.failed], percentile)) / 1e9

    def least_latency_s(self, target: Target) -> float:
        """Return a target's percentile with no queue. Load corrects an unlucky lone request."""
        loaded = (
            step.spreads[0].percentile(target.percentile) / 1e9
            for step in self.steps
            if step.spreads[0].samples * target.allowed >= 1 and not self.may_wait(target)
        )
        return min([self.floor_s(target.percentile), *loaded])

    def may_wait(self, target: Target) -> bool:
        """Return whether a lower rate may be the harder one, as when batches wait to fill."""
        if self.generates:  # Its requests join a batch at once, and differ in length.
            return False
        alone_s = self.floor_s(50)
        quickest_s = min((step.spreads[0].least / 1e9 or alone_s for step in self.steps), default=0)
        return alone_s > target.limit_s / 2 and 0 < quickest_s < 0.7 * self.floor_s(0)

    def bracket(self, target: Target) -> Bracket:
        """Return the rates that pass and fail. A faster past proves only what is still in reach."""
        if target not in self._brackets:
            reach = estimate.low if (estimate := self.estimate(target)) else 0
            steps = [*(step for step in self.faster if step.rate <= reach), *self.steps]
            faster = [step for step in self.faster if step.rate > reach]
            if not self._is_only_slower(target, reach):
                faster = []
            is_monotonic = not self.may_wait(target)
            self._brackets[target] = Bracket(
                target,
                steps,
                is_monotonic,
                sustained=_SUSTAINED * self.peak,
                faster=faster,
                reach=reach,
                stall_s=self._stall_s(target) if is_monotonic else 0,
            )
        return self._brackets[target]

    def estimate(self, target: Target) -> LimitEstimate | None:
        """Return the estimate of a limit, or None while no load has met the target."""
        if target not in self._estimates:
            tallies = self._tallies(target)
            late = np.cumsum([tally.late for tally in tallies])
            is_met = any(late <= target.allowed * np.cumsum([tally.requests for tally in tallies]))
            # After a slowdown, the server is known to have met the target at some rate.
            is_met = is_met or any(not step.misses(target) for step in self.faster)
            self._estimates[target] = (
                self.fit(target) if is_met or self._tpot_limit(target) else None
            )
        return self._estimates[target]

    def fit(self, target: Target) -> LimitEstimate:
        """Return the estimate of a limit, taking for granted that some rate meets the target."""
        tallies, by_tpot = self._tallies(target), self._tpot_limit(target)
        if by_tpot or not (scaled := self._scaled_limit(target)):
            return LimitEstimate(target, tallies, self.peak, self.arrivals, by_tpot)
        return LimitEstimate(target, tallies, self.peak, self.arrivals, scaled, _SCALING_ERROR)

    def test(self, target: Target, rate: float) -> SequentialTest:
        """Return the sequential test for real load at a rate."""
        estimate = self.estimate(target)
        share = estimate.late_share(rate) if estimate else target.allowed / 4
        if self.may_wait(target):
            share = max(share, self._share_from_waiting(target, rate))
        return SequentialTest(target, share, self.burst(target, rate), self.arrivals.cycle)

    def burst(self, target: Target, rate: float) -> float:
        """Return the bursts that there would be at a rate, if the target were only just met.

        They are those of the ideal queue, or longer if real load near that rate had longer ones.
        """
        near = [step for step in self.steps if 0.8 <= step.rate / rate <= 1.1]
        seen = sum(step.tail_bursts[target.percentile] * step.requests for step in near)
        seen /= max(1, sum(step.requests for step in near))
        return max(ideal_queue.burst_at(self.arrivals, target.percent_good, rate / self.peak), seen)

    def crowding_rate(self, targets: Sequence[Target], rate: float) -> float:
        """Return the rate beyond which crowds make requests late: the peak, unless TPOT binds.

        A window at `rate` needs its share of the crowds that would queue at that one. Near it, they
        are no longer rare, and any window has them.
        """
        limits = [t.tpot_s for t in targets if isinstance(t, TokenTarget) and t.tpot_s]
        if not (limits and self.alone):
            return self.peak
        at_limit = token_limits.rate_at_tpot(min(limits), self.steps, self.alone) or self.peak
        return min(self.peak, max(at_limit, rate / _RARE_CROWDS))

    def _scaled_limit(self, target: Target) -> float:
        """Return the limit from before a slowdown, lowered as the ideal queue's would be, or 0."""
        earlier = self.when_faster
        if not (earlier and earlier.peak > self.peak and (estimate := earlier.estimate(target))):
            return 0.0
        alone_s, slower = 0 if self.generates else self.floor_s(50), earlier.peak / self.peak
        share = ideal_queue.share_kept(self.arrivals, target, earlier.peak, alone_s, slower)
        return estimate.rate * share

    def _is_only_slower(self, target: Target, reach: float) -> bool:
        """Return whether a loss of speed explains all the windows that missed since a slowdown."""
        scaled = self._scaled_limit(target)
        easy = (step for step in self.steps if step.rate <= max(reach, _LIGHT * scaled))
        return bool(scaled) and not any(step.misses(target) for step in easy)

    def _stall_s(self, target: Target) -> float:
        """Return the usual stall beyond a target, if stalls take half of what it allows, or 0.

        They make requests late at any rate, and a brief proof may fall between two of them. The
        worst window is left out, since one stall does not show that there will be more.
        """
        stalls = sorted(step.stalled.get(target, 0) / step.rate for step in self.steps)[:-1]
        if 2 * sum(stalls) <= target.allowed * sum(step.seconds for step in self.steps):
            return 0.0
        return median(filter(None, stalls))

    def _tpot_limit(self, target: Target) -> float:
        if not (isinstance(target, TokenTarget) and self.alone):
            return 0.0
        return min(token_limits.tpot_limit(target, self.steps, self.alone), self.peak)

    def _share_from_waiting(self, target: Target, rate: float) -> float:
        """Return the share that should be late at a rate because batches are slow to fill."""
        tallies = self._all_tallies(target)
        if not tallies or rate >= 1.02 * (easiest := min(tallies, key=_late_share).rate):
            return 0.0
        if rate < _NEXT_LOWER * tallies[0].rate:
            return target.allowed
        between = [tally for tally in tallies if 0.98 * rate <= tally.rate <= easiest]
        return max((tally.late / tally.requests for tally in between[:1]), default=0)

    def _tallies(self, target: Target) -> list[Tally]:
        """Return the load at each rate, without the rates that are too low for batches to fill."""
        tallies = self._all_tallies(target)
        if tallies and self.may_wait(target):
            easiest = min(tallies, key=_late_share)
            return [tally for tally in tallies if tally.rate >= 0.9 * easiest.rate]
        return tallies

    def _all_tallies(self, target: Target) -> list[Tally]:
        overloads = {step.rate for step in self.steps if step.overloaded}
        rates = sorted({step.rate for step in self.steps} - overloads)
        return [self._tally(target, rate) for rate in rates]

    def _tally(self, target: Target, rate: float) -> Tally:
        steps = [step for step in self.steps if step.rate == rate]
        unsettled = [step for step in steps if not (step.is_settled or step.is_excerpt)]
        # Requests that were in time only because their window was short show nothing.
        steps = [step for step in steps if step not in unsettled or step.misses(target)]
        return replace(
            Tally.of(target, rate, steps, self.burst(target, rate)),
            crowded=sum((step.crowded for step in steps), ideal_queue.no_backlogs()),
            late_crowded=sum(
                (step.late_crowded[target] for step in steps), ideal_queue.no_backlogs()
            ),
            agreement=float(np.mean([step.agreement for step in steps or unsettled])),
            unsettled=len(unsettled),
        )


def _late_share(tally: Tally) -> float:
    """Return the share that was late, plus half a request, so that little load shows little."""
    return (tally.late + 0.5) / tally.requests
