"""From the rates of a case's workers to the rate of the case, and the order of cases by it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from percore.results.models import Case


def total(case: Case, rates: Mapping[int, float]) -> float:
    """Return the throughput of some workers, from the rate of each by its index.

    The workers of one part add up. A request needs items of every part, so the part that runs
    out first sets the rate of the whole.
    """
    by_part: dict[int, float] = {}
    for index, rate in rates.items():
        part = case.workers[index].part
        by_part[part] = by_part.get(part, 0.0) + rate
    if not case.divides_workers:
        return min(by_part.values())
    return min(rate / case.parts[part].per_request for part, rate in by_part.items())


def fastest_first(cases: Iterable[Case]) -> list[Case]:
    """Return the cases by their throughput. Those that have none come last."""
    return sorted(cases, key=lambda case: -case.throughput.mean if case.throughput else 0)
