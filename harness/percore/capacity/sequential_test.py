"""A sequential test of whether real load at some rate meets a latency target, or misses it.

Late requests come in bursts, so n requests tell only as much as n / burst independent ones. The
evidence is Wald's log likelihood ratio, against "as many are late as the target allows". It adds up
over windows, and stays valid however often it is consulted, so a run can stop as soon as it knows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore.targets import Target

TO_PASS = -math.log(0.05)  # So much evidence passes a rate that misses in 5% of runs at most.
TO_FAIL = -math.log(0.01)  # A failure lowers the answer, which costs the user machines.
# A pass is weighed as if this range of the allowed share were late. Nearer nothing, one late
# request would outweigh thousands; nearer all of it, no run would ever be long enough.
FEWEST_LATE, MOST_LATE = 0.1, 0.9
_TIMES_TOO_MANY = (2, 5, 15)  # A failure is weighed as if so many times too many were late.
_LOADGEN_RISK = 0.01  # MLPerf's rule, which ignores bursts, must hold too.
# Load begins with an empty queue, so a pass must rest on 30 bursts or more. One request gives no
# more evidence than this in any case, unless over a tenth of them may be late, as under a p50.
_MOST_FROM_A_REQUEST = TO_PASS / 30


def burst(late: NDArray[np.bool_]) -> float:
    """Return how many times the variance of a count of late requests exceeds the binomial one."""
    share = float(late.mean()) if len(late) else 0.0
    if not 0 < share < 1:
        return 1.0
    ratio = 1.0
    # Blocks must be longer than the bursts, and yet many.
    for size in (2**power for power in range(1, 20) if len(late) >= 24 * 2**power):
        counts = late[: len(late) // size * size].reshape(-1, size).sum(axis=1)
        ratio = max(ratio, float(counts.var()) / (size * share * (1 - share)))
        if size > 50 * ratio:
            break
    return ratio


@dataclass(frozen=True)
class SequentialTest:
    """Wald's test of whether one rate meets a target. It is fixed before the load."""

    target: Target
    predicted: float  # This share is expected to be late at this rate.
    burst: float
    least: int = 0  # A pass needs at least this many requests.

    def for_pass(self, requests: float, late: float, burst_seen: float = 1) -> float:
        """Return the evidence that the target is met. Longer bursts than expected weaken it."""
        evidence = self._log_ratio(self._share_if_met, requests, late)
        return min(evidence, _MOST_FROM_A_REQUEST * requests) / max(self.burst, burst_seen)

    def for_failure(self, requests: float, late: float) -> float:
        """Return the evidence that the target is missed, by much or by little.

        It is for all the load at a rate, and does not add up. No burst excuses a failure.
        """
        allowed = self.target.allowed
        shares = (min(times * allowed, (1 + allowed) / 2) for times in _TIMES_TOO_MANY)
        ratios = [self._log_ratio(share, requests, late) / self.burst for share in shares]
        return float(np.logaddexp.reduce(ratios)) - math.log(len(ratios))

    def is_enough(self, requests: int, late: int) -> bool:
        """Return whether these counts can pass at all: by MLPerf's rule, and for a whole file."""
        from scipy.special import bdtr

        is_rare = bool(bdtr(late, requests, self.target.allowed) < _LOADGEN_RISK)
        return requests >= self.least and is_rare

    def requests_to_pass(self, evidence: float = 0, done: int = 0, burst_seen: float = 1) -> int:
        """Return how many more requests a pass should take, after `done` gave some evidence."""
        share = self._share_if_met
        more = (TO_PASS - evidence) / self.for_pass(1, share, burst_seen)
        count = done + max(1, math.ceil(more), self.least - done)
        while not self.is_enough(count, round(count * share)):
            count = math.ceil(count * 1.05)
        return count - done

    def requests_to_fail(self, done: int = 0, late: int = 0) -> float:
        """Return how many more requests a failure should take, which may be infinitely many."""
        counts = (1.2**power for power in range(15, 90) if self.predicted > self.target.allowed)
        for more in counts:
            if self.for_failure(done + more, late + more * self.predicted) > TO_FAIL:
                return more
        return math.inf

    @property
    def _share_if_met(self) -> float:
        allowed = self.target.allowed
        return min(max(self.predicted, FEWEST_LATE * allowed), MOST_LATE * allowed)

    def _log_ratio(self, share: float, requests: float, late: float) -> float:
        allowed = self.target.allowed
        on_time = (requests - late) * math.log((1 - share) / (1 - allowed))
        return on_time + late * math.log(share / allowed)
