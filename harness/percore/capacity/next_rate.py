"""Picks the rate whose load would tell the most about a capacity, in the time that is left.

A proof takes longer the nearer its rate is to the limit. The first aim is 0.8 of the limit, whose
load also counts for any lower rate. It gives way to one of those while there is still time to prove
that. After a proof, the time goes to a higher one, or to a rate that fails.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from percore import text
from percore.capacity.bracket import Bracket
from percore.capacity.sequential_test import MOST_LATE, TO_PASS, SequentialTest
from percore.capacity.steps import rounded_rate
from percore.targets import Target

# At the very limit, no number of requests could show that a rate passes. At this share of it, about
# half as many are late as may be.
AIM = 0.94
# The first proof is of this share of the limit, and a little more in case the estimate then rises.
FIRST_AIM, _SPARE = 0.8, 1.03
# These are the shares of the predicted rate that may be tried, to pass and to fail.
_BELOW = (AIM, 0.91, 0.88, 0.85, 0.82, 0.79, 0.76, 0.72, 0.67, 0.6, 0.5, 0.4, 0.3, 0.2)
_ABOVE = (1.07, 1.12, 1.2, 1.35, 1.6)
# A rate that is nearer than this to one that has been tried is not worth a change.
_DISTINCT = 1.02
# A proof is planned for the first share of the time left. One that should take up to the second is
# still tried, since most proofs meet fewer late requests than the mean, and end sooner.
FIRST_PROOF, _LONGEST_PROOF = 0.75, 1.25
_NEARLY_AS_QUICK = 1.3
_NEAR = 1.07
# Before a proof that takes this share of the time, any rate that higher ones have already shown
# gets its visit, if it is so many times the proven one.
_LONG_PROOF, _WORTH_A_VISIT = 0.25, 1.4
_KEPT_FOR_A_FAILURE_S = 8.0


@dataclass(frozen=True)
class Aim:
    """A rate to offer, what it should show, and the seconds that this should take."""

    rate: float
    to_pass: bool
    seconds: float
    explores: bool = False  # It is to place the limit, and not to decide this rate.

    def describe(self, target: Target) -> str:
        """Return a line of progress."""
        rate = f"{text.number(self.rate, 3)}/s"
        if self.explores:
            return f"trying {rate}, to find the limit for {target}"
        if self.seconds == math.inf:
            return f"trying {rate}, in case the host was disturbed"
        return f"trying to show that {rate} {'meets' if self.to_pass else 'misses'} {target}"


@dataclass(frozen=True)
class Planner:
    """Chooses the next rate from the bracket, the predicted limit and each rate's test."""

    bracket: Bracket
    predicted: float
    test_at: Callable[[float], SequentialTest]
    highest: float = math.inf  # No higher rate is tried.
    headroom: float = 0  # A proof of the limit less this share is enough.

    def next_aim(self, left_s: float) -> Aim | None:
        """Return what to try next, or None if nothing more can be shown in this time."""
        aims, proven = list(self._passes()), self.bracket.at_least or 0
        if not self.falls_short:
            if rate := self._skipped_aim():
                return Aim(rate, True, 0)
            kept_s = 0 if self.bracket.at_most else _KEPT_FOR_A_FAILURE_S
            return _highest(aims, left_s - kept_s) or self._lowest_failure(left_s)
        quickest_s = min((aim.seconds for aim in aims), default=math.inf)
        most_s = _LONGEST_PROOF * left_s
        if not proven and most_s / 2 < quickest_s < math.inf:
            most_s = _NEARLY_AS_QUICK * quickest_s
        if not (aim := _highest(aims, most_s)):
            return self._lowest_failure(left_s) if proven else None
        # A proof that is well under way is not given up when the estimate rises a little.
        near = [other for other in aims if aim.rate / _NEAR <= other.rate < aim.rate]
        aim = _highest(near, aim.seconds / 2) or aim
        shown = _highest(aims, 0)
        if shown and shown.rate > _WORTH_A_VISIT * proven and aim.seconds > _LONG_PROOF * left_s:
            return shown
        return aim

    def _skipped_aim(self) -> float:
        """Return the first aim if only rates well above it have passed, or else 0.

        A pass near the limit can be undone by later load, and shows little of the latency here.
        """
        aim, bracket = min(FIRST_AIM, 1 - self.headroom) * self.predicted, self.bracket
        lower = [rate for rate in bracket.rates if aim / _SPARE**2 <= rate <= _NEAR * aim]
        is_done = any(bracket.outcome(rate) == "passed" for rate in lower)
        if is_done or not bracket.is_monotonic or (bracket.at_least or 0) <= _NEAR * aim:
            return 0.0
        return max(lower, default=rounded_rate(_SPARE * aim))

    @property
    def falls_short(self) -> bool:
        """Whether what is proven is clearly under the first aim."""
        aim = min(FIRST_AIM, 1 - self.headroom) * self.predicted
        return _SPARE**2 * (self.bracket.at_least or 0) < aim

    def _lowest_failure(self, seconds: float) -> Aim | None:
        ceiling = min((self.bracket.at_most or math.inf) / _DISTINCT**2, self.highest)
        for rate in self._near_those_tried(_ABOVE):
            if self.predicted < rate < ceiling:
                needed_s = self.test_at(rate).requests_to_fail(*self.bracket.counts(rate)) / rate
                if needed_s <= seconds:
                    return Aim(rate, False, needed_s)
        return None

    def _passes(self) -> Iterator[Aim]:
        """Yield an aim for each rate that would raise the bracket's lower end, highest first."""
        proven = self.bracket.at_least or 0
        wanted = min(FIRST_AIM if self.falls_short else 1, 1 - self.headroom)
        if proven >= wanted * self.predicted:
            return iter(())
        floor, top = _DISTINCT * proven, min(AIM, _SPARE * wanted)
        ceiling = min(_DISTINCT * top * self.predicted, (self.bracket.at_most or math.inf) / 1.03)
        ceiling = min(ceiling, self.highest)
        shares = (top, *(share for share in _BELOW if _DISTINCT * share < top))
        rates = {*self._near_those_tried(shares), *self.bracket.rates}
        return (
            self._to_pass(rate) for rate in sorted(rates, reverse=True) if floor < rate <= ceiling
        )

    def _near_those_tried(self, shares: tuple[float, ...]) -> list[float]:
        """Return shares of the prediction, each replaced by a rate nearby that has been tried."""
        return [
            next(
                (tried for tried in self.bracket.rates if 1 / _DISTINCT < tried / rate < _DISTINCT),
                rate,
            )
            for rate in (rounded_rate(share * self.predicted) for share in shares)
        ]

    def _to_pass(self, rate: float) -> Aim:
        test = self.test_at(rate)
        support = self.bracket.support(rate, test)
        if test.predicted > MOST_LATE * test.target.allowed:
            return Aim(rate, True, math.inf)
        if support.evidence > TO_PASS and test.is_enough(support.requests, support.late):
            return Aim(rate, True, 0)  # Higher rates have shown it, and it only needs a visit.
        requests = test.requests_to_pass(support.evidence, support.requests, support.burst)
        return Aim(rate, True, requests / rate)


def _highest(aims: list[Aim], most_s: float) -> Aim | None:
    return next((aim for aim in aims if aim.seconds <= most_s), None)
