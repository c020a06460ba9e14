"""Pads items and joins them into a batch, and takes the padding off their outputs."""

from __future__ import annotations

from typing import Any, Dict, Iterable, Sequence, Tuple, TypedDict

import numpy as np

from percore_workers.inputs.declared import Axis

Arrays = Dict[str, Any]
Sizes = Dict[Tuple[str, int], int]  # It has a size for each of some axes of the inputs.


class Padding(TypedDict):
    """A way of padding that was seen to leave a model's answers as they are."""

    axes: list[Axis]
    at_start: bool
    fill: dict[str, float]  # Any other input is padded with zeros.
    # For each output: those of its axes that grow with the padding, each with the input's axis.
    outputs: dict[str, list[tuple[int, Axis]]]


def padded(item: Arrays, sizes: Sizes, padding: Padding) -> Arrays:
    """Return an item that is padded to some sizes."""
    item = dict(item)
    for (name, axis), size in sizes.items():
        array = item[name]
        if added := size - array.shape[axis]:
            shape = [*array.shape[:axis], added, *array.shape[axis + 1 :]]
            filler = np.full(shape, padding["fill"].get(name, 0), array.dtype)
            parts = [filler, array] if padding["at_start"] else [array, filler]
            item[name] = np.concatenate(parts, axis)
    return item


def batched(items: Sequence[Arrays], batch_axes: dict[str, int]) -> Arrays:
    """Return the feed that holds some items of one shape. Other inputs are the first item's."""
    joined = {
        name: np.concatenate([item[name] for item in items], axis)
        for name, axis in batch_axes.items()
    }
    return {**items[0], **joined}


def with_rows(feed: Arrays, axes: Iterable[Axis], rows: Sequence[int]) -> Arrays:
    """Return the feed with only those rows along each of its batch axes."""
    fewer = dict(feed)
    for name, axis in axes:
        fewer[name] = np.take(fewer[name], rows, axis)
    return fewer


def unpadded(outputs: Arrays, item: Arrays, sizes: Sizes, padding: Padding) -> Arrays:
    """Return the outputs of an item that was padded to some sizes, without the padded positions."""
    outputs = dict(outputs)
    for output in outputs.keys() & padding["outputs"].keys():
        for output_axis, (name, axis) in padding["outputs"][output]:
            if added := sizes[name, axis] - item[name].shape[axis]:
                kept = slice(added, None) if padding["at_start"] else slice(-added)
                outputs[output] = outputs[output][(*[slice(None)] * output_axis, kept)]
    return outputs
