"""Makes a distribution of sizes from counts, and describes one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from percore.results.sizes import Sizes

# This is every length that most text encoders take. Beyond it, a size stands for its neighbours.
MOST_SIZES = 512


def of(
    dimensions: Sequence[str], values: ArrayLike, weights: ArrayLike, most: int = MOST_SIZES
) -> Sizes:
    """Return the distribution in which each value has its weight. A value may occur many times."""
    amounts = np.asarray(weights, float)
    sizes = np.asarray(values, np.int64).reshape(len(amounts), -1)[amounts > 0]
    order = np.lexsort([*sizes.T[::-1], positions(sizes)])
    sizes = sizes[order]
    firsts = np.flatnonzero(np.append(True, (sizes[1:] != sizes[:-1]).any(axis=1)))
    sizes, shares = sizes[firsts], np.add.reduceat(amounts[amounts > 0][order], firsts)
    if len(sizes) > most:
        sizes, shares = _representatives(sizes, shares, most)
    # Rounding makes weights and the observations that they count into the same distribution.
    rounded = [float(f"{share:.9g}") for share in shares / shares.sum()]
    return Sizes(dimensions=list(dimensions), values=sizes.tolist(), shares=rounded)


def thinned(sizes: Sizes, most: int) -> Sizes:
    """Return a distribution like this one, of at most so many sizes."""
    if len(sizes.values) <= most:
        return sizes
    return of(sizes.dimensions, sizes.values, sizes.shares, most)


def independent(first: Sizes, second: Sizes) -> Sizes:
    """Return the joint distribution of dimensions that vary independently."""
    values = [left + right for left in first.values for right in second.values]
    shares = np.outer(first.shares, second.shares).ravel()
    return of(first.dimensions + second.dimensions, values, shares)


def positions(values: ArrayLike) -> NDArray[np.float64]:
    """Return the product of each size's dimensions."""
    products: NDArray[np.float64] = np.asarray(values, float).prod(axis=1)
    return products


def mean_positions(sizes: Sizes) -> float:
    """Return the positions of an average item."""
    return float(np.average(positions(sizes.values), weights=sizes.shares))


def largest(sizes: Sizes) -> list[int]:
    """Return the smallest shape that holds every item."""
    return [max(dimension) for dimension in zip(*sizes.values, strict=True)]


def smallest(sizes: Sizes) -> list[int]:
    """Return the least size of each dimension."""
    return [min(dimension) for dimension in zip(*sizes.values, strict=True)]


def same(first: Sizes | None, second: Sizes | None) -> bool:
    """Return whether two distributions are equal, whatever their dimensions are called.

    Dimensions are paired by name if both have the same names, and otherwise by their order.
    """
    if first is None or second is None:
        return first is second
    order = list(range(len(second.dimensions)))
    if set(first.dimensions) == set(second.dimensions):
        order = [second.dimensions.index(name) for name in first.dimensions]
    ours = dict(zip(map(tuple, first.values), first.shares, strict=True))
    theirs = {
        tuple(size[index] for index in order): share
        for size, share in zip(second.values, second.shares, strict=True)
    }
    return ours.keys() == theirs.keys() and all(
        math.isclose(ours[size], theirs[size], rel_tol=1e-6) for size in ours
    )


def described(sizes: Sizes) -> str:
    """Describe each dimension in a few words: `sequence_length 5 to 80 (mean 12.5)`."""
    means = np.average(sizes.values, axis=0, weights=sizes.shares)
    return ", ".join(
        f"{name} {low:,}" if low == high else f"{name} {low:,} to {high:,} (mean {mean:,.1f})"
        for name, low, high, mean in zip(
            sizes.dimensions, smallest(sizes), largest(sizes), means, strict=True
        )
    )


def _representatives(
    sizes: NDArray[np.int64], shares: NDArray[np.float64], most: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Replace each run of neighbouring sizes by the one that is nearest to their mean.

    Runs are short where the items are many, and where they are large, so that rare long items keep
    their part of the work. The largest size of each dimension is kept, since buckets must hold it.
    Where no size is at a run's mean, the two that are kept on either side of it share the run.
    """
    extremes = np.unique(sizes.argmax(axis=0))
    rest = np.delete(np.arange(len(sizes)), extremes)
    rest_positions, rest_shares = positions(sizes[rest]), shares[rest]
    work = rest_shares * rest_positions
    edges = np.cumsum(rest_shares / rest_shares.sum() + work / work.sum()) / 2
    runs = max(1, most - len(extremes))
    _, firsts = np.unique(np.minimum(edges * runs, runs - 1).astype(int), return_index=True)
    totals = np.add.reduceat(rest_shares, firsts)
    means = np.add.reduceat(work, firsts) / totals
    members = np.split(rest, firsts[1:])
    kept = np.union1d(_nearest(positions(sizes), members, means, extremes), extremes)
    kept_shares = np.where(np.isin(kept, extremes), shares[kept], 0)
    kept_positions = positions(sizes[kept])
    for run, total, mean in zip(members, totals, means, strict=True):
        place = int(np.flatnonzero((kept >= run[0]) & ~np.isin(kept, extremes))[0])
        moved = 0.0
        if (other := _neighbour_beyond(kept_positions, place, mean)) is not None:
            gap = kept_positions[other] - kept_positions[place]
            moved = total * (mean - kept_positions[place]) / gap
            kept_shares[other] += moved
        kept_shares[place] += total - moved
    return sizes[kept], kept_shares


def _nearest(
    ordered: NDArray[np.float64],
    runs: list[NDArray[np.intp]],
    means: NDArray[np.float64],
    extremes: NDArray[np.intp],
) -> list[int]:
    """Return each run's member that is nearest to its mean, so that they span all the means."""
    chosen = [
        int(run[np.abs(ordered[run] - mean).argmin()])
        for run, mean in zip(runs, means, strict=True)
    ]
    if ordered[chosen[0]] > means[0]:
        chosen[0] = int(max(runs[0][ordered[runs[0]] <= means[0]], default=chosen[0]))
    if ordered[[chosen[-1], *extremes]].max() < means[-1]:
        above = int(min(runs[-1][ordered[runs[-1]] >= means[-1]], default=chosen[-1]))
        chosen = [*(chosen[:-1] or chosen), above]
    return chosen


def _neighbour_beyond(ordered: NDArray[np.float64], place: int, mean: float) -> int | None:
    """Return the place of the nearest value on the other side of a mean, if one is needed."""
    if math.isclose(ordered[place], mean):
        return None
    beyond = np.flatnonzero((ordered - mean) * (ordered[place] - mean) < 0)
    return int(beyond[np.abs(ordered[beyond] - mean).argmin()]) if len(beyond) else None
