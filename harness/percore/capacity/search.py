"""What the searches for a capacity share: that of percore's own workers, and that of a server."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

from percore import text
from percore.capacity import sentences
from percore.capacity.bracket import Bracket
from percore.capacity.limit_estimate import LimitEstimate
from percore.capacity.next_rate import Aim
from percore.capacity.sequential_test import SequentialTest
from percore.capacity.steps import Step, point_of, rounded_rate
from percore.results.models import Capacity, Case, HostChange, Point
from percore.targets import Target

WINDOW_S, LONGEST_WINDOW_S = 4.0, 20.0  # Windows lengthen as a search goes on.
# A window begins with an empty queue, which lowers the latency of about one burst of requests.
BURSTS_IN_A_WINDOW = 30
# The number of arrivals is random and the bursts are estimates, so time is allowed for more.
_SETTLING_MARGIN = 1.5
MOST_CALLS = 200_000  # This limits a window, whose log is held in memory.
# Once a rate is proven, this share of the time is kept to look again if the last window is slow.
_KEPT_FOR_A_RECHECK = 0.05

StepT = TypeVar("StepT", bound=Step)


def window_s(earlier: Sequence[Step], latency_s: float) -> float:
    """Return the usual length of a window that follows some others, if requests take so long."""
    grown_s = min(LONGEST_WINDOW_S, sum(step.seconds for step in earlier) / 20)
    return max(WINDOW_S, grown_s, 10 * latency_s)


class Narrator(Protocol):
    """The clock and the progress line of whatever is sent the load."""

    def now(self) -> float:
        """Return the time in seconds, on the clock that budgets are measured by."""

    def say(self, line: str) -> None:
        """Show a line of progress."""


class Search(ABC, Generic[StepT]):
    """Searches for one case's capacity. Each window of load is evidence for every target."""

    def __init__(
        self, narrator: Narrator, peak: float, targets: Sequence[Target], file_requests: int
    ) -> None:
        self._narrator, self._peak, self._targets = narrator, peak, targets
        self.steps: list[StepT] = []
        self.served_at = 0.0  # Its last window ended at this moment.
        self._file_requests = file_requests  # The file of arrivals, if there is one, holds so many.
        self._aside: list[StepT] = []
        self._given: list[float] = []  # These rates were asked for, in place of a search.

    @abstractmethod
    def bracket(self, target: Target) -> Bracket:
        """Return what the real load has shown about a target."""

    @abstractmethod
    def predicted(self, target: Target) -> float:
        """Return the estimate of the limit, kept within the bracket; or 0 if there is none."""

    @abstractmethod
    def may_meet(self, target: Target) -> bool:
        """Return whether any rate may pass."""

    @abstractmethod
    def spot_check(self, target: Target, until: float) -> None:
        """Offer a little load, which corrects the estimate of the limit."""

    @abstractmethod
    def next_aim(self, target: Target, left_s: float) -> Aim | None:
        """Return what to try next, or None if nothing more can be shown in this time."""

    @abstractmethod
    def capacity(self, target: Target) -> Capacity:
        """Return all that is known about a target, as the result file records it."""

    @abstractmethod
    def host_change(self) -> HostChange | None:
        """Return how the service times changed, if they clearly did."""

    @property
    @abstractmethod
    def slowed_by(self) -> float:
        """The factor by which a slowdown that has not ended lengthens calls, or else 1."""

    @abstractmethod
    def adopt_slowdown(self, later: Search[Any]) -> bool:
        """Apply a lasting slowdown that another case met after this one's load had ended.

        Return whether that changes anything.
        """

    @abstractmethod
    def _estimate(self, target: Target) -> LimitEstimate | None:
        """Return the estimate of the limit, or None if no rate seems to meet the target."""

    @abstractmethod
    def _is_steady(self, target: Target) -> bool:
        """Return whether the last windows give no reason to think that the host has slowed."""

    @abstractmethod
    def _test(self, target: Target, rate: float) -> SequentialTest:
        """Return the test of a rate, set up from what is known so far."""

    @abstractmethod
    def _settling(self, rate: float) -> float:
        """Return how many requests it takes for a start from an empty queue not to matter."""

    @abstractmethod
    def _run_window(self, rate: float, until: float, seconds: float = 0) -> Step | None:
        """Offer one window, of so many `seconds` if given. Return None if no time is left."""

    def rank(self, target: Target) -> float:
        """Return the rate by which a case is ranked among its rivals for real load."""
        return self.predicted(target)

    def narrow(self, target: Target, until: float) -> None:
        """Offer load until the bracket is as narrow as it can get by that moment."""
        announced = None
        kept_s = min(WINDOW_S, _KEPT_FOR_A_RECHECK * until)

        def deadline() -> float:
            is_settled = self.bracket(target).at_least and self._is_steady(target)
            return until - kept_s if is_settled else until

        while aim := self.next_aim(target, deadline() - self._narrator.now()):
            if aim.rate != announced:
                self._narrator.say(aim.describe(target))
                announced = aim.rate
            if not self._run_window(aim.rate, deadline()):
                return

    def needed_s(self, rate: float) -> float:
        """Return the seconds of load that decide the targets at a rate, or let its queue settle."""
        if rate > self._peak:
            return WINDOW_S
        tests = [self._test(target, rate) for target in self._targets]
        counts = [min(test.requests_to_pass(), test.requests_to_fail()) for test in tests]
        return max(max(counts, default=2 * WINDOW_S * rate) / rate, self.settling_s(rate))

    def settling_s(self, rate: float) -> float:
        """Return the seconds of load at a rate that should be enough to give its latency."""
        requests = self._settling(rate)
        is_whole_file = requests == self._file_requests
        return requests / rate * (1 if is_whole_file else _SETTLING_MARGIN)

    def try_rate(self, rate: float, seconds: float, whole: bool) -> None:
        """Offer a rate for `seconds`, or unless `whole`, until it has outcomes and a latency."""
        self._given.append(rate)
        whole, left_s, now = whole or not self._targets, seconds, self._narrator.now
        self._narrator.say(f"{text.number(rate, 3)}/s for up to {text.duration(seconds)}")
        while step := self._run_window(rate, now() + left_s, left_s if whole else 0):
            left_s -= step.seconds
            outcomes = [self.bracket(target).outcome(rate) for target in self._targets]
            sent = sum(window.requests for window in self.steps if window.rate == rate)
            can_settle = 0 < self._settling(rate) - sent < rate * left_s
            if step.overloaded or left_s < 0.5:
                break
            if not (whole or can_settle or "undecided" in outcomes):
                break

    def record(self, case: Case) -> None:
        """Write into a case the capacities and the latency curve that have been found."""
        case.curve = sorted(self.points(), key=lambda point: point.rate)
        case.capacity = [self.capacity(target) for target in self._targets]
        case.host_change = self.host_change()

    def points(self) -> list[Point]:
        """Return a point for each rate of real load. Windows that were set aside have their own."""
        points = []
        brackets = [self.bracket(target) for target in self._targets]
        outdated = [
            step for step in self._counted if any(step not in bracket.steps for bracket in brackets)
        ]
        current = [step for step in self._counted if step not in outdated]
        may_be_brief = self._given or not self._begins_under_load
        for steps in (current, outdated, self._aside):
            for rate in sorted({step.rate for step in steps}):
                windows = [step for step in steps if step.rate == rate]
                outcomes = {
                    bracket.target: self._outcome(windows[0], bracket) for bracket in brackets
                }
                point = point_of(windows, outcomes)
                point.evidence = {
                    str(bracket.target): round(bracket.support(rate).evidence, 3)
                    for bracket in brackets
                    if steps is current and bracket.is_monotonic and rate <= bracket.sustained
                }
                if may_be_brief and not point.overloaded and self._was_brief(windows):
                    point.settle_s = math.ceil(self.settling_s(rate))
                points.append(sentences.without_unsettled_latency(point))
        return points

    def _was_brief(self, windows: list[StepT]) -> bool:
        """Return whether the load at one rate ended before its queue could settle."""
        needed = self._settling(windows[0].rate)
        bursts = [test.burst for test in windows[-1].tests.values()]
        if bursts and not self._given:
            # A search sized the window by these. A stall elsewhere may have lengthened them since.
            needed = min(needed, max(self._file_requests, BURSTS_IN_A_WINDOW * max(bursts)))
        return sum(window.requests for window in windows) < needed

    @property
    def _begins_under_load(self) -> bool:
        """Whether load that is not judged brings the server to its steady state before a window."""
        return False

    @property
    def _counted(self) -> list[StepT]:
        return [step for step in self.steps if step not in self._aside]

    @property
    def _limit_s(self) -> float:
        return max((target.limit_s for target in self._targets), default=0)

    def _capacity(self, target: Target, aim: float, floor_s: float, needed_s: float) -> Capacity:
        """Return a capacity whose rate is the proven one, or else `aim`."""
        bracket, predicted = self.bracket(target), self.predicted(target)
        low = high = None
        if predicted and (estimate := self._estimate(target)):
            is_bounded = bracket.at_most and bracket.at_most >= predicted
            high = min(estimate.high, bracket.at_most or 0) if is_bounded else estimate.high
            high = rounded_rate(max(high, predicted))
            # A rate that failed, or the peak, may have held the prediction under the estimate.
            low = estimate.low * min(1, predicted / estimate.rate)
            low = rounded_rate(max(low, bracket.at_least or 0))
        return Capacity(
            target=str(target),
            rate=bracket.at_least or aim or None,
            confirmed=bool(bracket.at_least),
            searched=not self._given,
            at_least=bracket.at_least,
            predicted=predicted or None,
            predicted_low=low,
            predicted_high=high,
            at_most=bracket.at_most,
            percentile=target.percentile,
            limit_ms=round(target.limit_s * 1e3, 6),
            floor_ms=floor_s * 1e3,
            confirm_s=math.ceil(needed_s) or None,
        )

    def _best_given(self, target: Target) -> float:
        """Return the highest of the given rates that should pass, or 0 if none should."""
        predicted, failed = self.predicted(target), self.bracket(target).at_most
        return max((rate for rate in self._given if rate < predicted and rate != failed), default=0)

    def _outcome(self, step: Step, bracket: Bracket) -> str:
        if step in bracket.steps:
            return bracket.outcome(step.rate)
        return "set aside" if step in self._aside else "outdated"

    def _report_progress(self, before: list[Bracket]) -> None:
        for old in before:
            new = self.bracket(old.target)
            if new.at_least and new.at_least != old.at_least:
                self._narrator.say(f"{text.number(new.at_least, 3)}/s meets {new.target}")
            if new.at_most and new.at_most != old.at_most:
                self._narrator.say(f"{text.number(new.at_most, 3)}/s misses {new.target}")
