"""The job `feeds`: makes the inputs of every call that a worker will cycle through."""

from __future__ import annotations

import math
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np

from percore_workers.inputs import feed_sets, rows, values
from percore_workers.inputs.request import Request
from percore_workers.inputs.resolver import SettledInputs
from percore_workers.inputs.row_files import MOST_BYTES
from percore_workers.sources.base import Source
from percore_workers.timing.batching import BatchShapes

if TYPE_CHECKING:
    from percore_workers.messages import FeedsReply, FeedsRequest

_MOST_CALLS = 8192  # A worker binds each to its runtime as it loads.
_MOST_OVERLAPPING, _BYTES_OF_OVERLAPPING = 512, 32 * 2**20
_MOST_DRAWS, _DRAWS_IN_ALL = 16, 256  # These bound the masks of one shape, and of all shapes.


def write(source: Source, job: FeedsRequest) -> FeedsReply:
    """Write some feeds for each shape, or with real rows, enough feeds to hold all the rows."""
    request, shapes = Request(**job["request"]), job["shapes"]
    model, random = source.model_inputs(request), np.random.default_rng(request.seed)

    def settled(shape: int) -> SettledInputs:
        return model.settle(replace(request, sizes=dict(zip(job["dimensions"], shapes[shape]))))

    with closing(feed_sets.Writer(job["folder"], len(shapes))) as writer:
        count = _add_real_rows(writer, job, settled, random) if request.rows else 0
        for shape in (shape for shape in range(len(shapes)) if not writer.has(shape)):
            inputs = settled(shape)
            first, *others = [{}] if request.rows else _drawn_masks(inputs, job, shape, random)
            for feed in ({**inputs.feed, **first}, *others):
                writer.add(shape, feed)
    return {"rows": count}


def _drawn_masks(
    inputs: SettledInputs, job: FeedsRequest, shape: int, random: Any
) -> list[dict[str, Any]]:
    """Return the masks of several batches of a shape, since the work may follow the padding."""
    count = min(_MOST_DRAWS, max(1, _DRAWS_IN_ALL // len(job["shapes"])))
    batches = [_draw_item_sizes(job, shape, inputs.facts.batch, random) for _ in range(count)]
    drawn = [masks(inputs, job["shapes"][shape], items) for items in batches]
    return drawn if drawn[0] and np.ptp(batches, axis=0).any() else drawn[:1]


def masks(inputs: SettledInputs, shape: list[int], items: Any) -> dict[str, Any]:
    """Return the feed's masks and lengths, changed to those of items of these sizes."""
    changed = {}
    for name, batch_axis in inputs.facts.batch_axes:
        array = inputs.feed[name]
        if array.shape[batch_axis] != len(items) or (array != array.flat[0]).any():
            continue
        if "mask" in name.lower():
            changed[name] = array = array.copy()
            masked = values.as_type(np.array("padding" in name.lower()), str(array.dtype))
            for dimension, axis in _axes_with(shape, array.shape, batch_axis).items():
                for row, size in zip(np.moveaxis(array, (batch_axis, axis), (0, 1)), items):
                    row[size[dimension] :] = masked
        elif "len" in name.lower() and array.size == len(items) and array.flat[0] in shape:
            lengths = items[:, shape.index(array.flat[0])]
            changed[name] = lengths.reshape(array.shape).astype(array.dtype)
    return changed


def _axes_with(sizes: list[int], shape: tuple[int, ...], batch_axis: int) -> dict[int, int]:
    """Match each padded dimension to an axis of the same size, starting from the last."""
    axes: dict[int, int] = {}
    for dimension in reversed(range(len(sizes))):
        free = (axis for axis in range(len(shape)) if axis not in (batch_axis, *axes.values()))
        if fitting := [axis for axis in free if shape[axis] == sizes[dimension]]:
            axes[dimension] = fitting[-1]
    return axes


def smallest_shapes(real: rows.Rows, shapes: list[list[int]]) -> Any:
    """Return, for each row, the index of the smallest shape that holds it."""
    if not real.dimensions:
        return np.zeros(len(real.sizes), np.int64)
    distinct, inverse = np.unique(np.array(real.sizes), axis=0, return_inverse=True)
    smallest = [(np.array(shapes) >= size).all(axis=1).argmax() for size in distinct]
    return np.array(smallest)[inverse.ravel()]


def _draw_item_sizes(job: FeedsRequest, shape: int, batch: int, random: Any) -> Any:
    """Draw random item sizes for a batch that would be padded to this shape and no smaller."""
    sizes, shares = np.array(job["sizes"]), np.array(job["shares"])
    fits = (sizes <= job["shapes"][shape]).all(axis=1)
    smaller = np.array(job["shapes"][:shape], np.int64).reshape(shape, 1, sizes.shape[1])
    tight = fits & ~(sizes <= smaller).all(axis=2).any(axis=0)
    if not fits.any():  # This shape is only being timed, as a candidate for a bucket.
        return np.array([job["shapes"][shape]] * batch)

    def drawn(allowed: Any, count: int) -> Any:
        return random.choice(sizes, count, p=shares * allowed / (shares * allowed).sum())

    tight = tight if tight.any() else fits
    others = fits if job["mixes_sizes"] else tight
    return np.concatenate([drawn(tight, 1), drawn(others, batch - 1)])


def _add_real_rows(
    writer: feed_sets.Writer,
    job: FeedsRequest,
    settled: Callable[[int], SettledInputs],
    random: Any,
) -> int:
    """Add batches of real rows while there is room, and return how many rows they hold."""
    real, batch = rows.load(job["request"]["rows"]), job["request"]["batch"]
    row_shapes = smallest_shapes(real, job["shapes"])
    batches = list(_batches(real, row_shapes, batch, job["mixes_sizes"], random))
    shapes, used, types = BatchShapes(job["shapes"]), set(), {}
    for index in random.permutation(len(batches))[:_MOST_CALLS]:
        members = batches[index]
        shape = shapes.of(row_shapes[members].tolist())
        first = {} if writer.has(shape) else settled(shape).feed
        types.update({name: first[name].dtype for name in real.varying if name in first})
        arrays = real.batch(members, job["shapes"][shape])
        varying = {name: converted(arrays[name], dtype) for name, dtype in types.items()}
        writer.add(shape, {**first, **varying}, must_run=True)
        used.update(members)
        if writer.bytes > MOST_BYTES:
            break
    return len(used)


def converted(array: Any, dtype: Any) -> Any:
    """Return a user's array in the type that a prepared feed has for it."""
    holds_bfloat16 = dtype == np.uint16 and array.dtype.kind == "f"
    return values.as_type(array, "bfloat16" if holds_bfloat16 else str(dtype))


def _batches(
    real: rows.Rows, row_shapes: Any, batch: int, mixes_sizes: bool, random: Any
) -> Iterator[list[int]]:
    """Shuffle the rows into batches, in which each row of a shape occurs about equally often.

    Rows share a batch only if they agree in the arrays that have no batch axis. Where they do not
    divide into whole batches, the batches overlap, as far as there is room for more of them.
    """
    order, keys = random.permutation(len(row_shapes)), real.unbatched_keys()
    batch_bytes = batch * sum(array.nbytes for array in real.arrays.values()) / len(order)
    room = max(1, min(_MOST_OVERLAPPING, _BYTES_OF_OVERLAPPING / max(1, batch_bytes)))
    lanes = [order]
    if not mixes_sizes:
        lanes = [order[row_shapes[order] == shape] for shape in np.unique(row_shapes)]
    for lane in lanes:
        groups = defaultdict(list)
        for row in lane.tolist():
            groups[keys[row]].append(row)
        starts = [(group, place) for group in groups.values() for place in range(len(group))]
        even_step = reduce(math.gcd, map(len, groups.values()), batch)
        count = math.ceil(len(lane) / min(batch, max(even_step, len(order) / room)))
        for group, place in (starts[index * len(lane) // count] for index in range(count)):
            yield [group[(place + item) % len(group)] for item in range(batch)]
