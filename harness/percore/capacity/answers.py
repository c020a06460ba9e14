"""Picks the best case for each latency target, for both the text and the charts of a report."""

from __future__ import annotations

from collections.abc import Iterable

from percore.results.models import Capacity, Case, Result

Answer = tuple[Case, Capacity]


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


def misses_a_target(result: Result) -> bool:
    """Return whether some model has a latency target that none of its cases meets at any rate."""
    for cases in result.by_model().values():
        capacities = [capacity for case in cases for capacity in case.capacity]
        met = {capacity.target for capacity in capacities if capacity.rate}
        if any(capacity.target not in met for capacity in capacities):
            return True
    return False
