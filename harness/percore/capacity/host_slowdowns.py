"""Tells a brief slow period of the host from its usual speed, and from a lasting slowdown.

One slow period must not decide a capacity, so its rate is tried again, and it is set aside if the
host has recovered. A second one shows that they are usual here, and then they all count. If the
host is still slow when the load ends, the capacity is that of the slowed host.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from statistics import fmean, median_low

import numpy as np

from percore.capacity.costs import Times
from percore.capacity.queue_model import QueueModel
from percore.capacity.sequential_test import TO_FAIL
from percore.capacity.steps import FEWEST_CALLS, Step
from percore.results.figures import Estimate
from percore.results.models import Case, HostChange
from percore.targets import Target

# Calls are this many times as long as usual at the edge of a slow period, and within one. A shared
# host varies by about the first all the time.
_SLOWER, _MUCH_SLOWER = 1.1, 1.3
_WORTH_SAYING = 1.2
# A slow period is at most this long, or this many windows. Anything longer is a lasting change.
_LONGEST_S, _MOST_STEPS = 22.0, 2


@dataclass(frozen=True)
class Slowdown:
    """The last windows of some real load, all of which were slower than the host had been."""

    steps: list[Step]
    usual_peak: float

    def model(self, closed_loop: QueueModel) -> QueueModel:
        """Return the queue of the slowed host. The first window may have begun at full speed."""
        first, *later = self.steps
        if later:
            return closed_loop.with_service_times(service_of(later))
        ending = {kind: times[len(times) * 2 // 3 :] for kind, times in first.service.items()}
        return closed_loop.with_service_times(ending)


def set_aside(steps: Sequence[Step]) -> list[Step]:
    """Return the windows of the only slow period, if it was brief and the host has recovered."""
    period = _only_brief_period(steps)
    return period if period and _has_recovered(period, steps) else []


def to_repeat(steps: Sequence[Step]) -> Step | None:
    """Return the window to repeat, if that could still show the host to have recovered."""
    period = _only_brief_period(steps)
    if not period or _has_recovered(period, steps) or not is_brief(steps[steps.index(period[0]) :]):
        return None
    return max(period, key=lambda step: step.rate)


def lasting_slowdown(steps: Sequence[Step], closed_loop_peak: float) -> Slowdown | None:
    """Return the latest slowdown from which the host has not recovered."""
    timed = [step for step in steps if step.final_peak]
    # Try each window as the slowdown's first. Calls can be slower under load than in the closed
    # loop on an unchanged host, so the very first window qualifies only if some load failed.
    slowdown, since = None, 0
    for index in range(len(timed)):
        rest = timed[index:]
        if index:
            before = timed[since:index]
            usual = _upper_quartile(_expected_peak(step, rest, closed_loop_peak) for step in before)
        elif any(step.overloaded or any(map(step.misses, step.tests)) for step in rest):
            usual = closed_loop_peak
        else:
            continue
        if any(step.final_peak * _SLOWER >= usual for step in rest):
            continue
        is_clear = any(
            step.final_peak * _WORTH_SAYING < usual or _fails_unexpectedly(step, TO_FAIL)
            for step in rest
        )
        if is_clear or not is_brief(rest):
            slowdown = Slowdown(rest, max(usual, slowdown.usual_peak if slowdown else 0))
            since = index
    return slowdown


def _expected_peak(earlier: Step, later: Sequence[Step], closed_loop_peak: float) -> float:
    """Return the peak to expect of some later windows, judging by an earlier one.

    Calls that contend are quicker under a lighter load. That does not show that the host was ever
    faster than when its peak was measured.
    """
    is_alike = all(step.rate <= earlier.rate for step in later)
    return earlier.final_peak if is_alike else min(earlier.final_peak, closed_loop_peak)


def slowed_trials(case: Case, least: int = 1) -> list[float]:
    """Return the rates of so many last trials or more, if all were much slower than the earlier.

    The rate may have fallen within the trial before them, so that one need not be faster. Real load
    comes after the trials, so where there was any, it tells how the host ended.
    """
    rates = [] if case.curve else [trial.throughput for trial in case.trials if trial.throughput]
    for count in range(least, len(rates) if len(rates) > 2 else 0):
        earlier, last = rates[:-count], rates[-count:]
        if _MUCH_SLOWER * max(last) < min(earlier[: max(2, len(earlier) - 1)]):
            return last
    return []


def is_unchecked(case: Case) -> bool:
    """Return whether an earlier release set some load aside, without seeing the host recover."""
    change = case.host_change
    return change is not None and change.kind == "set aside" and not change.recovered


def lasting_factor(case: Case) -> float:
    """Return the factor by which a slowdown that was not seen to end lowers a case's throughput."""
    if last := slowed_trials(case):
        return max(1.0, fmean(trial.throughput for trial in case.trials) / median_low(last))
    change = case.host_change
    is_lasting = change and (change.kind == "lasting" or is_unchecked(case))
    if change and is_lasting and change.call_ms > change.usual_call_ms > 0:
        return change.call_ms / change.usual_call_ms
    return 1.0


def current_peak(case: Case) -> Estimate | None:
    """Return a case's throughput, lowered by any lasting slowdown since that was measured."""
    if not (peak := case.throughput):
        return None
    factor = lasting_factor(case)
    low, high = (end and end / factor for end in (peak.low, peak.high))
    return Estimate(mean=peak.mean / factor, low=low, high=high)


def service_of(steps: Sequence[Step]) -> dict[str, Times]:
    """Return the service times of some windows, for each kind of worker."""
    kinds = {kind for step in steps for kind in step.service}
    return {
        kind: np.concatenate([step.service[kind] for step in steps if kind in step.service])
        for kind in kinds
    }


def may_be_in_a_slow_period(steps: Sequence[Step]) -> bool:
    """Return whether the last windows are doubtful, and brief enough that they may be set aside."""
    usual = _usual_peak(steps)
    last = list(takewhile(lambda step: _is_doubtful(step, usual), reversed(steps)))
    return bool(last) and is_brief(last)


def has_long_calls(step: Step, target: Target) -> bool:
    """Return whether a window's calls alone made half as many requests late as is allowed.

    Such calls are late at any rate, and may be too few to change the mean.
    """
    _, _, calls, *_ = step.spreads
    return calls.percentile(100 - 50 * target.allowed) > target.limit_s * 1e9


def is_too_early_to_judge(steps: Sequence[Step]) -> bool:
    """Return whether there has been too little load to know how the host usually runs."""
    return 0 < sum(step.seconds for step in steps) <= _LONGEST_S


def rates_before_slowing(steps: Sequence[Step]) -> set[float]:
    """Return the rates whose last window was followed by one with much slower calls."""
    timed = [step for step in steps if step.calls >= FEWEST_CALLS]
    last = {step.rate: index for index, step in enumerate(timed)}
    return {
        rate
        for rate, index in last.items()
        if any(later.peak * _MUCH_SLOWER < timed[index].peak for later in timed[index:])
    }


def host_change(
    steps: Sequence[Step], aside: list[Step], closed_loop: dict[str, Times]
) -> HostChange | None:
    """Return how the service times changed during some real load, or since the closed loop."""
    usual = _usual_peak(steps)
    timed = [step for step in steps if step.calls >= FEWEST_CALLS]
    changed = aside or [step for step in timed if step.peak * _WORTH_SAYING < usual]
    rest = [step.service for step in timed if step not in changed]
    # If no other window had enough calls, those that were set aside must still be reported.
    usual_ms, before_ms = mean_ms(rest or [closed_loop]), mean_ms([closed_loop])
    changed_ms = mean_ms(step.service for step in changed) if changed and rest else usual_ms
    has_moved = max(before_ms, usual_ms) >= _MUCH_SLOWER * min(before_ms, usual_ms)
    # A host that slows for good fails one window first, but the lasting change is the news.
    if has_moved and changed_ms < _WORTH_SAYING * usual_ms:
        seconds = sum(step.seconds for step in steps)
        return HostChange(
            kind="under load", seconds=seconds, call_ms=usual_ms, usual_call_ms=before_ms
        )
    if not changed:
        return None
    return HostChange(
        kind="set aside" if aside else "counted",
        seconds=sum(step.seconds for step in changed),
        call_ms=changed_ms,
        usual_call_ms=usual_ms,
        recovered=bool(aside),
    )


def _only_brief_period(steps: Sequence[Step]) -> list[Step]:
    periods = _slow_periods(steps)
    return periods[0] if len(periods) == 1 and is_brief(periods[0]) else []


def _has_recovered(period: list[Step], steps: Sequence[Step]) -> bool:
    """Return whether a later window went as predicted, under as much load as a slow period."""
    usual, rate = _usual_peak(steps), max(step.rate for step in period)
    return any(
        step.rate >= rate
        and step.requests >= FEWEST_CALLS
        and not _is_doubtful(step, usual)
        and not any(
            step.misses(target)
            for target, test in step.tests.items()
            if test.predicted < target.allowed
        )
        for step in steps[steps.index(period[-1]) + 1 :]
    )


def is_brief(period: Sequence[Step]) -> bool:
    """Return whether some slow windows are few or short enough to be set aside."""
    return len(period) <= _MOST_STEPS or sum(step.seconds for step in period) <= _LONGEST_S


def _slow_periods(steps: Sequence[Step]) -> list[list[Step]]:
    """Return each run of doubtful windows in which calls were much slower.

    If there is none, return those that failed for no reason that the service times show.
    """
    usual = _usual_peak(steps)
    runs = groupby(steps, lambda step: _is_doubtful(step, usual))
    doubtful = [list(run) for is_doubtful, run in runs if is_doubtful]
    slow = [run for run in doubtful if any(_is_slow(step, usual, _MUCH_SLOWER) for step in run)]
    return slow or [
        run for run in doubtful if any(_fails_unexpectedly(step, TO_FAIL) for step in run)
    ]


def _is_doubtful(step: Step, usual_peak: float) -> bool:
    return _is_slow(step, usual_peak, _SLOWER) or _fails_unexpectedly(step, 1)


def _is_slow(step: Step, usual_peak: float, factor: float) -> bool:
    return step.calls >= FEWEST_CALLS and step.peak * factor < usual_peak


def _fails_unexpectedly(step: Step, evidence: float) -> bool:
    """Return whether a window that was predicted to pass has so much evidence of failure."""
    return any(
        step.overloaded or test.for_failure(step.requests, step.late[target]) > evidence
        for target, test in step.tests.items()
        if test.predicted < target.allowed
    )


def _usual_peak(steps: Sequence[Step]) -> float:
    """Return the upper quartile of the windows' speeds, since a host is only ever slowed."""
    return _upper_quartile(step.peak for step in steps if step.calls >= FEWEST_CALLS)


def _upper_quartile(peaks: Iterable[float]) -> float:
    ordered = sorted(peaks)
    return ordered[len(ordered) * 3 // 4] if ordered else 0.0


def mean_ms(services: Iterable[dict[str, Times]]) -> float:
    """Return the mean of some service times, in milliseconds."""
    times = [times for service in services for times in service.values()]
    return float(np.concatenate(times).mean()) / 1e6
