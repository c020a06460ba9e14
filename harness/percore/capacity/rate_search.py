"""Finds the capacity of percore's own workers, whose queue it can simulate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from percore.capacity import host_slowdowns, ideal_queue
from percore.capacity.bracket import Bracket
from percore.capacity.costs import Times
from percore.capacity.limit_estimate import LimitEstimate, Tally
from percore.capacity.next_rate import AIM, Aim, Planner
from percore.capacity.queue_model import QueueModel
from percore.capacity.search import BURSTS_IN_A_WINDOW, MOST_CALLS, Narrator, Search, window_s
from percore.capacity.sequential_test import FEWEST_LATE, SequentialTest
from percore.capacity.steps import FEWEST_CALLS, Served, Step, rounded_rate, simulated_curve, slowed
from percore.results.models import Capacity, Case, HostChange
from percore.targets import Target

_CHANGED = 1.02  # A smaller change in the service times is not worth simulating again.
_UNLIKE = 1.1  # Calls that differ by this much from the closed loop's replace them in the model.
# So do this many times as many calls, or a cold call or a stall there would be resampled as usual.
_OUTNUMBERED = 2
# Calls that are quick under a light load may contend under a heavy one. So a prediction exceeds the
# measured peak only up to this many times a rate that has really been served.
_LONGEST_REACH = 1.3
_HOPELESS = 1.6  # No luck fits a proof into the time left if it should take this many times that.


class LoadTarget(Narrator, Protocol):
    """Workers that have loaded their model, and can be sent requests."""

    def offer(self, arrivals: Times, limit_s: float) -> Served:
        """Send requests at the given times, and return how they were served."""


class RateSearch(Search[Step]):
    """A search in which a simulation predicts the limit, and real load corrects it."""

    def __init__(
        self, model: QueueModel, workers: LoadTarget, peak: float, targets: Sequence[Target]
    ) -> None:
        super().__init__(workers, peak, targets, model.arrivals.cycle)
        self.model, self._workers = model, workers
        self._closed_loop, self._calls_in_model = model, 0
        self._offered = 1  # The simulation has had the arrivals from 0.
        self._slowdown: host_slowdowns.Slowdown | None = None
        self._checked_again: set[float] = set()  # These had passed before the host slowed.
        self._once_proven: dict[Target, float] = {}
        self._estimates: dict[Target, LimitEstimate | None] = {}

    def bracket(self, target: Target) -> Bracket:
        longest_s = self.model.floor_s(target.percentile) + self.model.rules.max_wait / 1e9
        is_monotonic = not self.model.rules.max_wait or longest_s <= target.limit_s
        steps = self._counted
        if self._slowdown:  # Load on the faster host proves no rate that is now out of reach.
            reach = AIM * (self.model.highest_rate(target) or 0)
            steps = [step for step in steps if step.rate <= reach or step in self._slowdown.steps]
        return Bracket(target, steps, is_monotonic, self._outdated(target))

    def predicted(self, target: Target) -> float:
        """Return the simulated limit as real load corrects it, or 0 if the simulation has none."""
        bracket, estimate = self.bracket(target), self._estimate(target)
        served = (_LONGEST_REACH * step.rate for step in self._counted if not step.overloaded)
        rate = min(estimate.rate if estimate else 0, max([self._peak, *served]))
        ceiling = bracket.at_most if bracket.is_monotonic else None
        return rounded_rate(max(min(rate, ceiling or math.inf), bracket.at_least or 0))

    def next_aim(self, target: Target, left_s: float) -> Aim | None:
        if left_s < 1:
            return None
        if step := self._to_repeat:
            return Aim(step.rate, True, math.inf)
        bracket = self.bracket(target)
        if (passed := replace(bracket, outdated=()).at_least) and passed != bracket.at_least:
            return Aim(passed, True, math.inf)
        planner = Planner(bracket, self.predicted(target), partial(self._test, target))
        aim = planner.next_aim(left_s) if planner.predicted else None
        if aim and aim.seconds <= _HOPELESS * left_s:
            return aim
        if bracket.at_least and host_slowdowns.has_long_calls(self.steps[-1], target):
            return Aim(bracket.at_least, True, math.inf)
        is_early = not bracket.at_least and host_slowdowns.is_too_early_to_judge(self.steps)
        if is_early or self._may_recover:  # Only more load can tell.
            last = self.steps[-1]
            rate = min(last.rate, 0.85 * planner.predicted or 0.3 * last.peak)
            return Aim(rounded_rate(rate), True, math.inf)
        return None

    def may_meet(self, target: Target) -> bool:
        """Return whether any rate may pass. Calls that contend at the peak are quicker below it."""
        servers = len(self.model.kinds)
        may_contend = servers > 1 and self.model.floor_s(0) / servers <= target.limit_s
        return may_contend or bool(self.predicted(target))

    def spot_check(self, target: Target, until: float) -> None:
        """Offer one window of load, which corrects the prediction. It is light if there is none."""
        self._run_window(rounded_rate(0.85 * self.predicted(target) or 0.2 * self._peak), until)

    def capacity(self, target: Target) -> Capacity:
        aim = rounded_rate(AIM * self.predicted(target))
        if self._given:
            aim = self._best_given(target)
        needed_s = self.model.test(aim, target).requests_to_pass() / aim if aim else 0
        # The loss of a proof must not raise the rate to plan on.
        aim = min(aim, self._once_proven.get(target, aim))
        return self._capacity(target, aim, self.model.floor_s(target.percentile), needed_s)

    def record(self, case: Case) -> None:
        super().record(case)
        points = [*case.curve, *simulated_curve(self.model, self._targets)]
        case.curve = sorted(points, key=lambda point: point.rate)

    def host_change(self) -> HostChange | None:
        if not self._slowdown:
            return host_slowdowns.host_change(self.steps, self._aside, self._closed_loop.service)
        call_ms = host_slowdowns.mean_ms([self.model.service])
        return HostChange(
            kind="under load" if self._was_always_slow else "lasting",
            seconds=sum(step.seconds for step in self._slowdown.steps),
            call_ms=call_ms,
            usual_call_ms=call_ms / self.slowed_by,
        )

    @property
    def slowed_by(self) -> float:
        return self._slowdown.usual_peak / self.model.peak if self._slowdown else 1.0

    def adopt_slowdown(self, later: Search[Any]) -> bool:
        assert isinstance(later, RateSearch)
        if not later._slowdown or later.served_at <= self.served_at:
            return False
        if self.steps and later._was_always_slow:  # That may be the other case's own trait.
            return False
        peak = self._closed_loop.peak / later.slowed_by
        if self.model.peak < _UNLIKE * peak:
            return False
        self._slowdown = replace(later._slowdown, usual_peak=self._closed_loop.peak)
        self.model = slowed(self.model, self.model.peak / peak)
        self._estimates = {}
        return True

    def _estimate(self, target: Target) -> LimitEstimate | None:
        if target not in self._estimates:
            model, simulated = self.model, self.model.highest_rate(target)
            self._estimates[target] = None
            if simulated:
                tallies, arrivals = self._tallies(target), model.arrivals
                estimate = LimitEstimate(target, tallies, model.peak, arrivals, simulated)
                self._estimates[target] = estimate
        return self._estimates[target]

    def _tallies(self, target: Target) -> list[Tally]:
        """Return the load at each rate since any slowdown, where the late share rises with it."""
        # A part of a file of arrivals may be far easier or harder than the whole.
        steps = [
            step
            for step in self._counted
            if not step.overloaded and step.requests >= self.model.arrivals.cycle
            if not self._slowdown or step in self._slowdown.steps
        ]
        by_rate = {
            step.rate: [other for other in steps if other.rate == step.rate] for step in steps
        }
        return [
            Tally.of(target, rate, windows, windows[-1].tests[target].burst)
            for rate, windows in by_rate.items()
            if rate < self.model.peak and self.bracket(target).is_monotonic
        ]

    def _is_steady(self, target: Target) -> bool:
        return not (self._may_recover or host_slowdowns.has_long_calls(self.steps[-1], target))

    @property
    def _may_recover(self) -> bool:
        """Whether the last windows went badly, but so briefly that the host may yet recover."""
        is_recent = self._slowdown is not None and host_slowdowns.is_brief(self._slowdown.steps)
        return is_recent or host_slowdowns.may_be_in_a_slow_period(self.steps)

    @property
    def _was_always_slow(self) -> bool:
        return self._slowdown is not None and self._slowdown.steps[:1] == self.steps[:1]

    @property
    def _to_repeat(self) -> Step | None:
        return None if self._given else host_slowdowns.to_repeat(self.steps)

    def _outdated(self, target: Target) -> set[float]:
        """Return the rates that were last tried before the host slowed, and now seem too high.

        Each is tried once more, since calls may instead have been slow because of a higher rate.
        """
        earlier = set() if self._given else host_slowdowns.rates_before_slowing(self._counted)
        earlier -= self._checked_again
        return {rate for rate in earlier if rate > (self.model.highest_rate(target) or 0)}

    def _test(self, target: Target, rate: float) -> SequentialTest:
        """Return the test of a rate, with its predicted late share raised to match real load."""
        test, fewest = self.model.test(rate, target), FEWEST_LATE * target.allowed
        estimate, simulated = self._estimate(target), self.model.highest_rate(target) or 0
        if estimate and estimate.rate > _CHANGED * simulated:
            # The simulation has late requests that real load does not, so its bursts are not real.
            load = rate / self.model.peak
            bursts = [ideal_queue.burst_at(self.model.arrivals, target.percentile, load)]
            bursts += [step.tail_bursts[target.percentile] for step in self._counted[-3:]]
            return replace(
                test, predicted=estimate.late_share(rate), burst=min(test.burst, max(bursts))
            )
        if test.predicted >= target.allowed:
            # What matters is how long the bursts would be if the target were only just met.
            at_the_limit = self.model.test(self.model.highest_rate(target) or rate, target)
            return replace(test, burst=min(test.burst, at_the_limit.burst))
        shares = {step: self.model.test(step.rate, target).predicted for step in self._counted}
        alike = [step for step, share in shares.items() if share < target.allowed]
        # A few bursts of late requests are no reason to doubt the simulation.
        prior = 10 * test.burst
        seen = prior + sum(step.late[target] for step in alike)
        expected = prior + sum(step.requests * max(fewest, shares[step]) for step in alike)
        share = max(fewest, test.predicted) * max(1, seen / expected)
        return replace(test, predicted=min(share, 0.99 * target.allowed))

    def _settling(self, rate: float) -> float:
        tests = [self.model.test(rate, target) for target in self._targets or [Target(90, 1)]]
        burst = max(test.burst for test in tests)
        return max(self.model.arrivals.cycle, BURSTS_IN_A_WINDOW * burst)

    def _run_window(self, rate: float, until: float, seconds: float = 0) -> Step | None:
        if (repeated := self._to_repeat) and repeated.rate == rate:
            # The model now expects slow calls, so it cannot say what recovery looks like.
            tests, wanted = list(repeated.tests.values()), float(repeated.offered)
        else:
            tests = [self._test(target, rate) for target in self._targets]
            wanted = max(seconds, window_s(self.steps, self._limit_s)) * rate
            # An empty start can only hide a failure, so a rate that should fail needs no more.
            if any(test.predicted < test.target.allowed for test in tests) or not tests:
                wanted = max(wanted, self._settling(rate))
        most = MOST_CALLS * min(self.model.rules.batch, 8) / self.model.items
        arrivals = self.model.arrivals.times(rate, math.ceil(min(wanted, most)), self._offered)
        left_s = seconds or until - self._workers.now()
        arrivals = arrivals[arrivals <= 1.001e9 * left_s]
        if not len(arrivals) or (left_s < 1 and not self._given):
            return None
        before = [self.bracket(target) for target in self._targets]
        served = self._workers.offer(arrivals, self._limit_s)
        step = Step.of(rate, tests, arrivals, served, self.model)
        self.served_at = self._workers.now()
        if any(rate in bracket.outdated for bracket in before):
            self._checked_again.add(rate)
        self._once_proven |= {old.target: old.at_least for old in before if old.at_least}
        self._offered += len(arrivals)
        self.steps.append(step)
        self._update_model()
        self._estimates = {}
        self._report_progress(before)
        return step

    def _update_model(self) -> None:
        """Set aside a slow period that is over, and give the model the current service times."""
        aside = [] if self._given else host_slowdowns.set_aside(self.steps)
        if aside and not self._aside:
            self._workers.say("the host has recovered, so its slow period is left out")
        earlier = self._aside, self._slowdown and self._slowdown.steps[0]
        self._aside = aside
        slowdown = self._slowdown = host_slowdowns.lasting_slowdown(
            self._counted, self._closed_loop.peak
        )
        model = slowdown.model(self._closed_loop) if slowdown else self._usual_model()
        calls = sum(step.calls for step in (slowdown.steps if slowdown else self._counted))
        is_same = earlier == (aside, slowdown and slowdown.steps[0])
        is_same = is_same and _are_within(_CHANGED, model.peak, self.model.peak)
        if not is_same or calls > 2 * self._calls_in_model:
            self.model, self._calls_in_model = model, calls

    def _usual_model(self) -> QueueModel:
        if (calls := sum(step.calls for step in self._counted)) < FEWEST_CALLS:
            return self._closed_loop
        service = host_slowdowns.service_of(self._counted)
        model = self._closed_loop.with_service_times(service)
        is_little = calls < _OUTNUMBERED * sum(map(len, self._closed_loop.service.values()))
        if is_little and _are_within(_UNLIKE, model.peak, self._closed_loop.peak):
            return self._closed_loop.with_service_times(service, keep_old=True)
        return model


def _are_within(factor: float, first: float, second: float) -> bool:
    return max(first, second) < factor * min(first, second)
