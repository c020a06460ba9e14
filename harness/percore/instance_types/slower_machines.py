"""Finds the machines that are slower than others of their type with the same hardware."""

from __future__ import annotations

import math
from dataclasses import replace

from percore.analysis.statistics import machines
from percore.capacity.host_slowdowns import current_peak
from percore.instance_types import best_case
from percore.instance_types.conditions import conditions
from percore.instance_types.pooling import MeasuredCase, PooledRate
from percore.results.models import Result


def marked(sources: list[MeasuredCase], limits_ms: dict[int, float]) -> list[MeasuredCase]:
    """Mark the cases of each machine that is slower than those which would give the rate.

    A weaker kind of figure is never pooled with a stronger one, so such a machine would be left
    out. Once it is marked, it counts as other hardware.
    """

    def machine(source: MeasuredCase) -> str:
        return source.machine or source.file

    while choice := best_case.best(sources, limits_ms):
        counted = set(map(machine, choice.considered))
        results = [source.result for source in sources if machine(source) in counted]
        slower = {
            machine(source): source.file
            for source in sources
            if machine(source) not in counted and not source.slower_in
            if _has_a_lower_peak(source, results) or _has_a_lower_limit(source, choice, limits_ms)
        }
        if not slower:
            break
        sources = [
            replace(source, slower_in=slower.get(machine(source), source.slower_in))
            for source in sources
        ]
    return sources


def _has_a_lower_peak(source: MeasuredCase, results: list[Result]) -> bool:
    """Return whether a case was clearly slower than it was in any of these results."""
    peaks = [
        peak.mean
        for result in results
        for case in result.cases  # A result of `deploy` also has the case without its server.
        if case.id == source.case.id and (peak := current_peak(case))
        if conditions(result, under_load=False) == conditions(source.result, under_load=False)
    ]
    found = source.case.throughput
    return bool(found and found.mean < (1 - machines.ODD) * min(peaks, default=0))


def _has_a_lower_limit(
    source: MeasuredCase, choice: PooledRate, limits_ms: dict[int, float]
) -> bool:
    """Return whether a case is a chosen set-up, and cannot nearly serve the chosen rate."""
    is_chosen = any(
        source.case.id in (used.case.id, used.result.deployed and used.result.deployed.case)
        and conditions(used.result, under_load=True) == conditions(source.result, under_load=True)
        for used in choice.considered
    )
    is_lower = any(
        (capacity.predicted or math.inf) < (1 - machines.ODD) * choice.rate.mean
        for capacity in source.case.capacity
        for percentile, limit in limits_ms.items()
        if (capacity.percentile or 100) <= percentile and (capacity.limit_ms or 0) >= limit
    )
    return is_chosen and (is_lower or bool(best_case.misses(source.case, limits_ms)))
