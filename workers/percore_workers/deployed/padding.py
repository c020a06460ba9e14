"""Turns requests into the calls that were measured, and the calls' outputs back into answers."""

from __future__ import annotations

from typing import Any, Collection, Dict, Sequence

import numpy as np

from percore_workers.inputs.row_files import ATTENTION_MASK

Arrays = Dict[str, Any]


class BadRequest(Exception):
    """A request that the model cannot take. Its text is for the client."""


class Layout:
    """The inputs of a model: their types, their batch axes, and the shapes that it is run at."""

    def __init__(
        self,
        example: Arrays,
        batch_axes: dict[str, int],
        padded_to: Sequence[dict[str, list[int]]],
        varies: bool,
        free_axes: Collection[tuple[str, int]],
    ) -> None:
        """Only `free_axes`, each an input's name and an index, may differ from the example's."""
        self.example, self.batch_axes = example, batch_axes
        self._padded_to, self._varies = padded_to, varies
        self._free_axes = {*free_axes, *batch_axes.items()}

    def checked(self, inputs: Arrays) -> Arrays:
        """Return a request's inputs in the model's own types, or raise BadRequest."""
        if set(inputs) != set(self.example):
            raise BadRequest(f"give the inputs {list(self.example)}, and not {list(inputs)}")
        arrays = {}
        for name, like in self.example.items():
            arrays[name] = _converted(name, np.asarray(inputs[name]), like.dtype)
            wanted = [
                None if (name, axis) in self._free_axes else size
                for axis, size in enumerate(like.shape)
            ]
            shape = arrays[name].shape
            if len(shape) != like.ndim or any(
                size not in (None, own) for own, size in zip(shape, wanted)
            ):
                sizes = ", ".join("*" if size is None else str(size) for size in wanted)
                raise BadRequest(f"'{name}' must have the shape [{sizes}], and not {list(shape)}")
        self._check_masks(arrays)
        counts = {arrays[name].shape[axis] for name, axis in self.batch_axes.items()}
        if len(counts) > 1 or 0 in counts:
            raise BadRequest("every input must have the same number of items, and at least one")
        self.shapes_for([arrays])
        return arrays

    def items_of(self, arrays: Arrays) -> list[Arrays]:
        """Split a request into its items, each of which keeps the batch axis."""
        count = next((arrays[name].shape[axis] for name, axis in self.batch_axes.items()), 1)
        return [
            {**arrays, **{n: arrays[n].take([i], axis) for n, axis in self.batch_axes.items()}}
            for i in range(count)
        ]

    def shared_part(self, item: Arrays) -> list[Any]:
        """Return an item's inputs that have no batch axis. Those of one call must be equal."""
        return [array.tolist() for name, array in item.items() if name not in self.batch_axes]

    def shapes_for(self, items: Sequence[Arrays]) -> tuple[int, dict[str, list[int]]]:
        """Return the smallest shapes that hold some items, and their place in `padded_to`."""
        longest = {
            name: [max(sizes) for sizes in zip(*(item[name].shape for item in items))]
            for name in self.example
        }
        for index, shapes in enumerate(self._padded_to):
            if all(own <= most for own, most in self._pairs(longest, shapes)):
                return index, shapes
        measured = {name: list(array.shape) for name, array in self.example.items()}
        is_measured = all(own == size for own, size in self._pairs(longest, measured))
        if not self._padded_to and (self._varies or is_measured):
            return -1, longest
        limit = "at most" if self._padded_to else "exactly"
        raise BadRequest(f"apart from the number of items, the shapes must be {limit} {measured}")

    def feed(self, items: Sequence[Arrays], shapes: dict[str, list[int]], count: int) -> Arrays:
        """Return a call's inputs: the items padded with zeros, the last repeated to `count`."""
        items = [*items, *[items[-1]] * (count - len(items))]
        feed = {}
        for name, shape in shapes.items():
            axis = self.batch_axes.get(name)
            each = [
                _padded(item[name], shape, axis) for item in items[: 1 if axis is None else None]
            ]
            feed[name] = each[0] if len(each) == 1 else np.concatenate(each, axis)
        return feed

    def _check_masks(self, arrays: Arrays) -> None:
        """Refuse a mask of another length than its tokens, which padding would hide."""
        for mask in filter(ATTENTION_MASK.search, arrays):
            measured = self.example[mask].shape
            like_it = [n for n, own in self.example.items() if n != mask and own.shape == measured]
            if like_it and all(arrays[name].shape != arrays[mask].shape for name in like_it):
                raise BadRequest(f"'{mask}' must have the same shape as '{like_it[0]}'")

    def _pairs(self, own: dict[str, list[int]], other: dict[str, list[int]]) -> list[Any]:
        """Return the two sizes of every axis that is no batch axis."""
        return [
            pair
            for name in own
            for axis, pair in enumerate(zip(own[name], other[name]))
            if axis != self.batch_axes.get(name)
        ]


def joined(parts: Sequence[Any], axis: int) -> Any:
    """Join the outputs of a request's items, which calls of different shapes may have given."""
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts))]
    return np.concatenate([_padded(part, shape, axis) for part in parts], axis)


def _converted(name: str, array: Any, dtype: Any) -> Any:
    """Return an input in the model's type. Raise BadRequest if that would change a whole number."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "iub" and dtype.kind in "iub":
        if np.array_equal(converted := array.astype(dtype), array):
            return converted
        raise BadRequest(f"'{name}' has values that {dtype} cannot hold")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise BadRequest(f"'{name}' must be an array of {dtype}, and not of {array.dtype}")
    return array.astype(dtype)


def _padded(array: Any, shape: Sequence[int], but_axis: int | None) -> Any:
    widths = [
        (0, 0 if axis == but_axis else size - own)
        for axis, (own, size) in enumerate(zip(array.shape, shape))
    ]
    return np.pad(array, widths) if any(after for _, after in widths) else array
