"""Finds the capacity of a server, whose queue percore cannot see, from real load alone.

It first places the limit roughly, with load near it. It then proves a rate a little under the
limit, where a proof is cheap. What time is left goes to a closer estimate and a higher proof.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from percore import text
from percore.capacity import ideal_queue, token_limits
from percore.capacity.bracket import Bracket
from percore.capacity.limit_estimate import LimitEstimate
from percore.capacity.next_rate import AIM, FIRST_AIM, FIRST_PROOF, Aim, Planner
from percore.capacity.queue_model import Arrivals
from percore.capacity.replies import Replies, ServerTarget
from percore.capacity.search import (
    BURSTS_IN_A_WINDOW,
    LONGEST_WINDOW_S,
    Search,
    window_s,
)
from percore.capacity.sequential_test import TO_PASS, SequentialTest
from percore.capacity.server_evidence import Evidence
from percore.capacity.server_slowdowns import Slowdowns
from percore.capacity.server_steps import ServerStep, step_of
from percore.capacity.server_windows import Window, Windows
from percore.capacity.steps import rounded_rate
from percore.capacity.void_windows import VoidWindows
from percore.results.models import Capacity, Case, HostChange, Point
from percore.targets import Target, TokenTarget
from percore_workers.http.log import TYPICAL

# Until some load meets a target, these shares of the peak are tried. A server whose batches wait to
# fill may meet it only within a narrow range.
_SHARES, _SHARES_IF_IT_WAITS = (0.7, 0.35, 0.14, 0.05), (0.7, 0.5, 0.85, 0.3, 0.6, 0.78, 0.14)
# Before a proof, the limit is placed within the first error, in at most that share of the time.
# Afterwards the second is worth as much as a higher proof, and the third is close enough.
_ROUGH, _CLOSE, _CLOSEST, _EXPLORING = 0.12, 0.07, 0.045, 0.25
_BEFORE_A_HIGHER_PROOF = 0.5  # After this share of the time, a rough estimate is enough for that.
_NEAR = 0.9  # No estimate is trusted until there has been load at this share of it.
_NEAR_MISSES = 3  # After up to so many windows that miss, the next is at the first aim.
# A window's last batch never fills, so its requests are late. They matter less in a longer window.
_WINDOW_IF_IT_WAITS_S = 12.0
_LONE_REQUESTS, _LONE_S = 20, 1.5
_LONE_GENERATIONS = 3
_WORTH_A_LEAD_IN = 1.5  # A window is at least this many times as long as the load around it.
_AFTER_A_LEAD_IN = 0.15  # A window that begins under load settles in this share of the time.
_LEAST_USEFUL = 0.6  # No lower share of a language model's limit is worth the time of a proof.
_MORE_FAILED = 0.2  # Chance does not add this much to the share of a window that fails.
_KEPT_FOR_A_PROOF_S = 12.0  # With less time and no proof, no recovery is waited for.


class ServerSearch(Search[ServerStep]):
    """A search that knows only a server's peak, and what real load shows."""

    first_rate = math.inf  # It begins at no higher rate than this.
    needs_proof = False  # An order follows, so any proof is worth more than a closer estimate.

    def __init__(
        self,
        server: ServerTarget,
        peak: float,
        targets: Sequence[Target],
        arrivals: Arrivals,
        alone_s: float = 0,
        headroom: float = 0,
    ) -> None:
        """`peak` is the closed loop's successful requests a second. Nothing is sent yet.

        `alone_s`, the latency of a lone request, ranks a case that has had no load. No rate above
        the limit less the `headroom` needs a proof.
        """
        super().__init__(server, peak, targets, arrivals.cycle)
        self._server, self._arrivals, self._alone_s = server, arrivals, alone_s
        self._headroom = headroom
        self._evidence = Evidence(peak, arrivals)
        self._windows = Windows(arrivals, targets)
        self._slowdowns = Slowdowns()
        self._void = VoidWindows()
        self._around_s = 0.0  # A language model's window takes this long besides its arrivals.
        self._began: dict[Target, float] = {}
        self._adopted: HostChange | None = None  # Another case met this slowdown afterwards.

    def bracket(self, target: Target) -> Bracket:
        return self._evidence.bracket(target)

    def predicted(self, target: Target) -> float:
        estimate, bracket = self._evidence.estimate(target), self.bracket(target)
        if not estimate:
            return bracket.at_least or 0
        is_below = bracket.is_monotonic or bracket.at_least
        ceiling = (bracket.at_most if is_below else None) or math.inf
        return rounded_rate(max(min(estimate.rate, ceiling), bracket.at_least or 0))

    def rank(self, target: Target) -> float:
        if self.steps:
            return self.predicted(target)
        return ideal_queue.rough_limit(self._arrivals, target, self._peak, self._lone_s(target))

    def may_meet(self, target: Target) -> bool:
        return bool(self.predicted(target) or self._untried_rate(target))

    def spot_check(self, target: Target, until: float) -> None:
        """Offer load until the limit is roughly known."""
        self._began.setdefault(target, self._server.now())
        while rate := self._rate_to_explore(target, _ROUGH):
            if not self._run_window(rate, until):
                return

    def narrow(self, target: Target, until: float) -> None:
        self._began.setdefault(target, self._server.now())
        super().narrow(target, until)

    def next_aim(self, target: Target, left_s: float) -> Aim | None:
        if left_s < 1 or self._is_hopeless:
            return None
        bracket, predicted = self.bracket(target), self.predicted(target)
        if self._slowdowns.slow and (bracket.at_least or left_s > _KEPT_FOR_A_PROOF_S):
            return Aim(self._slowdowns.recovery_rate, True, math.inf)
        spent_s = self._server.now() - self._began.get(target, math.inf)
        used = max(0, spent_s) / (max(0, spent_s) + left_s)
        test_at = partial(self._test, target)
        planner = Planner(bracket, predicted, test_at, self._void.client_rate, self._headroom)
        aim = self._affordable_aim(planner, left_s) if predicted else None
        if aim and not aim.seconds and bracket.at_least:  # A brief visit should prove that rate.
            return aim
        if not planner.falls_short and predicted:
            aim = (
                self._exploring(target, _CLOSE if used < _BEFORE_A_HIGHER_PROOF else _ROUGH) or aim
            )
        elif used < _EXPLORING:
            aim = self._exploring(target, _ROUGH) or aim
        # Load at the limit bounds it more closely than a rate that fails would.
        if aim and aim.to_pass:
            return aim
        return self._for_a_latency(bracket.at_least, left_s) or self._exploring(
            target, _CLOSEST if bracket.at_least else 0
        )

    def capacity(self, target: Target) -> Capacity:
        estimate, predicted = self._evidence.estimate(target), self.predicted(target)
        low = min(estimate.low, predicted) if estimate else 0
        aim = rounded_rate(min(FIRST_AIM * predicted, low, self._void.client_rate))
        to_prove = rounded_rate(AIM * predicted) if self.bracket(target).at_least else aim
        if self._given:
            aim = to_prove = self._best_given(target)
        needed_s = self._test(target, to_prove).requests_to_pass() / to_prove if to_prove else 0
        if self.bracket(target).at_least and not self._given:
            needed_s *= FIRST_PROOF / (1 - _BEFORE_A_HIGHER_PROOF)
        capacity = self._capacity(target, aim, self._evidence.least_latency_s(target), needed_s)
        # The time may have run out before the lowest rates were tried.
        capacity.searched &= bool(predicted or not self._untried_rate(target))
        is_out_of_reach = self._given or predicted > self._void.client_rate
        if estimate and is_out_of_reach and estimate.error > _ROUGH:  # No load came near the limit.
            capacity.predicted = capacity.predicted_low = capacity.predicted_high = None
        if isinstance(target, TokenTarget):
            alone, peak = self._evidence.alone, self._evidence.peak
            capacity = token_limits.described(capacity, target, self._counted, alone, peak)
        return self._lowered(capacity, target) if self._adopted else capacity

    def record(self, case: Case) -> None:
        """Write the capacities and the curve into a case, or raise `ClientTooSlow`."""
        if self._void.windows and not self.steps:
            raise self._void.error()
        if self.steps:  # A server that had no load has no known limit.
            super().record(case)

    def points(self) -> list[Point]:
        return super().points() + self._void.points(self._targets)

    def host_change(self) -> HostChange | None:
        return self._adopted or self._slowdowns.host_change(self._peak / self._evidence.peak)

    @property
    def slowed_by(self) -> float:
        # A server that was never seen to keep up with more may only have had its peak overstated.
        evidence = self._evidence
        was_faster = any(step.is_settled and step.rate > evidence.peak for step in evidence.faster)
        return max(self._slowdowns.factor, self._peak / evidence.peak if was_faster else 1)

    def adopt_slowdown(self, later: Search[Any]) -> bool:
        if later.served_at <= self.served_at or later.slowed_by <= self.slowed_by:
            return False
        change = later.host_change()
        self._adopted = change if change and change.call_ms else None
        return bool(self._adopted)

    def _lone_s(self, target: Target) -> float:
        # A limit on tokens is on the wait, and not the whole latency.
        return 0 if isinstance(target, TokenTarget) else self._alone_s

    def _lowered(self, capacity: Capacity, target: Target) -> Capacity:
        """Return a capacity for a host that has since slowed, on which nothing is proven."""
        assert self._adopted
        slower = self._adopted.call_ms / self._adopted.usual_call_ms
        alone_s = self._lone_s(target)
        share = ideal_queue.share_kept(self._arrivals, target, self._peak, alone_s, slower)
        rates = {
            name: rounded_rate(share * (getattr(capacity, name) or 0)) or None
            for name in ("rate", "predicted", "predicted_low")
        }
        return capacity.model_copy(update={**rates, "confirmed": False, "at_least": None})

    @property
    def _begins_under_load(self) -> bool:
        return self._evidence.generates

    @property
    def _is_hopeless(self) -> bool:
        return not self.steps and self._void.are_too_many

    def _estimate(self, target: Target) -> LimitEstimate | None:
        return self._evidence.estimate(target)

    def _is_steady(self, target: Target) -> bool:
        return not self._slowdowns.slow

    def _test(self, target: Target, rate: float) -> SequentialTest:
        return self._evidence.test(target, rate)

    def _settling(self, rate: float) -> float:
        share = _AFTER_A_LEAD_IN if self._begins_under_load else 1
        return max(self._arrivals.cycle, share * self._queue_settling(rate))

    def _queue_settling(self, rate: float) -> float:
        targets = self._targets or [Target(90, 1)]
        return BURSTS_IN_A_WINDOW * max(self._evidence.burst(target, rate) for target in targets)

    def _affordable_aim(self, planner: Planner, left_s: float) -> Aim | None:
        """Return the planner's aim, unless it would waste a language model's few requests."""
        if not self._evidence.generates:
            return planner.next_aim(left_s)
        aim = planner.next_aim(FIRST_PROOF * left_s)
        if self.needs_proof and not planner.bracket.at_least:
            return aim
        is_useful = aim and aim.rate >= _LEAST_USEFUL * planner.predicted
        return aim if aim and is_useful and aim.seconds + self._around_s < left_s else None

    def _for_a_latency(self, rate: float | None, left_s: float) -> Aim | None:
        """Return more load at a proven rate, if its visit was too brief to give a latency."""
        windows = [step for step in self._evidence.steps if step.rate == rate]
        if not (rate and windows) or self._begins_under_load or not self._was_brief(windows):
            return None
        needed_s = (self._settling(rate) - sum(step.requests for step in windows)) / rate
        return Aim(rate, True, needed_s) if needed_s < left_s else None

    def _exploring(self, target: Target, error: float) -> Aim | None:
        rate = self._rate_to_explore(target, error)
        return Aim(rate, True, 0, explores=True) if rate else None

    def _rate_to_explore(self, target: Target, error: float) -> float:
        """Return the rate that tells most about a limit, or 0 if that is known within `error`."""
        if not (estimate := self._evidence.estimate(target)):
            return self._untried_rate(target)
        rate = min(self.predicted(target), AIM * self._evidence.peak)
        if self._evidence.generates and not any(step.late[target] for step in self.steps):
            # A few good requests hardly move the estimate, so it would only creep up.
            rate = max(rate, (max(self.bracket(target).rates) + AIM * self._evidence.peak) / 2)
        is_capped = (
            rate > self._void.client_rate and self._void.client_rate in self.bracket(target).rates
        )
        is_near = any(tried > _NEAR * rate for tried in self.bracket(target).rates)
        if (is_near and estimate.error <= error) or is_capped:
            return 0.0
        rate = min(rate, self._void.client_rate)
        tried = (tried for tried in self.bracket(target).rates if abs(tried / rate - 1) < 0.02)
        return next(tried, rounded_rate(rate))

    def _untried_rate(self, target: Target) -> float:
        """Return the next rate to try while none has met a target, or 0 if all have failed."""
        evidence, bracket = self._evidence, self.bracket(target)
        if self._is_hopeless:
            return 0.0
        shares = _SHARES_IF_IT_WAITS if evidence.may_wait(target) else _SHARES
        top = min(self._peak, self.first_rate / shares[0])
        rates = [rounded_rate(min(share * top, self._void.client_rate)) for share in shares]
        if bracket.is_monotonic and evidence.steps and evidence.misses_alone(target):
            return 0.0
        if bracket.is_monotonic and 0 < len(evidence.steps) <= _NEAR_MISSES:
            near = min(rounded_rate(FIRST_AIM * evidence.fit(target).rate), self._void.client_rate)
            rates[1] = rates[1] if near in bracket.rates else max(rates[1], near)
        untried = [rate for rate in rates if rate not in bracket.rates]
        undecided = [rate for rate in rates if bracket.outcome(rate) == "undecided"]
        is_lowest = bracket.is_monotonic and rates[-1] not in undecided
        return next(iter(untried or ([] if is_lowest else undecided[::-1])), 0.0)

    def _send_lone_requests(self) -> None:
        """Time some requests that meet no other. The first, which connects, gives their spacing."""
        send_one = partial(
            self._server.offer, np.zeros(1, np.int64), self._limit_s, np.array([TYPICAL])
        )
        if (first := send_one()).token_times:
            alone = Replies.joined([first, *(send_one() for _ in range(_LONE_GENERATIONS - 1))])
            self._evidence = replace(self._evidence, alone=alone)
            self._around_s = 2 * alone.seconds
            return
        gap = 2 * int(first.latency.max(initial=0)) + 5_000_000
        count = min(_LONE_REQUESTS, int(_LONE_S * 1e9 / gap))
        alone = self._server.offer(np.arange(count) * gap, self._limit_s) if count > 1 else first
        if not alone.is_void:
            self._evidence = replace(self._evidence, alone=alone)

    def _last_at(self, rate: float) -> ServerStep | None:
        return next((step for step in reversed(self.steps) if step.rate == rate), None)

    def _arrivals_for(self, rate: float, left_s: float, seconds: float) -> Window:
        """Return the arrivals of the next window."""
        wanted = min(self._queue_settling(rate), LONGEST_WINDOW_S * rate)
        # Windows are short again after a slowdown, so that time is left to find the new limit.
        is_slow = bool(self._slowdowns.slow)
        earlier_steps = [] if is_slow else self._evidence.steps
        usual_s = window_s(earlier_steps, 2 * self._evidence.floor_s(50))
        if any(map(self._evidence.may_wait, self._targets)):
            usual_s = max(usual_s, _WINDOW_IF_IT_WAITS_S)
        # Windows shorten at the end, so that one unlucky proof cannot take all the time.
        wanted = max(min(wanted, rate * left_s / 3), max(seconds, usual_s) * rate)
        if last := self._last_at(rate):
            if last.overloaded:  # It is repeated only to see whether the server has recovered.
                wanted = max(seconds, usual_s) * rate
            elif not (last.is_settled or last.is_excerpt or is_slow):  # A longer window can tell.
                wanted = max(wanted, 2 * last.requests)
        elif self._is_shown_by_higher_rates(rate):
            wanted = max(seconds, usual_s) * rate
        is_safe = any(rate <= AIM * self.predicted(target) for target in self._targets)
        plays_whole_file = bool(self._given or is_safe)
        return self._windows.draw(rate, wanted, left_s, plays_whole_file, self._evidence)

    def _is_shown_by_higher_rates(self, rate: float) -> bool:
        supports = (self.bracket(t).support(rate, self._test(t, rate)) for t in self._targets)
        return any(support.evidence > TO_PASS for support in supports)

    def _run_window(self, rate: float, until: float, seconds: float = 0) -> ServerStep | None:
        if not self._evidence.alone:
            self._send_lone_requests()
        left_s = seconds or until - self._server.now() - self._around_s * (not self._given)
        if (left_s < 1 and not self._given) or left_s <= 0:
            return None
        arrivals, is_excerpt, rows = self._arrivals_for(rate, left_s, seconds)
        is_last_scrap = (
            self.steps and not self._given and left_s < _WORTH_A_LEAD_IN * self._around_s
        )
        if not len(arrivals) or is_last_scrap:
            return None
        # A slow period's repeat is judged by what was known of the server before it.
        known = (self._slowdowns.before if self._slowdowns.slow else None) or self._evidence
        tests = [known.test(target, rate) for target in self._targets]
        replies = self._server.offer(arrivals, self._limit_s, rows)
        if replies.token_times:
            self._around_s = max(0, replies.seconds - int(arrivals[-1]) / 1e9)
        self._windows.offered += len(arrivals)
        last = self._last_at(rate)
        growth = last.growth if last and not (last.overloaded or last.is_excerpt) else 0
        step = step_of(rate, tests, arrivals, replies, known.peak, growth, known.slots)
        if self._refuses_what_it_took(step):
            step = replace(step, overloaded=True, quickest_s=None)  # All of them queued.
        if is_excerpt:
            step = replace(step, is_excerpt=True, is_settled=False)
        if replies.is_void:
            self._server.say(
                f"the client fell behind at {text.number(rate, 3)}/s, so that test is discarded"
            )
            self._void.add(rate, replies, max((step.rate for step in self.steps), default=0))
            return replace(step, overloaded=False)
        self._windows.sent[rate].append(arrivals)
        self._add(step)
        return step

    def _refuses_what_it_took(self, step: ServerStep) -> bool:
        """Return whether far more requests failed than did earlier, under half the load or more.

        A queue with a bound cannot grow, so that is how it shows an overload.
        """
        shares = (other.failed_share for other in self.steps if 2 * other.rate >= step.rate)
        return step.failed_share > min(shares, default=1) + _MORE_FAILED

    def _add(self, step: ServerStep) -> None:
        before, slowdowns = [self.bracket(target) for target in self._targets], self._slowdowns
        self.steps.append(step)
        self._void.in_a_row, self.served_at = 0, self._server.now()
        if not self._given:
            slowdowns.add(step, self._evidence)
        if slowdowns.aside and not self._aside:
            self._server.say("the server has recovered, so its slow period is left out")
        self._aside = slowdowns.aside
        current = list(self.steps) if self._given else slowdowns.current
        faster = [earlier for earlier in self._counted if earlier not in current]
        peak = self._peak / slowdowns.factor
        self._evidence = Evidence(
            peak, self._arrivals, self._evidence.alone, current, faster, slowdowns.when_faster
        )
        self._report_progress(before)
