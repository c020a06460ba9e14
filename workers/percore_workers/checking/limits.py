"""Finds which of a model's dimensions may differ from the measured sizes, and how far."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

import numpy as np

from percore_workers.checking.single_items import Length, SingleItems, sizes_of
from percore_workers.inputs.declared import Axis, is_unnamed
from percore_workers.inputs.padding import Arrays

if TYPE_CHECKING:
    from percore_workers.messages import LengthReport

# A length is doubled until a call takes this long, since attention's memory grows as its square.
_LONGEST_CALL_S = 0.5
_ALWAYS_TRIED_TOKENS = 1024  # Most tables of positions end below this.
_MOST_TOKENS, _MOST_ELEMENTS = 2**15, 2**22


def other_lengths(model: SingleItems) -> list[Length]:
    """Return the dynamic dimensions, besides those already known, that take another size."""
    known = {*model.batch_axes.items(), *(a for length in model.lengths for a in length.axes)}
    groups: dict[object, list[Axis]] = {}
    for name, array in model.item.items():
        for axis, (dim, size) in enumerate(zip(model.declared[name].dims, array.shape)):
            if size and not isinstance(dim, int) and (name, axis) not in known:
                groups.setdefault((axis, size) if is_unnamed(dim) else dim, []).append((name, axis))
    lengths = []
    for key, axes in groups.items():
        name, axis = axes[0]
        measured = model.item[name].shape[axis]
        for size in dict.fromkeys([max(1, measured // 8), max(1, measured // 2), 2 * measured]):
            if size != measured and model.takes(model.resized(dict.fromkeys(axes, size))):
                title = key if isinstance(key, str) else f"{name}[{axis}]"
                lengths.append(Length(title, axes, measured, min(size, measured)))
                break
    return lengths


def reports(model: SingleItems) -> list[LengthReport]:
    """Return how far each length may go."""
    longest = [_longest(model, length) for length in model.lengths]
    limited = [length for length, (_, is_limit) in zip(model.lengths, longest) if is_limit]
    corner = sizes_of(limited, [size for size, is_limit in longest if is_limit])
    if len(limited) > 1 and not model.takes(model.resized(corner)):
        # They share one limit, as a query and its document do, so none has its own.
        longest = [(length.measured, False) for length in model.lengths]
    return [
        {"name": length.name, "axes": length.axes, "longest": size, "is_limit": is_limit}
        for length, (size, is_limit) in zip(model.lengths, longest)
    ]


def _longest(model: SingleItems, length: Length) -> tuple[int, bool]:
    """Return the largest size that the model was seen to take, and whether that is its limit."""
    arrays = [model.item[name] for name, _ in length.axes]
    is_text = arrays[0].dtype.kind != "f" and arrays[0].ndim < 3
    most = _MOST_ELEMENTS * length.measured // max(array.size for array in arrays)
    stated = min(model.declared[name].longest or math.inf for name, _ in length.axes)
    good, call_s = length.measured, 0.0
    while good < stated:
        size = int(min(2 * good, stated))  # A model may take only multiples of some size.
        is_costly = call_s > _LONGEST_CALL_S or size > (_MOST_TOKENS if is_text else most)
        if is_costly and not (is_text and good < _ALWAYS_TRIED_TOKENS):
            return good, False
        began = time.monotonic()
        if not model.takes(of_length(model, length, size)):
            return _bisected(model, length, good, size), True
        good, call_s = size, time.monotonic() - began
    return good, True


def of_length(model: SingleItems, length: Length, size: int) -> Arrays:
    """Return an item of one size that holds no pad token, which RoBERTa would not count."""
    item = model.resized(sizes_of([length], [size]))
    for name, _ in length.axes:
        if item[name].dtype.kind == "i":
            item[name] = np.full_like(item[name], model.item[name].max())
    return item


def _bisected(model: SingleItems, length: Length, good: int, bad: int) -> int:
    size = good + 1  # The limit is often the power of two that has just run.
    while good + 1 < bad:
        if model.takes(of_length(model, length, size)):
            good = size
        else:
            bad = size
        size = (good + bad) // 2
    return good
