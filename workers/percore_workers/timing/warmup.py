"""Warms a stream up, and finds how many of its calls to time as one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from percore_workers.timing.stream import Stream

AUTO_CAP_NS = 10 * 10**9
_BLOCK_NS = 100_000_000
# A gain under the default margin would not change a verdict.
_STEADY_GAIN = 1.02
# Timing a span costs about 0.5 us, which is 1% of this.
SHORTEST_SPAN_NS = 50_000
# Calls that are grouped anyway get longer spans, which cut that cost to a quarter.
_GROUP_NS = 200_000


@dataclass
class WarmupResult:
    """How a stream's warm-up went. `call_s` is the time of a call at the end of it."""

    first_call_s: float
    call_s: float
    calls: int
    seconds: float
    steady: bool | None  # It is None unless `auto` saw enough to tell.


def warm_up(stream: Stream, first: int, calls: int | None, seconds: float | None) -> WarmupResult:
    """Make `calls` calls, or call for `seconds`, or (given neither) until the rate is steady.

    The first call has been made, and took `first` nanoseconds.
    """
    spent, calls_made, call_ns = first, 1, float(first)
    rates: list[float] = []
    steady = None
    # A first call that compiles says nothing about the rest, and warms nothing.
    limit_ns = first + (AUTO_CAP_NS if seconds is None else seconds * 1e9)

    def is_warm() -> bool:
        if calls is not None:
            return calls_made >= calls
        return spent >= limit_ns or bool(steady)

    while not is_warm():
        block_calls = block_ns = 0
        while block_ns < _BLOCK_NS and calls_made != calls:
            # Take small steps, because the next call may be much slower than those so far.
            left = (calls or 2 * calls_made) - calls_made
            step = max(1, min(calls_made, int(_BLOCK_NS / 10 / call_ns), left))
            block_ns += stream.time_calls(step)
            block_calls += step
            calls_made += step
            call_ns = block_ns / block_calls
        spent += block_ns
        rates.append(1 / call_ns)
        if calls is None and seconds is None:
            steady = is_steady(rates)
    return WarmupResult(first / 1e9, call_ns / 1e9, calls_made, spent / 1e9, steady)


def is_steady(rates: list[float]) -> bool | None:
    """Return whether the rate has stopped rising, or None if there are too few rates to tell.

    Halves are compared, so a slow climb shows as it goes on.
    """
    if len(rates) < 4:
        return None
    half = len(rates) // 2
    return _median(rates[half:]) <= _STEADY_GAIN * _median(rates[half // 2 : half])


def _median(values: list[float]) -> float:
    """Return the median. Importing `statistics` would add a tenth to every worker's start."""
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def choose_group(stream: Stream, warmed: WarmupResult, quota: int) -> int:
    """Return how many calls to time as one span.

    With a `quota` of calls, the number divides the quota if a near one does.
    """
    call_ns = warmed.call_s * 1e9
    # A few cold calls can take a hundred times as long as warm ones.
    if warmed.seconds < 0.02 and call_ns < 100 * SHORTEST_SPAN_NS:
        calls = 1
        while (spent := stream.time_calls(calls)) < 5_000_000:
            calls *= 2
        call_ns = spent / calls
    if call_ns >= SHORTEST_SPAN_NS:
        return 1
    group = min(math.ceil(_GROUP_NS / call_ns), quota or 10**9)
    return next((size for size in range(group, group // 4, -1) if quota % size == 0), group)
