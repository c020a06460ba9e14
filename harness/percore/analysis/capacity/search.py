"""Predict a rate, confirm it with real load, and step down if it fails."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from percore import text
from percore.analysis.capacity.passing import SequentialTest, Target
from percore.analysis.capacity.queueing import QueueModel, Times
from percore.analysis.capacity.steps import Served, Step, rounded_rate
from percore.results.models import Capacity, Point

# At the very limit, no number of requests could show that a rate passes. This far below it, about
# half as many are late as may be.
AIM = 0.94
# These are the least steps down after the first failures. Later failures halve the rate.
_CUTS = (0.97, 0.9, 0.8, 0.65)
_LOWEST_SHARE = 0.005  # The search gives up at this share of the peak.
_WINDOW_S = 8.0
_MOST_CALLS = 200_000  # This limits a window, whose log is held in memory.
_FEWEST_CALLS = 20  # Fewer calls say nothing about service times.
# Calls that are this much quicker than at the peak were contending, and a host's wander is less.
_RELIEVED = 1.18


class LoadTarget(Protocol):
    """Workers that have loaded their model, and can be sent requests."""

    def offer(self, arrivals: Times, limit_s: float) -> Served:
        """Send requests at the given times, and return how they were served."""

    def now(self) -> float:
        """Return the time in seconds, on the clock that budgets are measured by."""

    def say(self, line: str) -> None:
        """Show a line of progress."""


class _Outcome(Enum):
    """How an attempt to confirm one rate ended."""

    PASSED = auto()
    FAILED = auto()  # This includes a rate that is too near the limit to be decided.
    TOO_LOW = auto()  # Calls were quicker than at the peak, so a higher rate is now predicted.
    TIMED_OUT = auto()
    NOT_STARTED = auto()  # No time was left for a first window.


@dataclass
class _SearchState:
    """Where the search for one target stands."""

    rate: float  # This is the rate to try.
    predicted: float = 0  # The model aims for this after the latest attempt, or 0 if for none.
    failures: int = 0
    may_rise: bool = True

    def advance(self, outcome: _Outcome, peak: float) -> None:
        """Move on to the next rate, after an attempt that did not pass."""
        self.rate = _next_rate(self, outcome)
        self.may_rise = outcome is _Outcome.TOO_LOW and self.rate < AIM * peak
        if outcome is _Outcome.FAILED:
            self.failures += 1


def _next_rate(state: _SearchState, outcome: _Outcome) -> float:
    """Return the rate to try next, or the one to report if time has run out."""
    if outcome is _Outcome.TOO_LOW:
        return state.predicted
    if outcome is _Outcome.TIMED_OUT:
        return min(state.rate, state.predicted)
    cut = _CUTS[state.failures] if state.failures < len(_CUTS) else 0.5
    # A stall can put the floor over the limit, which is no reason to give up at once.
    predicted = state.predicted or state.rate / 2
    return rounded_rate(min(predicted, cut * state.rate))


class Search:
    """Finds the highest rate that meets a target, for one case.

    Its model learns from every window of real load.
    """

    def __init__(self, model: QueueModel, workers: LoadTarget, peak: float) -> None:
        self.model, self._workers, self._peak = model, workers, peak
        self.points: list[Point] = []
        self._real: QueueModel | None = None  # It has only the service times under real load.
        self._offered = 1  # The simulation has had the arrivals from 0.

    def find(self, target: Target, highest: float | None, seconds: float) -> Capacity:
        """Return the highest rate that meets the target, searching for at most `seconds`.

        `highest` is the prediction so far.
        """
        until = self._workers.now() + seconds
        highest = highest or self._when_quiet(target, until)
        state = _SearchState(self._aim(highest) if highest else 0.0)
        while state.rate > _LOWEST_SHARE * self._peak:
            test = self.model.test(state.rate, target)
            outcome = self._attempt(state, test, until)
            if outcome in (_Outcome.PASSED, _Outcome.NOT_STARTED):
                confirmed = outcome is _Outcome.PASSED
                return capacity(target, state.rate, self.model, test, confirmed)
            state.advance(outcome, self._peak)
            if outcome is _Outcome.TIMED_OUT:
                test = self.model.test(state.rate or 1, target)
                return capacity(target, state.rate, self.model, test)
        return capacity(target, 0, self.model)

    def needed_s(self, rate: float, targets: list[Target]) -> float:
        """Return the seconds needed to decide the targets at a rate.

        With no targets, it is the time needed for the latency to mean something.
        """
        if rate > self._peak:
            return _WINDOW_S
        counts = [self.model.test(rate, target).requests for target in targets]
        return (max(counts) if counts else max(self._settling(rate), _WINDOW_S * rate)) / rate

    def try_rate(self, rate: float, targets: list[Target], seconds: float, whole: bool) -> None:
        """Offer a rate for `seconds`, or unless `whole`, only until every target is decided."""
        step = Step(rate, [self.model.test(rate, target) for target in targets])
        until = self._workers.now() + seconds
        for test in step.tests:
            self._workers.say(self._forecast(rate, test, until))
        whole = whole or not targets
        least_s = seconds if whole else 0
        while self._run_window(step, self._workers.now() + seconds - step.seconds, least_s):
            decided = all(step.outcome(test) != "undecided" for test in step.tests)
            if step.overloaded or (decided and not whole):
                break
        self._close(step)

    def _attempt(self, state: _SearchState, test: SequentialTest, until: float) -> _Outcome:
        """Try the state's rate under real load, and update its prediction unless that passes."""
        self._workers.say(self._forecast(state.rate, test, until))
        step, before = Step(state.rate, [test]), self.model
        served = self._run_window(step, until)
        if served is None:
            return _Outcome.NOT_STARTED
        if state.may_rise and self._adopt_if_quicker(served, before):
            state.predicted = self._aim(self.model.highest_rate(test.target) or 0)
            if step.outcome(test) != "failed" and state.predicted > 1.05 * state.rate:
                self._close(step)
                return _Outcome.TOO_LOW
        in_time = self._run_until_decided(step, test, until)
        self._close(step)
        if step.outcome(test) == "passed":
            return _Outcome.PASSED
        if self._real and self._real.peak < self.model.peak:
            self.model = self._real
        state.predicted = self._aim(self.model.highest_rate(test.target) or 0)
        return _Outcome.FAILED if in_time else _Outcome.TIMED_OUT

    def _run_until_decided(self, step: Step, test: SequentialTest, until: float) -> bool:
        """Run more windows while the test is undecided. Return False if time runs out."""
        # A rate that stays undecided for far longer than expected is too near the limit.
        most_requests = 2.5 * test.requests
        while step.outcome(test) == "undecided" and step.requests < most_requests:
            if not self._run_window(step, until):
                return False
        return True

    def _adopt_if_quicker(self, served: Served, before: QueueModel) -> bool:
        """Keep only a window's service times if they are clearly quicker. Return whether so."""
        if not _enough(served):
            return False
        relearnt = self.model.learning(served.service, afresh=True)
        quicker = relearnt.peak > _RELIEVED * before.peak
        if quicker:
            self.model = relearnt
        return quicker

    def _settling(self, rate: float) -> float:
        """Return how many requests it takes for a start from an empty queue not to matter."""
        return max(self.model.arrivals.cycle, 30 * self.model.test(rate, Target(90, 1)).burst)

    def _when_quiet(self, target: Target, until: float) -> float | None:
        """Predict the highest rate again, from a window of light load.

        Calls that contend at the peak may be quick enough when few are under way.
        """
        servers = len(self.model.kinds)
        if servers == 1 or self.model.floor_s(0) / servers > target.limit_s:
            return None
        step, before = Step(rounded_rate(0.2 * self._peak), []), self.model
        served = self._run_window(step, until)
        self._close(step)
        if served:
            self._adopt_if_quicker(served, before)
        return self.model.highest_rate(target)

    def _run_window(self, step: Step, until: float, seconds: float = 0) -> Served | None:
        """Offer one window of arrivals and learn from it. Return None if no time is left.

        Each begins with an empty queue, so it must be long beside a burst, and the limit.
        """
        left = until - self._workers.now()
        if left < (0.5 if step.requests else 0.01):
            return None
        limit_s = max((test.target.limit_s for test in step.tests), default=0)
        wanted = max(seconds, _WINDOW_S, 10 * limit_s) * step.rate
        wanted = max([wanted, self.model.arrivals.cycle, *(100 * t.burst for t in step.tests)])
        most = _MOST_CALLS * min(self.model.rules.batch, 8) / self.model.items
        count = math.ceil(min(wanted, most))
        arrivals = self.model.arrivals.times(step.rate, count, self._offered)
        arrivals = arrivals[arrivals <= 1.001e9 * left]
        if not len(arrivals):
            return None
        served = self._workers.offer(arrivals, limit_s)
        self._offered += len(arrivals)
        step.add(served, self.model)
        self.model = self.model.learning(served.service)
        if self._real or _enough(served):
            self._real = (self._real or self.model).learning(served.service, not self._real)
        return served

    def _close(self, step: Step) -> None:
        if step.requests:
            self.points.append(point := step.point())
            if not step.overloaded and step.requests < (needed := self._settling(step.rate)):
                point.settle_s = math.ceil(needed / step.rate)
            outcomes = "; ".join(
                f"{name} {outcome}, {point.late[name]:,} late"
                for name, outcome in point.outcomes.items()
            )
            result = "overloaded" if step.overloaded else outcomes or "served"
            self._workers.say(
                f"{text.number(step.rate, 3)}/s, {text.counted(step.requests, 'request')}: {result}"
            )

    def _forecast(self, rate: float, test: SequentialTest, until: float) -> str:
        if rate > self._peak:
            return f"{text.number(rate, 3)}/s is above the peak of {text.number(self._peak, 3)}/s"
        seconds = max(1, test.requests / rate)
        short = (
            "; the budget is too short for that" if self._workers.now() + seconds > until else ""
        )
        return (
            f"to confirm {test.target} at {text.number(rate, 3)}/s takes about "
            f"{test.requests:,} requests, {text.duration(seconds)}{short}"
        )

    def _aim(self, highest: float) -> float:
        return aim(highest, self._peak)


def aim(highest: float, peak: float) -> float:
    """Return the rate to try, which is a little below the highest that is predicted."""
    return rounded_rate(AIM * min(highest, peak))


def capacity(
    target: Target,
    rate: float,
    model: QueueModel,
    test: SequentialTest | None = None,
    confirmed: bool = False,
) -> Capacity:
    """Return a rate as the result file records it. A rate of 0 means that none will do."""
    return Capacity(
        target=str(target),
        rate=rate or None,
        confirmed=confirmed,
        percentile=target.percentile,
        limit_ms=round(target.limit_s * 1e3, 6),
        floor_ms=model.floor_s(target.percentile) * 1e3,
        confirm_s=math.ceil(test.requests / rate) if test and rate else None,
    )


def _enough(served: Served) -> bool:
    return sum(map(len, served.service.values())) >= _FEWEST_CALLS
