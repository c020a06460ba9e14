"""What one window of real load showed of a server: its late requests, and whether it kept up.

A generous target is met for a while by a queue that only grows. So the requests that were open at
each arrival are compared with those of the ideal queue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from percore.capacity import ideal_queue
from percore.capacity.costs import Times
from percore.capacity.replies import Replies
from percore.capacity.sequential_test import SequentialTest, burst
from percore.capacity.steps import FEWEST_CALLS, Step, histogram_of, tail_bursts
from percore.targets import Target, TokenTarget
from percore_workers.timing.histogram import Histogram

_PARTS = 6  # In each part of a settled window, the queue returns to where it was in the first.
# The queue of a server that only just keeps up wanders by about the root of the number of requests.
# It has returned if it is within the first multiple of that, and has grown beyond the second.
_RETURNED, _GROWN = 0.05, 2.5
_PEAK_ERROR = 1.05  # A server that serves this many times its peak has shown that peak to be wrong.


@dataclass(frozen=True, eq=False)
class ServerStep(Step):
    """A window of load on a server. Its latency is that of the requests that succeeded."""

    served: float = 0  # This many requests succeeded each second.
    flat_out: float = 0  # So many did while it had a queue, or 0 if it seldom had one.
    growth: float = 0  # Its queue ended so far above its start, in the unit of `_GROWN`.
    # These are the 2nd and 10th percentiles of the requests in its second half that should not
    # have queued, if there were enough. They show how fast the server was running.
    quickest_s: tuple[float, float] | None = None
    # So many requests met more than each of `ideal_queue.BACKLOGS`: of all, and of the late ones.
    crowded: Times = field(default_factory=lambda: np.zeros(0, np.int64))
    late_crowded: dict[Target, Times] = field(default_factory=dict)
    # This share of its slowest requests were also among those that met the longest backlogs.
    agreement: float = 0
    # For so many requests, the server answered nothing at all until they were late.
    stalled: dict[Target, int] = field(default_factory=dict)
    is_excerpt: bool = False  # It had only parts of a file of arrivals.
    tpot: Histogram = field(default_factory=Histogram)  # It is of a language model's successes.

    @property
    def failed_share(self) -> float:
        """The share of its requests that failed."""
        return sum(self.failures.values()) / max(1, self.requests)


def step_of(
    rate: float,
    tests: Sequence[SequentialTest],
    arrivals: Times,
    replies: Replies,
    peak: float,
    earlier_growth: float,
    slots: int,
) -> ServerStep:
    """Summarise a window. `peak` is the highest rate of arrivals that the server should sustain.

    If the last window at this rate did not settle, its growth counts towards an overload. A request
    that found so many others open as the server has `slots` may have queued.
    """
    latency, failed = replies.latency, replies.failed
    sent, good = arrivals[: len(latency)], latency[~failed]
    late = {test.target: test.target.missed(replies) for test in tests}
    span_s = int((sent[~failed] + good).max(initial=sent.max(initial=1))) / 1e9
    waits = ideal_queue.waits(sent, peak)
    backlogs = waits.astype(np.float64) * (peak / 1e9)
    # A language model runs many requests at once, and only those that have yet to begin queue.
    queued = replies.token_times.get("ttft", latency)
    growth = _growth(sent, queued * ~failed, waits + round(1e9 / peak))
    grown = 0 if max(growth) <= _RETURNED else max(0, growth[-1]) + earlier_growth
    is_beyond_peak = rate > peak and len(good) / span_s < _PEAK_ERROR * peak
    is_settled = max(growth) <= _RETURNED
    unqueued = latency[~failed & (waits == 0) & (_open_requests(sent, latency) < slots)]
    ending = unqueued[len(unqueued) // 2 :]
    quickest_s = None
    shows_speed = not replies.token_times  # A language model's depends on its lengths and batch.
    if is_settled and len(ending) >= FEWEST_CALLS and shows_speed:
        second, tenth = np.percentile(ending, [2, 10]) / 1e9
        quickest_s = float(second), float(tenth)
    return ServerStep(
        rate=rate,
        tests={test.target: test for test in tests},
        requests=len(latency) + replies.unsent,
        seconds=replies.seconds,
        overloaded=replies.unsent > 0 or grown > _GROWN or is_beyond_peak,
        late={target: int(is_late.sum()) + replies.unsent for target, is_late in late.items()},
        bursts={target: burst(is_late) for target, is_late in late.items()},
        tail_bursts=tail_bursts(good),
        service={},
        peak=peak,
        offered=len(arrivals),
        spreads=[histogram_of(good), Histogram(), Histogram()],
        is_settled=is_settled,
        failures=replies.failures,
        client=replies.client,
        tokens=replies.tokens,
        tpot=histogram_of(replies.token_times["tpot"][~failed])
        if replies.token_times
        else Histogram(),
        missed={
            target: {name: int(is_over.sum()) for name, is_over in target.over(replies).items()}
            for target in late
            if isinstance(target, TokenTarget)
        },
        growth=grown,
        served=len(good) / span_s,
        flat_out=_flat_out(sent[~failed], good, slots) if shows_speed else 0,
        quickest_s=quickest_s,
        stalled={target: _stalled(sent, latency, target) for target in late if shows_speed},
        agreement=_agreement(np.where(failed, 2**62, _judged_time(replies, tests)), waits),
        crowded=ideal_queue.count_above(backlogs),
        late_crowded={
            target: ideal_queue.count_above(backlogs[is_late]) for target, is_late in late.items()
        },
    )


def _judged_time(replies: Replies, tests: Sequence[SequentialTest]) -> Times:
    """Return the time by which each request is late or not. Of two, it is the nearer its limit."""
    if not (tests and isinstance(target := tests[0].target, TokenTarget)):
        return replies.latency
    scaled = [replies.token_times[name] / limit for name, limit in target.limits_s.items()]
    nearest: Times = np.max(scaled, axis=0).astype(np.int64)
    return nearest


def _flat_out(arrivals: Times, latency: Times, slots: int) -> float:
    """Return the answers a second while more requests waited than were being served, or 0."""
    ends = np.sort(arrivals + latency)
    still_open = np.searchsorted(arrivals, ends) - np.arange(1, len(ends) + 1)
    gaps = np.diff(ends)[still_open[:-1] > 2 * slots]
    return 1e9 * len(gaps) / max(1, int(gaps.sum())) if len(gaps) >= FEWEST_CALLS else 0.0


def _stalled(arrivals: Times, latency: Times, target: Target) -> int:
    """Return how many requests were followed by no answer to any request, within a target."""
    ends = np.sort(arrivals + latency)
    return int((ends[np.searchsorted(ends, arrivals)] - arrivals > target.limit_s * 1e9).sum())


def _agreement(latency: Times, waits: Times) -> float:
    """Return the share of the slowest twentieth that also waited longest in the ideal queue."""
    if not (count := len(latency) // 20):
        return 0.0
    slowest = np.argsort(latency)[-count:]
    return float((waits[slowest] > np.sort(waits)[-count - 1]).mean())


def _growth(arrivals: Times, latency: Times, ideal: Times) -> list[float]:
    """Return how far the queue stayed above its start in each later part of a window.

    The unit is the root of the number of requests.
    """
    if len(arrivals) < _PARTS:
        return [0.0]
    excess = _open_requests(arrivals, latency) - _open_requests(arrivals, ideal)
    first, *later = np.array_split(excess, _PARTS)
    start = float(np.median(first)) + 1
    return [(int(part.min()) - start) / math.sqrt(len(arrivals)) for part in later]


def _open_requests(arrivals: Times, latency: Times) -> Times:
    """Return how many requests were open as each one arrived."""
    ended = np.searchsorted(np.sort(arrivals + latency), arrivals, side="right")
    return np.arange(len(arrivals)) - ended
