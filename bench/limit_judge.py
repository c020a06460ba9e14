"""Checks a rate against a p99 target, and finds a server's limit. It uses nothing of percore.

The limit is where 1% of all requests are late or fail. Windows of load step up or down until they
cross it, and then follow a curve through all the load so far. They take turns with those at the
rate to check, so that both meet the same host.

On a shared host most late requests come in a few slow periods, which count in full. The rate at
which half of the windows pass would be well above the limit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Send = Callable[[Sequence[float]], Sequence[float]]  # It turns arrival times into latencies.
_ALLOWED = 0.01
_WINDOW_S, _FEWEST_REQUESTS = 9.0, 200
_STEP = 1.12
# The odds of being late grow as one of these powers of the rate. With a flatter curve, one stall
# would move the limit far below every rate that was tried.
_POWERS = np.geomspace(16, 100, 14)[:, None]
_CHECKS = 4  # The rate to check is sent in so many pieces.
_MORE_WINDOWS = 4  # So many may be added while all the windows lie on one side of the limit.


@dataclass(frozen=True)
class Verdict:
    """What was seen at the rate to check, and the limit, which is NaN if no load crossed it."""

    p99_s: float
    late: int
    requests: int
    limit: float
    windows: list[tuple[float, int, int]]  # Each has a rate, the late requests and all of them.


def judge(
    send: Send,
    rate: float,
    target_s: float,
    peak: float,
    seed: int = 0,
    check_s: float = 52,
    search_s: float = 92,
) -> Verdict:
    """Send plain Poisson arrivals at a rate for `check_s`, and seek the limit for `search_s`."""
    random, checked = np.random.default_rng(seed), list[Floats]()
    windows: list[tuple[float, int, int]] = []
    tried, spent_s, more = min(1.25 * rate, 0.9 * peak), 0.0, _MORE_WINDOWS

    def check_up_to(pieces: float) -> None:
        while len(checked) < min(pieces, _CHECKS):
            gaps = random.exponential(1 / rate, math.ceil(rate * check_s / _CHECKS))
            checked.append(np.array(send(np.cumsum(gaps).tolist())))

    def limit() -> float:
        latencies = np.concatenate(checked)
        return _crossing([*windows, (rate, int((latencies > target_s).sum()), len(latencies))])

    verdicts: set[bool] = set()
    while spent_s < search_s or (len(verdicts) < 2 and (more := more - 1) >= 0):
        check_up_to(_CHECKS * (spent_s + 1) / search_s)
        count = max(_FEWEST_REQUESTS, round(tried * _WINDOW_S))
        latencies = np.array(send(_usual_arrivals(random, tried, count, peak).tolist()))
        windows.append((tried, int((latencies > target_s).sum()), count))
        verdicts.add(windows[-1][1] <= _ALLOWED * count)
        spent_s += count / tried
        if len(verdicts) == 2:
            tried = limit()
        else:
            tried *= _STEP if True in verdicts else 1 / _STEP
    check_up_to(_CHECKS)
    latencies = np.concatenate(checked)
    late, p99_s = int((latencies > target_s).sum()), np.quantile(latencies, 0.99, method="lower")
    found = limit() if len(verdicts) == 2 else math.nan
    return Verdict(float(p99_s), late, len(latencies), found, windows)


def _crossing(windows: list[tuple[float, int, int]]) -> float:
    """Return the rate at which the likeliest logistic curve of the late share passes 1%."""
    rates, late, requests = np.array(windows).T
    limits = np.geomspace(rates.min() / _STEP, rates.max() * _STEP, 400)
    log_odds = math.log(_ALLOWED / (1 - _ALLOWED)) + _POWERS * np.log(rates / limits[:, None, None])
    fit = (late * log_odds - requests * np.logaddexp(0, log_odds)).sum(axis=-1)
    return float(limits[fit.max(axis=1).argmax()])


def _usual_arrivals(random: np.random.Generator, rate: float, count: int, peak: float) -> Floats:
    """Return a window of Poisson arrivals whose worst 1% are as crowded as in an endless stream.

    Most brief windows hold none of the rare bursts that set a p99, and would flatter the server.
    """

    def p99_of_waits(gaps: Floats) -> Floats:
        work = np.cumsum(min(1 / peak, 0.9 / rate) - gaps, axis=-1)
        waits = work - np.minimum(0, np.minimum.accumulate(work, axis=-1))
        found: Floats = np.quantile(waits, 1 - _ALLOWED, axis=-1)
        return found

    usual = p99_of_waits(random.exponential(1 / rate, 300_000))
    draws = random.exponential(1 / rate, (100, count))
    arrivals: Floats = np.cumsum(draws[abs(p99_of_waits(draws) - usual).argmin()])
    return arrivals
