"""Which case answers each latency target, for the words and the charts alike."""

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
    return [max(answers, key=_merit) for answers in rivals.values()]


def _merit(answer: Answer) -> tuple[bool, float, float]:
    _, capacity = answer
    return capacity.confirmed, capacity.rate or 0, -(capacity.floor_ms or 0)


def misses_a_target(result: Result) -> bool:
    """Return whether some model has a latency target that none of its cases meets at any rate."""
    for cases in result.by_model().values():
        capacities = [capacity for case in cases for capacity in case.capacity]
        if {c.target for c in capacities} - {c.target for c in capacities if c.rate}:
            return True
    return False
