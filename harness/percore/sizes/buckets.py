"""Chooses the sizes at which to time a model, and then the buckets of least expected cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from percore.results.sizes import BucketChoice, Sizes
from percore.sizes import mix, padding
from percore.sizes.padding import Shapes

_COMMON = 0.05  # A size with this share of the items is a candidate, however odd it is.
_NOT_A_POWER = 1.15


def candidates(sizes: Sizes, most: int, mixed_batch: int) -> list[list[int]]:
    """Return up to `most` nested shapes to time, of which the last holds every item.

    Only these can be chosen, so nothing is assumed of the cost between them. Accelerators' costs
    step up just after round numbers, so the candidates are round: the rounder, the fewer they are.
    """
    reach, top = np.maximum.accumulate(sizes.values), mix.largest(sizes)
    shapes = {*map(tuple, reach.tolist())}
    for per_doubling in (8, 4, 2):
        if len(shapes) > most:
            common = reach[np.array(sizes.shares) >= _COMMON]
            rounded = np.minimum(_rounded_up(reach, per_doubling), top)
            shapes = {*map(tuple, [*rounded.tolist(), *common.tolist()])}
    nested = np.unique(np.maximum.accumulate(sorted(shapes)), axis=0).tolist()
    # Of those, it keeps the best for a cost that follows the size, and favours powers of two.
    positions = mix.positions(nested)
    guessed = np.where(np.log2(positions) % 1, _NOT_A_POWER * positions, positions)
    kept, _ = cheapest(sizes, nested, guessed.tolist(), most, mixed_batch)
    return nested if len(nested) <= most else kept


def cheapest(
    sizes: Sizes, shapes: Shapes, costs: Sequence[float], count: int, mixed_batch: int
) -> tuple[list[list[int]], float]:
    """Return at most `count` of some nested shapes, with the least expected cost of a call.

    The last shape is always one of them. The answer is exact, by dynamic programming.
    """
    of_calls = padding.shares_of_longest(padding.shares_of(sizes, shapes), mixed_batch)
    within = np.cumsum(of_calls).tolist()
    # For each shape: the least cost of the calls that it holds, if it is the last of the buckets.
    best = [
        (share * cost, [last]) for last, (share, cost) in enumerate(zip(within, costs, strict=True))
    ]
    for _ in range(count - 1):
        fewer = list(best)
        for last, cost in enumerate(costs):
            for before, (spent, chosen) in enumerate(fewer[:last]):
                total = spent + (within[last] - within[before]) * cost
                if total < best[last][0] * (1 - 1e-9):
                    best[last] = total, [*chosen, last]
    total, chosen = best[-1]
    return [list(shapes[index]) for index in chosen], total


def choose(
    sizes: Sizes, shapes: Shapes, seconds: Sequence[float], count: int, mixed_batch: int
) -> tuple[list[list[int]], BucketChoice]:
    """Return the best buckets among some shapes that were timed, and the record of the choice."""
    chosen, cost = cheapest(sizes, shapes, seconds, count, mixed_batch)
    more, lower_cost = cheapest(sizes, shapes, seconds, count + 1, mixed_batch)
    return chosen, BucketChoice(
        sizes=[list(shape) for shape in shapes],
        call_ms=[float(f"{call_s * 1e3:.5g}") for call_s in seconds],
        gain_of_one_more=cost / lower_cost,
        with_one_more=more,
    )


def _rounded_up(sizes: NDArray[np.int64], per_doubling: int) -> NDArray[np.int64]:
    """Round up to one of so many equal steps in each doubling: with 2, to 16, 24, 32, 48, 64."""
    steps = np.maximum(1, 2 ** np.floor(np.log2(sizes)) // per_doubling)
    rounded: NDArray[np.int64] = (np.ceil(sizes / steps) * steps).astype(np.int64)
    return rounded
