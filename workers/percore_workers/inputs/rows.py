"""The user's real inputs as rows, each with its own size, from which batches are put together."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Sequence

import numpy as np

from percore_workers.inputs import feeds
from percore_workers.inputs.request import Request

FILE = "rows.npz"  # It has the form of a file for `--inputs`.
_UNBATCHED, _INDEX = "unbatched.npz", "rows.json"


def resized(array: Any, shape: Sequence[int]) -> Any:
    """Return an array in another shape: cut short, or padded with zeros, along each axis."""
    if array.shape == tuple(shape):
        return array
    result = np.zeros(shape, array.dtype)
    common = tuple(slice(min(size, wanted)) for size, wanted in zip(array.shape, shape))
    result[common] = array[common]
    return result


@dataclass
class Rows:
    """Arrays that hold every row, each padded at its end to the largest."""

    arrays: dict[str, Any]
    # The arrays that have no batch axis and differ between rows, along a new first axis.
    unbatched: dict[str, Any]
    batch_axes: dict[str, int]
    dimensions: list[str]
    axes: list[list[tuple[str, int]]]  # These are the axes that have each dimension.
    sizes: list[list[int]]  # These are each row's.

    @property
    def varying(self) -> list[str]:
        """The names of the arrays that differ from call to call."""
        return [*self.batch_axes, *self.unbatched]

    def unbatched_keys(self) -> list[tuple[bytes, ...]]:
        """Return a key for each row, which is equal where the arrays with no batch axis are."""
        stacks = self.unbatched.values()
        return [tuple(s[row, ...].tobytes() for s in stacks) for row in range(len(self.sizes))]

    def batch(self, rows: Sequence[int], sizes: Sequence[int]) -> dict[str, Any]:
        """Return some rows as one batch, padded to these sizes.

        An array with no batch axis is that of the first of them.
        """
        shapes = {name: list(array.shape) for name, array in self.arrays.items()}
        for axes, size in zip(self.axes, sizes):
            for name, axis in axes:
                shapes[name][axis] = size
        batch = dict(self.arrays)
        for name, axis in self.batch_axes.items():
            shapes[name][axis] = len(rows)
            batch[name] = resized(np.take(batch[name], rows, axis), shapes[name])
        for name, stack in self.unbatched.items():
            batch[name] = resized(stack[rows[0], ...], shapes[name])
        return batch

    def example(self, batch: int, sizes: Sequence[int]) -> dict[str, Any]:
        """Return a batch of the largest rows that fit these sizes, or else of the smallest."""
        row_sizes = np.array(self.sizes, np.int64).reshape(len(self.sizes), len(sizes))
        fitting = np.flatnonzero((row_sizes <= sizes).all(axis=1))
        largest_first = fitting[np.argsort(-row_sizes[fitting].prod(axis=1), kind="stable")]
        rows = largest_first if len(fitting) else [row_sizes.prod(axis=1).argmin()]
        return self.batch(np.resize(rows, batch).tolist(), sizes)

    def save(self, folder: str) -> None:
        """Write the rows into a folder."""
        np.savez(os.path.join(folder, FILE), **self.arrays)
        np.savez(os.path.join(folder, _UNBATCHED), **self.unbatched)
        with open(os.path.join(folder, _INDEX), "w") as file:
            json.dump([self.batch_axes, self.dimensions, self.axes, self.sizes], file)


@lru_cache(maxsize=1)
def load(folder: str) -> Rows:
    """Read the rows that were saved in a folder."""
    arrays = feeds.load_users(os.path.join(folder, FILE))
    unbatched = feeds.load_users(os.path.join(folder, _UNBATCHED))
    with open(os.path.join(folder, _INDEX)) as file:
        return Rows(arrays, unbatched, *json.load(file))


def real_inputs(request: Request) -> dict[str, Any]:
    """Return the user's own arrays for one call, by name. There are none without `--inputs`."""
    if request.rows:
        rows = load(request.rows)
        return rows.example(request.batch or 1, [request.sizes[name] for name in rows.dimensions])
    return feeds.load_users(request.inputs) if request.inputs else {}
