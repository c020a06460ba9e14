"""Pads an item's inputs, and takes the padding off its outputs."""

from __future__ import annotations

from typing import Any, Dict, Tuple, TypedDict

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


def unpadded(outputs: Arrays, item: Arrays, sizes: Sizes, padding: Padding) -> Arrays:
    """Return the outputs of an item that was padded to some sizes, without the padded positions."""
    outputs = dict(outputs)
    for output in outputs.keys() & padding["outputs"].keys():
        for output_axis, (name, axis) in padding["outputs"][output]:
            if added := sizes[name, axis] - item[name].shape[axis]:
                kept = slice(added, None) if padding["at_start"] else slice(-added)
                outputs[output] = outputs[output][(*[slice(None)] * output_axis, kept)]
    return outputs
