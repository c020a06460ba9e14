"""Divides cores between parts, from the requests that one core serves for each."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations


def best_division(per_core: Sequence[float], cores: int) -> list[int]:
    """Allocate cores to maximise the slowest model's request rate."""
    counts = [1] * len(per_core)
    while sum(counts) < cores:
        counts[min(range(len(counts)), key=lambda part: counts[part] * per_core[part])] += 1
    return counts


def runner_up(per_core: Sequence[float], counts: Sequence[int]) -> list[int] | None:
    """Return the best division that moves one core, since a part need not scale in proportion."""
    moves = [
        [count + (part == to) - (part == away) for part, count in enumerate(counts)]
        for away, to in permutations(range(len(counts)), 2)
        if counts[away] > 1
    ]

    def slowest_rate(division: list[int]) -> float:
        return min(cores * rate for cores, rate in zip(division, per_core, strict=True))

    return max(moves, key=slowest_rate, default=None)
