"""Tests whether an item's outputs are the same in a batch as alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from percore_workers.checking.single_items import SingleItems, is_mask, sizes_of

if TYPE_CHECKING:
    from percore_workers.messages import BatchingReport


def test(model: SingleItems) -> BatchingReport:
    """Return each output's batch axis, or the reason that a batch cannot be divided by item."""
    item = model.resized(sizes_of(model.lengths, [length.short for length in model.lengths]))
    item = item if model.takes(item) else model.item
    other = {name: other_values(name, array) for name, array in item.items()}
    other = other if model.takes(other) else item
    count = model.fewest if model.fewest > 1 else 3
    feed = model.batch_of([item, *[other] * (count - 1)])
    if not model.batch_axes or (together := model.tried(feed)) is None:
        return {"axes": {}, "fault": None}  # It takes only one item, so none is ever beside it.
    expected = model.expected(item)
    axes: dict[str, int] = {}
    for name, shape in expected.shapes.items():
        array = together[name]
        fitting = [
            axis
            for axis, size in enumerate(array.shape)
            if size == count
            and shape == (*array.shape[:axis], model.fewest, *array.shape[axis + 1 :])
        ]
        if not fitting:
            return {"axes": {}, "fault": f"its output '{name}' has no row for each item"}
        for axis in fitting:
            rows = {**expected.outputs, name: array.take([0] * model.fewest, axis)}
            if expected.judge(rows)["status"] != "failed":
                axes.setdefault(name, axis)
        if name not in axes:
            fault = f"an item's output '{name}' depends on the other items of its batch"
            return {"axes": {}, "fault": fault}
    return {"axes": axes, "fault": None}


def other_values(name: str, array: Any) -> Any:
    """Return an input for another item, with values that are as valid but have another mean."""
    if is_mask(name, array) or not array.size:
        return array
    if array.dtype.kind == "f":
        return np.array(np.flip(array) / 4)
    return np.full_like(array, array.max()) if array.dtype.kind in "iu" else array
