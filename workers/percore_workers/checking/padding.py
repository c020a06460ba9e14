"""Finds a way of padding that leaves a model's answers unchanged, by trying the usual ones.

Names suggest only the order of the trials. A mask may mark the padding with 1 or with 0, a model
may read the last position or look for its pad token, and one with no mask may ignore zeros.
"""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any, Dict, Iterator

import numpy as np

from percore_workers.checking import compare
from percore_workers.checking.single_items import Expected, Length, SingleItems, is_mask, sizes_of
from percore_workers.inputs.declared import Axis
from percore_workers.inputs.padding import Arrays, Padding, Sizes, padded, unpadded

if TYPE_CHECKING:
    from percore_workers.messages import PaddingReport

_MINUS_INFINITY = -1e4  # An additive mask holds this or less, and fp16 can hold it.
# A label may stay the same by chance, so a model with no real numbers to compare gets more items.
_ITEMS, _ITEMS_FOR_LABELS = 9, 36
_Values = Dict[str, float]  # This has one value for each of some inputs.


def test(model: SingleItems) -> PaddingReport:
    """Compare short items alone with the same items padded, and return a way that agrees."""
    lengths = [length for length in model.lengths if length.short < length.measured]
    if not lengths:
        return _of_fixed_length(model)
    sizes = sizes_of(lengths, [length.measured for length in lengths])
    items, failure = _short_items(model, lengths), None
    for real, mask_fill in _mask_values(model, sizes):
        masked = [_with_masks(item, real) for item in items]
        answers = [(item, model.expected(item)) for item in masked if model.takes(item)]
        if real and _all_alike([expected for _, expected in answers]):
            continue  # These values of the masks hide the items themselves.
        for at_start, id_fill in product((False, True), _pad_ids(model, sizes)):
            fill = {**id_fill, **mask_fill}
            padding = Padding(axes=list(sizes), at_start=at_start, fill=fill, outputs={})
            status, reason = _trial(model, answers, sizes, padding)
            if status == "passed":
                return {"way": padding, "fault": None, "changes_outputs": False}
            failure = failure or reason
    if failure:
        fault = f"padding changes its answers: for a short item that is padded, {failure}"
        return {"way": None, "fault": fault, "changes_outputs": True}
    return untested("no short item gives outputs that can be compared")


def untested(reason: str) -> PaddingReport:
    """Return the report on a model whose padding cannot be judged."""
    fault = f"percore cannot tell whether padding changes its answers, as {reason}"
    return {"way": None, "fault": fault, "changes_outputs": False}


def real_masks(item: Arrays, padding: Padding) -> Arrays:
    """Return an item in which the masks, as this padding reads them, hide nothing."""
    masks = [name for name in padding["fill"] if is_mask(name, item[name])]
    return _with_masks(item, {name: not padding["fill"][name] for name in masks})


def real_values_of_mask(model: SingleItems, mask: str, axes: list[Axis]) -> list[bool]:
    """Return the values that a mask may have at the real positions of the model's padded item.

    With such a value, cutting the other positions off these axes leaves the answer as it is.
    """
    values, sizes = [], {(name, axis): model.item[name].shape[axis] for name, axis in axes}
    whole = model.alone(model.item)
    for value in (True, False):
        span = real_span(model.item[mask], value)
        item = model.resized(dict.fromkeys(axes, span.stop - span.start), span.start)
        if item[mask].size < model.item[mask].size and model.takes(item):
            padding = Padding(axes=axes, at_start=bool(span.start), fill={}, outputs={})
            if _agreement([(item, model.expected(item))], [whole], sizes, padding)[0] == "passed":
                values.append(value)
    return values


def real_span(mask: Any, real: bool) -> slice:
    """Return the positions of one item from its first real one to its last."""
    used = np.flatnonzero(mask.astype(bool) == real)
    return slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)


def _short_items(model: SingleItems, lengths: list[Length]) -> list[Arrays]:
    """Return items of several sizes and both signs, as zeros may be harmless beside only some."""
    has_reals = any(array.dtype.kind == "f" for array in model.alone(model.item).values())
    to_try = [_sizes_to_try(length, place) for place, length in enumerate(lengths)]
    items = []
    for number in range(_ITEMS if has_reals else _ITEMS_FOR_LABELS):
        sizes = [choices[number % _ITEMS] for choices in to_try]
        item = model.resized(sizes_of(lengths, sizes), offset=number)
        if number % 2:
            names = {name for length in lengths for name, _ in length.axes}
            item.update({name: -item[name] for name in names if item[name].dtype.kind == "f"})
        items.append(item)
    return items


def _sizes_to_try(length: Length, place: int) -> list[int]:
    """Return sizes below the measured one, some of which end within a stride of a convolution.

    The middle one differs by the length's `place`, which tells which an output's axis follows.
    The last two are the least, since a server also pads requests shorter than any measured.
    """
    short, largest = length.short, length.measured - 1
    middle = short + (largest - short) // (2 + place)
    sizes = (short, short, short + 1, short + 2, short + 3, middle, largest, 1, 2)
    return [min(size, largest) for size in sizes]


def _mask_values(model: SingleItems, sizes: Sizes) -> Iterator[tuple[_Values, _Values]]:
    """Yield the values that the masks might have at real positions, and at padded ones."""
    options = {}
    for name in (name for name, _ in sizes if is_mask(name, model.item[name])):
        mask = model.item[name]
        pairs: list[tuple[float, float]] = [(1, 0), (0, 1)] if mask.flat[0] else [(0, 1), (1, 0)]
        options[name] = [*pairs, (0, _MINUS_INFINITY)] if mask.dtype.kind == "f" else pairs
    for chosen in product(*options.values()):
        yield (
            {name: real for name, (real, _) in zip(options, chosen)},
            {name: fill for name, (_, fill) in zip(options, chosen)},
        )


def _pad_ids(model: SingleItems, sizes: Sizes) -> list[_Values]:
    """Return the values that the token ids might be padded with, the model's own first."""
    for name, _ in sizes:
        if model.item[name].dtype.kind == "i" and not is_mask(name, model.item[name]):
            declared = model.declared[name]
            ids = [declared.pad_id, 0, 1, declared.table_rows and declared.table_rows - 1, -1]
            return [{name: pad_id} for pad_id in dict.fromkeys(ids) if pad_id is not None]
    return [{}]


def _with_masks(item: Arrays, values: dict[str, Any]) -> Arrays:
    return {**item, **{name: np.full_like(item[name], value) for name, value in values.items()}}


def _all_alike(answers: list[Expected]) -> bool:
    """Return whether items of different values have the same outputs."""
    return len(answers) > 1 and all(
        compare.distance(other.outputs.get(name, []), array) == 0
        for other in answers[1:]
        for name, array in answers[0].outputs.items()
    )


def _trial(
    model: SingleItems, answers: list[tuple[Arrays, Expected]], sizes: Sizes, padding: Padding
) -> tuple[str, str | None]:
    """Return the status of one way of padding, and the reason if it failed."""
    outputs: list[Arrays] = []
    status: tuple[str, str | None] = "skipped", None
    for item, _ in answers:
        try:
            outputs.append(model.alone(padded(item, sizes, padding)))
        except Exception as error:
            return "failed", f"the model fails ({str(error).strip()[:200]})"
        if len(outputs) in (1, len(answers)):  # Most ways fail on the first item.
            status = _agreement(answers, outputs, sizes, padding)
        if status[0] == "failed":
            break
    return status


def _agreement(
    answers: list[tuple[Arrays, Expected]], outputs: list[Arrays], sizes: Sizes, padding: Padding
) -> tuple[str, str | None]:
    """Record in `padding` which axes of the outputs grow with it, and compare all the rest."""
    pairs = list(zip(answers, outputs))
    added = {
        (name, axis): [size - item[name].shape[axis] for (item, _), _ in pairs]
        for (name, axis), size in sizes.items()
    }
    for name, array in outputs[0].items():
        shapes = [(more[name].shape, alone.shapes[name]) for (_, alone), more in pairs]
        grown: list[tuple[int, Axis]] = []
        for axis in range(array.ndim):
            growth = [more[axis] - alone[axis] for more, alone in shapes if len(alone) > axis]
            if not any(growth):
                continue
            if not (followed := [key for key in added if added[key] == growth]):
                return "failed", f"output '{name}' has another shape, and cannot be cut back"
            unused = [key for key in followed if key not in dict(grown).values()]
            grown.append((axis, (unused or followed)[0]))
        padding["outputs"][name] = grown
    verdicts = [alone.judge(unpadded(more, item, sizes, padding)) for (item, alone), more in pairs]
    for verdict in (verdict for verdict in verdicts if verdict["status"] == "failed"):
        return "failed", verdict["reason"].partition(" (")[0]
    return "passed" if any(v["status"] == "passed" for v in verdicts) else "skipped", None


def _of_fixed_length(model: SingleItems) -> PaddingReport:
    """Test a model that takes no shorter item: the values that its mask hides must not matter.

    Its outputs keep their fixed shapes.
    """
    item = model.item
    matrices = [name for name in model.batch_axes if item[name].ndim == 2]
    masks = [name for name in matrices if is_mask(name, item[name])]
    if len(masks) != 1:
        return untested("it takes no shorter item, and has no mask")
    [mask] = masks
    along = 1 - model.batch_axes[mask]
    length = item[mask].shape[along]
    sizes = {(name, along): length for name in item if item[name].shape[:2] == item[mask].shape}
    short = model.resized(dict.fromkeys(sizes, max(1, length // 2)))
    for real, fill in _mask_values(model, sizes):
        padding = Padding(axes=list(sizes), at_start=False, fill=fill, outputs={})
        zeroed = padded(_with_masks(short, real), sizes, padding)
        expected, hidden = model.expected(zeroed), model.alone({**item, mask: zeroed[mask]})
        for name, array in expected.outputs.items():
            # An output for each position may hold anything at the padded ones.
            for axis in [axis for axis, size in enumerate(array.shape) if size == length][:1]:
                rest = (*[slice(None)] * axis, slice(length // 2, None))
                hidden[name][rest] = array[rest]
        if expected.judge(hidden)["status"] == "passed":
            return {"way": padding, "fault": None, "changes_outputs": False}
    fault = "its answers depend on the positions that its mask hides"
    return {"way": None, "fault": fault, "changes_outputs": True}
