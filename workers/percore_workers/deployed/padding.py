"""Checks requests, and chooses the shapes that their items run at."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from percore_workers.deployed.manifest import Requests
from percore_workers.inputs.padding import Arrays, Sizes, batched, padded, unpadded, with_rows
from percore_workers.inputs.shapes import Shapes


class BadRequest(Exception):
    """A request that the model cannot take. Its text is for the client."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


class RequestLayout:
    """The inputs of a model: their types, their batch axes, and the shapes that it is run at."""

    def __init__(self, example: Arrays, batch_axes: dict[str, int], requests: Requests) -> None:
        self.example, self.batch_axes, self._requests = example, batch_axes, requests
        self._padding = padding = requests["padding"]
        self._padded_axes = [(name, axis) for name, axis in padding["axes"]] if padding else []
        lengths = [(name, axis) for length in requests["lengths"] for name, axis in length["axes"]]
        self._free_axes = {*lengths, *batch_axes.items()}

    def checked(self, inputs: Arrays) -> Arrays:
        """Return a request's inputs in the model's own types, or raise BadRequest."""
        if set(inputs) != set(self.example):
            raise BadRequest(f"give the inputs {list(self.example)}, and not {list(inputs)}")
        arrays = {name: self._checked_input(name, inputs[name]) for name in self.example}
        counts = {arrays[name].shape[axis] for name, axis in self.batch_axes.items()}
        if len(counts) > 1 or 0 in counts:
            raise BadRequest("every input must have the same number of items, and at least one")
        if self._requests["single_items"] and counts - {1}:
            raise BadRequest("send one item in each request, as the outputs cannot be divided")
        for length in self._requests["lengths"]:
            sizes = {name: arrays[name].shape[axis] for name, axis in length["axes"]}
            if len({arrays[name].shape[axis] for name, axis in length["axes"]}) > 1:
                raise BadRequest(
                    f"{length['name']} must be the same in every input, and is {sizes}"
                )
            size, least, most = max(sizes.values()), length["least"], length["most"]
            if size < least or (most and size > most):
                bound = f"at least {least}" if size < least else f"at most {most}"
                raise BadRequest(f"{length['name']} must be {bound}, and is {size}")
        self.call_for([arrays])
        return arrays

    def item_count(self, arrays: Arrays) -> int:
        """Return the number of items in a request."""
        return next((arrays[name].shape[axis] for name, axis in self.batch_axes.items()), 1)

    def items_of(self, arrays: Arrays) -> list[Arrays]:
        """Split a request into its items, each of which keeps the batch axis."""
        if (count := self.item_count(arrays)) == 1:
            return [arrays]
        return [with_rows(arrays, self.batch_axes.items(), [row]) for row in range(count)]

    def kind_of(self, item: Arrays) -> tuple[Any, ...]:
        """Return what items must have in common to share a call.

        That is every size that is not padded, and the value of any input with no batch axis.
        """
        shared = [repr(item[name].tolist()) for name in item if name not in self.batch_axes]
        sizes = self._sizes(_shapes(item))
        return *shared, *(size for axis, size in sizes.items() if axis not in self._padded_axes)

    def call_for(self, items: Sequence[Arrays]) -> tuple[int, Sizes]:
        """Return the task that runs some items of one kind, and the sizes to pad them to."""
        item_sizes = [self._sizes(_shapes(item)) for item in items]
        longest = {axis: max(sizes[axis] for sizes in item_sizes) for axis in item_sizes[0]}
        for call in self._requests["fixed_calls"]:
            sizes = self._sizes(call["shapes"])
            if all(
                size <= sizes[axis] if axis in self._padded_axes else size == sizes[axis]
                for axis, size in longest.items()
            ):
                return call["task"], {axis: sizes[axis] for axis in self._padded_axes}
        if self._requests["takes_any_length"]:
            return -1, {axis: longest[axis] for axis in self._padded_axes}
        shapes = [call["shapes"] for call in self._requests["fixed_calls"]]
        allowed = f"at most {shapes[-1]}" if self._padding else " or ".join(map(str, shapes))
        raise BadRequest(f"apart from the number of items, the shapes must be {allowed}")

    def feed(self, items: Sequence[Arrays], sizes: Sizes, count: int) -> Arrays:
        """Return a call's inputs: the items padded to some sizes, the last repeated to `count`."""
        if self._padding:
            items = [padded(item, sizes, self._padding) for item in items]
        items = [*items, *[items[-1]] * (count - len(items))]
        return batched(items, self.batch_axes)

    def answer(self, outputs: Arrays, item: Arrays, sizes: Sizes) -> Arrays:
        """Return the outputs of an item that was padded to some sizes, as they would be alone."""
        return unpadded(outputs, item, sizes, self._padding) if self._padding else outputs

    def _checked_input(self, name: str, value: Any) -> Any:
        example = self.example[name]
        array = _converted(name, np.asarray(value), example.dtype)
        wanted = [
            None if (name, axis) in self._free_axes else size
            for axis, size in enumerate(example.shape)
        ]
        fits = all(size in (None, given) for size, given in zip(wanted, array.shape))
        if array.ndim != example.ndim or not fits:
            sizes = ", ".join("*" if size is None else str(size) for size in wanted)
            raise BadRequest(f"'{name}' must have the shape [{sizes}], and not {list(array.shape)}")
        if array.size and name in self._requests["ranges"]:
            low, high = self._requests["ranges"][name]
            for value in (int(array.max()), int(array.min())):
                if not low <= value <= high:
                    raise BadRequest(f"'{name}' must be from {low} to {high}, and holds {value}")
        return array

    def _sizes(self, shapes: Shapes) -> Sizes:
        """Return the size of every axis that is no batch axis."""
        return {
            (name, axis): size
            for name in self.example
            for axis, size in enumerate(shapes[name])
            if axis != self.batch_axes.get(name)
        }


def _shapes(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def _converted(name: str, array: Any, dtype: Any) -> Any:
    """Return an input in the model's type. Raise BadRequest if that would change a whole number."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "iub" and dtype.kind in "iub":
        if np.array_equal(converted := array.astype(dtype), array):
            return converted
        raise BadRequest(f"'{name}' has values that {dtype} cannot hold")
    # An empty list has no type, and numbers that are not finite come as text.
    casts_freely = not array.size or (dtype.kind == "f" and _has_text(array))
    try:
        return array.astype(dtype, casting="unsafe" if casts_freely else "same_kind")
    except (TypeError, ValueError, OverflowError):
        given = "text" if _has_text(array) else array.dtype
        raise BadRequest(f"'{name}' must be an array of {dtype}, and not of {given}") from None


def _has_text(array: Any) -> bool:
    """Return whether an array has text, and nothing else but numbers. numpy reads None as NaN."""
    if array.dtype != object:
        return bool(array.dtype.kind == "U")
    kinds = set(map(type, array.ravel()))
    return str in kinds and kinds <= {str, int, float}
