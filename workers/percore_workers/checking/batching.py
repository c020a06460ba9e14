"""Tests whether an item's outputs are the same in a batch as alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from percore_workers.checking import compare
from percore_workers.checking.single_items import Expected, SingleItems, is_mask
from percore_workers.inputs.padding import Arrays

if TYPE_CHECKING:
    from percore_workers.messages import BatchingReport

# Smaller neighbours move a mean over the batch, and larger ones a maximum, as in dynamic int8.
# Negative ones change how much a detector finds.
_SCALES = (1 / 4, 100, -1)


def test(model: SingleItems) -> BatchingReport:
    """Return each output's batch axis, or the reason that a batch cannot be divided by item."""
    item = model.item
    count = model.fewest if model.fewest > 1 else 3
    if not model.batch_axes or (copies := model.tried(model.batch_of([item] * count))) is None:
        return {"axes": {}, "fault": None}  # It takes only one item, so none is ever beside it.
    others = (other_item(item, scale) for scale in _SCALES)
    mixed = [model.tried(model.batch_of([item, *[other] * (count - 1)])) for other in others]
    alone = model.expected(item)
    axes: dict[str, int] = {}
    for name, shape in alone.shapes.items():
        arrays = [outputs[name] for outputs in (copies, *mixed) if outputs]
        fitting = [
            axis
            for axis in range(len(shape))
            if shape[axis] == model.fewest
            if all(array.shape == (*shape[:axis], count, *shape[axis + 1 :]) for array in arrays)
        ]
        if not fitting:
            return {"axes": {}, "fault": f"its output '{name}' has no row for each item"}
        for axis in fitting:
            rows = [array.take([0] * model.fewest, axis) for array in arrays]
            if _is_unchanged(alone, name, rows):
                axes.setdefault(name, axis)
        if name not in axes:
            fault = f"an item's output '{name}' depends on the other items of its batch"
            return {"axes": {}, "fault": fault}
    return {"axes": axes, "fault": None}


def other_item(item: Arrays, scale: float) -> Arrays:
    """Return an item of the same shapes, with other tokens, and with its real numbers scaled."""
    other = dict(item)
    for name, array in item.items():
        if is_mask(name, array) or not array.size:
            continue
        if array.dtype.kind == "f":
            other[name] = np.array(np.flip(array) * scale, array.dtype)
        elif array.dtype.kind in "iu":
            other[name] = np.full_like(array, array.max() if scale > 1 else array.min())
    return other


def _is_unchanged(alone: Expected, name: str, rows: list[Any]) -> bool:
    """Return whether an output is as it is alone, beside copies of its item and beside others.

    Those batches have one shape and so round alike, even in a quantised model.
    """
    if name not in alone.outputs:
        return True
    verdicts = [alone.judge({**alone.outputs, name: rows[0]})]
    verdicts += [compare.judge({name: row}, {name: rows[0]}, "fp32") for row in rows[1:]]
    return all(verdict["status"] != "failed" for verdict in verdicts)
