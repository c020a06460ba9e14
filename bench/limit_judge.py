"""Checks a rate against a p99 target, and finds a server's limit. It uses nothing of percore.

The limit is where 1% of all requests are late or fail. Windows of load step up and down around it,
in turn with those at the rate to check, so that both meet the same host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

Floats = NDArray[np.float64]
Send = Callable[[Sequence[float]], Sequence[float]]  # It turns arrival times into latencies.
_ALLOWED = 0.01
_WINDOW_S, _FEWEST_REQUESTS = 9.0, 200
_FIRST_STEP, _LEAST_STEP = 1.12, 1.04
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
    tried, step, spent_s, more = min(1.25 * rate, 0.9 * peak), _FIRST_STEP, 0.0, _MORE_WINDOWS

    def check_up_to(pieces: float) -> None:
        while len(checked) < min(pieces, _CHECKS):
            gaps = random.exponential(1 / rate, math.ceil(rate * check_s / _CHECKS))
            checked.append(np.array(send(np.cumsum(gaps).tolist())))

    verdicts: list[bool] = []
    while spent_s < search_s or (len(set(verdicts)) < 2 and (more := more - 1) >= 0):
        check_up_to(_CHECKS * (spent_s + 1) / search_s)
        count = max(_FEWEST_REQUESTS, round(tried * _WINDOW_S))
        latencies = np.array(send(_usual_arrivals(random, tried, count, peak).tolist()))
        windows.append((tried, int((latencies > target_s).sum()), count))
        verdicts.append(windows[-1][1] <= _ALLOWED * count)
        if len(set(verdicts[-2:])) == 2:
            step = max(_LEAST_STEP, math.sqrt(step))
        spent_s += count / tried
        tried *= step if verdicts[-1] else 1 / step
    check_up_to(_CHECKS)
    latencies = np.concatenate(checked)
    late, p99_s = int((latencies > target_s).sum()), np.quantile(latencies, 0.99, method="lower")
    limit = _crossing([*windows, (rate, late, len(latencies))])
    return Verdict(float(p99_s), late, len(latencies), limit, windows)


def _crossing(windows: list[tuple[float, int, int]]) -> float:
    """Return the rate at which a rising curve through the windows' late shares passes 1%."""
    tried, *counts = np.array(windows).T
    rates, places = np.unique(tried.round(6), return_inverse=True)
    late, requests = (np.bincount(places, count) for count in counts)
    fit = isotonic_regression(late / requests, weights=requests)
    blocks = [slice(*ends) for ends in zip(fit.blocks, fit.blocks[1:], strict=False)]
    if not (over := [block for block in blocks if fit.x[block.start] > _ALLOWED]):
        return math.nan
    if not (first := over[0].start):
        return math.nan
    # A share of 0 has no logarithm, so it stands for a quarter of what is allowed.
    shares = np.log([max(fit.x[first - 1], _ALLOWED / 4), fit.x[first]])
    above = np.average(rates[over[0]], weights=requests[over[0]])
    return float(np.interp(math.log(_ALLOWED), shares, [rates[first - 1], above]))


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
