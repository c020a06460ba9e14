"""Pools the real load that several results sent to one set-up, as if one search had sent it."""

from __future__ import annotations

from collections.abc import Sequence

from percore.capacity.sequential_test import TO_PASS, SequentialTest
from percore.results.models import Case, Point
from percore.targets import Target


def proven_together(cases: Sequence[Case], target: Target) -> float:
    """Return the highest rate that the evidence of some cases proves when it is added up, or 0."""
    name = str(target)
    curves = [[point for point in case.curve if name in point.evidence] for case in cases]

    def passes(rate: float) -> bool:
        nearest = list(filter(None, (load_at(curve, rate) for curve in curves)))
        requests = sum(point.requests for point in nearest)
        late = sum(point.late[name] for point in nearest)
        evidence = sum(point.evidence[name] for point in nearest)
        return evidence > TO_PASS and SequentialTest(target, 0, 1).is_enough(requests, late)

    return max(filter(passes, {point.rate for curve in curves for point in curve}), default=0)


def load_at(points: Sequence[Point], rate: float) -> Point | None:
    """Return the point at a rate, or else the nearest above it."""
    above = [point for point in points if point.rate >= rate]
    return min(above, key=lambda point: (point.rate, -point.requests), default=None)
