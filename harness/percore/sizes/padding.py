"""From the sizes of items to the shapes of the calls that they are batched and padded into."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from percore.results.sizes import CallShapes, Sizes
from percore.sizes import mix

Shapes = Sequence[Sequence[int]]

ONE_SHAPE = CallShapes(shapes=[[]], of_calls=[1], of_items=[1], bands=[0])
_MOST_SINGLE_BANDS = 8  # Beyond this many shapes, a band of latencies spans a doubling of size.
_DRAWN_ITEMS, _DRAWN_BATCHES = 4_000_000, 200_000


def call_shapes(sizes: Sizes, buckets: Shapes, mixed_batch: int) -> CallShapes:
    """Return the shapes of calls, with or without buckets.

    `mixed_batch` is the number of items whose longest sets a call's shape: the batch if items are
    taken as they arrive, and 1 if a batch holds one bucket.
    """
    shapes = [list(shape) for shape in buckets or sizes.values]
    if (np.diff(shapes, axis=0) >= 0).all():
        of_items = shares_of(sizes, shapes)
        of_calls = shares_of_longest(of_items, mixed_batch)
    else:
        shapes, of_items, of_calls = _unordered(sizes, mixed_batch)
    return CallShapes(
        shapes=shapes,
        of_items=_rounded(of_items),
        of_calls=_rounded(of_calls),
        bands=_bands(shapes),
    )


def shares_of(sizes: Sizes, shapes: Shapes) -> NDArray[np.float64]:
    """Return the share of the items for which each shape is the first that holds them."""
    holds = (np.array(sizes.values)[:, None] <= np.array(shapes)).all(axis=2)
    shares = np.bincount(holds.argmax(axis=1), sizes.shares, len(shapes))
    return np.asarray(shares / shares.sum())


def shares_of_longest(of_items: NDArray[np.float64], batch: int) -> NDArray[np.float64]:
    """Return the probability of each nested shape being the one that a batch is padded to."""
    return np.diff(np.minimum(np.cumsum(of_items), 1) ** batch, prepend=0)


def padding(sizes: Sizes, calls: CallShapes) -> float:
    """Return the share of the positions of full calls that is padding."""
    computed = float(np.average(mix.positions(calls.shapes), weights=calls.of_calls))
    return max(0.0, round(1 - mix.mean_positions(sizes) / computed, 6))


def _unordered(
    sizes: Sizes, batch: int
) -> tuple[list[list[int]], NDArray[np.float64], NDArray[np.float64]]:
    """Return the shapes and shares for sizes of which some are taller, and others wider.

    A batch is then as tall as its tallest item and as wide as its widest, and no formula is short.
    """
    of_batches = sizes
    if batch > 1:
        count = max(100, min(_DRAWN_BATCHES, _DRAWN_ITEMS // batch))
        shares = np.array(sizes.shares) / sum(sizes.shares)
        drawn = np.random.default_rng(0).choice(sizes.values, (count, min(batch, 4096)), p=shares)
        most = max(len(sizes.values), 16)
        of_batches = mix.of(sizes.dimensions, drawn.max(axis=1), np.ones(count), most)
    distinct = {*map(tuple, [*sizes.values, *of_batches.values, mix.largest(sizes)])}
    shapes = [list(shape) for shape in sorted(distinct, key=lambda size: (math.prod(size), size))]
    return shapes, shares_of(sizes, shapes), shares_of(of_batches, shapes)


def _rounded(shares: NDArray[np.float64]) -> list[float]:
    return [round(share, 10) for share in shares.tolist()]


def _bands(shapes: Shapes) -> list[int]:
    if len(shapes) <= _MOST_SINGLE_BANDS:
        return list(range(len(shapes)))
    doublings = np.ceil(np.log2(mix.positions(shapes)))
    bands: list[int] = np.unique(doublings, return_inverse=True)[1].tolist()
    return bands
