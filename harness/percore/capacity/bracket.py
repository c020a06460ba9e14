"""What real load has shown about one target: the rates that pass, and the rates that fail."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from percore.capacity.sequential_test import TO_FAIL, TO_PASS, SequentialTest
from percore.capacity.steps import Step
from percore.targets import Target


@dataclass(frozen=True)
class Support:
    """Some windows' evidence that a rate passes."""

    evidence: float = 0
    requests: int = 0
    late: int = 0
    burst: float = 1


@dataclass(frozen=True)
class Bracket:
    """The highest rate that has been shown to meet a target, and the lowest shown to miss it."""

    target: Target
    steps: Sequence[Step]
    # A lower rate is never the harder one. That is false where batches wait long to fill.
    is_monotonic: bool = True
    outdated: Collection[float] = ()  # The host has slowed since these rates were tried.
    sustained: float = math.inf  # No higher rate can pass, whatever its windows showed.
    # These ran at higher rates before a slowdown. They count only for rates up to `reach`.
    faster: Sequence[Step] = ()
    reach: float = 0
    stall_s: float = 0  # The server often stalls, and all that arrive for so long are then late.

    @cached_property
    def rates(self) -> list[float]:
        """The rates that have been tried, from the lowest."""
        return sorted({step.rate for step in self.steps})

    @cached_property
    def at_least(self) -> float | None:
        """The highest rate that passed. A failure at a lower one outweighs a pass."""
        ceiling = self._failed[:1] if self.is_monotonic else []
        below = (rate for rate in self.rates if all(rate < failed for failed in ceiling))
        current = (rate for rate in below if rate not in self.outdated)
        return max((rate for rate in current if self.outcome(rate) == "passed"), default=None)

    @cached_property
    def at_most(self) -> float | None:
        """The lowest rate that failed, of those above any that passed."""
        return next((rate for rate in self._failed if rate > (self.at_least or 0)), None)

    def outcome(self, rate: float) -> str:
        """Return `passed`, `failed` or `undecided`."""
        if rate in self._failed:
            return "failed"
        if rate not in self.rates or rate > self.sustained:
            return "undecided"
        support, test = self.support(rate), self._test(rate)
        passes = support.evidence > TO_PASS and test.is_enough(support.requests, support.late)
        return "passed" if passes else "undecided"

    def support(self, rate: float, test: SequentialTest | None = None) -> Support:
        """Return the evidence that a rate passes, pooled with higher rates if that helps.

        The same arrivals are no easier when they come faster. So load at a higher rate counts as
        if it had been at this one, by this rate's test. Give a `test` for a rate not yet tried.
        """
        own = [n for n, step in enumerate(self.steps) if step.rate == rate]
        test = self.steps[own[0]].tests[self.target] if own else test
        faster, visits = self.faster if rate <= self.reach else (), [self.steps[n] for n in own]
        rates = {*self.rates, *(step.rate for step in faster)}
        higher = sorted(tried for tried in rates if tried > rate and self.is_monotonic)
        # Later load at a higher rate must not take away a pass to which that rate contributed,
        # even if this rate has more load afterwards.
        so_far = ([*self.steps[:n], *visits[i:]] for i, n in enumerate(own) if n + 1 not in own)
        pools = (
            [step for step in steps if rate <= step.rate <= top]
            for steps in (self.steps, *so_far, [*faster, *visits])
            for top in (rate, *higher)
        )
        supports = (self._support_of(pool, rate, test) for pool in pools)
        return max(supports, key=lambda support: support.evidence)

    def counts(self, rate: float) -> tuple[int, int]:
        """Return the requests that were offered at a rate, and how many of them were late."""
        steps = [step for step in self.steps if step.rate == rate]
        return sum(step.requests for step in steps), sum(step.late[self.target] for step in steps)

    @cached_property
    def _failed(self) -> list[float]:
        overloads = {step.rate for step in self.steps if step.overloaded}
        return [rate for rate in self.rates if rate in overloads or self._fails(rate)]

    def _fails(self, rate: float) -> bool:
        return self._test(rate).for_failure(*self.counts(rate)) > TO_FAIL

    def _test(self, rate: float) -> SequentialTest:
        return next(step.tests[self.target] for step in reversed(self.steps) if step.rate == rate)

    def _support_of(self, steps: list[Step], rate: float, test: SequentialTest | None) -> Support:
        target = self.target
        if any(step.overloaded for step in steps):
            return Support(-TO_FAIL)
        late = sum(step.late[target] for step in steps)
        # The mean length of a burst is weighted by the number of late requests.
        burst = sum(step.bursts[target] * step.late[target] for step in steps) / late if late else 1
        tests = (test if test and step.rate > rate else step.tests[target] for step in steps)
        evidence = (
            judge.for_pass(step.requests, step.late[target], max(burst, self.stall_s * step.rate))
            for step, judge in zip(steps, tests, strict=True)
        )
        total, burst = sum(evidence), max(burst, self.stall_s * rate)
        settled = sum(step.requests for step in steps if step.is_settled)
        if 3 * settled < 2 * sum(step.requests for step in steps):
            return Support(min(0, total), 0, late, burst)
        return Support(total, settled, late, burst)
