"""Picks the rate whose load would tell the most about a capacity, in the time that is left.

A proof takes longer the nearer its rate is to the limit. So the first aim is the highest rate that
there is time to prove. What time is then left goes to a higher one, or to a rate that fails.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from percore import text
from percore.capacity.bracket import Bracket
from percore.capacity.sequential_test import MOST_LATE, SequentialTest
from percore.capacity.steps import rounded_rate
from percore.targets import Target

# At the very limit, no number of requests could show that a rate passes. At this share of it, about
# half as many are late as may be.
AIM = 0.94
# These are the shares of the predicted rate that may be tried, to pass and to fail.
_BELOW = (AIM, 0.91, 0.88, 0.85, 0.82, 0.79, 0.76, 0.72, 0.67, 0.6, 0.5, 0.4, 0.3, 0.2)
_ABOVE = (1.07, 1.12, 1.2, 1.35, 1.6)
# A rate that is nearer than this to one that has been tried is not worth a change.
_DISTINCT = 1.02
# A first proof is planned for this share of the time left, so that bad luck leaves time for a
# lower rate. One that should take up to the second share is still tried, as it may be lucky.
FIRST_PROOF, _LONGEST_FIRST_PROOF = 0.75, 1.25
_UNDER_WAY = 0.75  # A proof with this much evidence may take all the time that is left.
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

    def next_aim(self, left_s: float) -> Aim | None:
        """Return what to try next, or None if nothing more can be shown in this time."""
        if self.bracket.at_least:
            kept_s = 0 if self.bracket.at_most else _KEPT_FOR_A_FAILURE_S
            return self._highest_pass(left_s - kept_s) or self._lowest_failure(left_s)
        for aim in self._passes():
            is_under_way = self.bracket.support(aim.rate).evidence > _UNDER_WAY
            if aim.seconds <= (1 if is_under_way else FIRST_PROOF) * left_s:
                return aim
        quickest = self.quickest_pass()
        return quickest if quickest and quickest.seconds <= _LONGEST_FIRST_PROOF * left_s else None

    def quickest_pass(self) -> Aim | None:
        """Return the rate above any proven one that should take the least time to prove."""
        return min(self._passes(), key=lambda aim: aim.seconds, default=None)

    def _highest_pass(self, seconds: float) -> Aim | None:
        return next((aim for aim in self._passes() if aim.seconds <= seconds), None)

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
        floor = _DISTINCT * (self.bracket.at_least or 0)
        ceiling = min(_DISTINCT * AIM * self.predicted, (self.bracket.at_most or math.inf) / 1.03)
        ceiling = min(ceiling, self.highest)
        rates = {*self._near_those_tried(_BELOW), *self.bracket.rates}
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
        test, support = self.test_at(rate), self.bracket.support(rate)
        if test.predicted > MOST_LATE * test.target.allowed:
            return Aim(rate, True, math.inf)
        requests = test.requests_to_pass(support.evidence, support.requests, support.burst)
        return Aim(rate, True, requests / rate)
