"""Finds the machines that are slower than others of their type with the same hardware."""

from __future__ import annotations

import math
from dataclasses import replace

from percore.capacity.host_slowdowns import current_peak
from percore.instance_types import best_case
from percore.instance_types.conditions import conditions
from percore.instance_types.pooling import MACHINE_SPREAD, MeasuredCase, PooledRate
from percore.instance_types.strictness import implies, target_of
from percore.results.models import Result
from percore.targets import Target


def marked(measured_cases: list[MeasuredCase], targets: list[Target]) -> list[MeasuredCase]:
    """Mark the cases of each machine that is slower than those which would give the rate.

    A weaker kind of figure is never pooled with a stronger one, so such a machine would be left
    out. Once it is marked, it counts as other hardware.
    """

    def machine(measured: MeasuredCase) -> str:
        return measured.machine or measured.file

    while pooled := best_case.best(measured_cases, targets):
        counted = set(map(machine, pooled.considered))
        results = [measured.result for measured in measured_cases if machine(measured) in counted]
        slower = {
            machine(measured): measured.file
            for measured in measured_cases
            if machine(measured) not in counted and not measured.slower_in
            if _has_a_lower_peak(measured, results) or _has_a_lower_limit(measured, pooled, targets)
        }
        if not slower:
            break
        measured_cases = [
            replace(measured, slower_in=slower.get(machine(measured), measured.slower_in))
            for measured in measured_cases
        ]
    return measured_cases


def _has_a_lower_peak(measured: MeasuredCase, results: list[Result]) -> bool:
    """Return whether a case was clearly slower than it was in any of these results."""
    peaks = [
        peak.mean
        for result in results
        for case in result.cases  # A result of `deploy` also has the case without its server.
        if case.id == measured.case.id and (peak := current_peak(case))
        if conditions(result, under_load=False) == conditions(measured.result, under_load=False)
    ]
    return measured.peak.mean < (1 - MACHINE_SPREAD) * min(peaks, default=0)


def _has_a_lower_limit(measured: MeasuredCase, pooled: PooledRate, targets: list[Target]) -> bool:
    """Return whether a case has the pooled set-up, but a limit well below the pooled rate."""
    is_chosen = any(
        measured.case.id in (used.case.id, used.result.deployed and used.result.deployed.case)
        and conditions(used.result, under_load=True) == conditions(measured.result, under_load=True)
        for used in pooled.considered
    )
    is_lower = any(
        (capacity.predicted or math.inf) < (1 - MACHINE_SPREAD) * pooled.rate.mean
        for capacity in measured.case.capacity
        for target in targets
        if implies(target, target_of(capacity))
    )
    return is_chosen and (is_lower or bool(best_case.misses(measured.case, targets)))
