"""Picks the best case for each latency target, for both the text and the charts of a report."""

from __future__ import annotations

import math
from collections.abc import Iterable

from percore.results.models import Capacity, Case, Point, Result
from percore.targets import Target

Answer = tuple[Case, Capacity]
_UNDER_A_CLEAR_MISS = 0.9
_FEW = 2  # So many misses may be chance.


def best_capacities(cases: Iterable[Case]) -> list[Answer]:
    """Return the best case and its capacity, for each target under each kind of queue.

    A proven rate beats a higher one that is only predicted. If no case meets the target, the best
    is the one whose calls are shortest.
    """
    rivals: dict[tuple[str, str | None], list[Answer]] = {}
    for case in cases:
        for capacity in case.capacity:
            rivals.setdefault((capacity.target, case.queue), []).append((case, capacity))
    return [max(answers, key=_rank) for answers in rivals.values()]


def _rank(answer: Answer) -> tuple[bool, float, float]:
    _, capacity = answer
    return capacity.confirmed, capacity.rate or 0, -(capacity.floor_ms or 0)


def miss_bound(points: Iterable[Point], target: Target) -> float:
    """Return a rate that a limit is under, if some load was too much or had twice the misses."""
    rates = (
        point.rate
        for point in points
        if point.overloaded
        or point.late.get(str(target), 0) > max(_FEW, 2 * target.allowed * point.requests)
    )
    return _UNDER_A_CLEAR_MISS * min(rates, default=math.inf)


def misses_a_target(result: Result) -> bool:
    """Return whether some model has a latency target that none of its cases meets at any rate."""
    for cases in result.by_model().values():
        capacities = [capacity for case in cases for capacity in case.capacity]
        met = {capacity.target for capacity in capacities if capacity.rate}
        if any(capacity.target not in met for capacity in capacities):
            return True
    return False
