"""Computes the source model's outputs for a few rows once, and keeps them beside its inputs."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np

from percore_workers.checking import compare
from percore_workers.inputs import feeds, values
from percore_workers.inputs.declared import Axis
from percore_workers.inputs.padding import Arrays, with_rows
from percore_workers.protocol import Refusal

if TYPE_CHECKING:
    from percore_workers.messages import ReferenceReply

FILE = "reference.npz"
_NUDGE = 1e-6  # This is about eight of the steps between fp32 numbers.
Run = Callable[[Arrays], Arrays]


@dataclass
class Response:
    """How the outputs respond to a nudge of the inputs."""

    sensitivity: dict[str, float] = field(default_factory=dict)  # How far the sensitive ones move.
    precise: list[str] = field(default_factory=list)  # These change only in their last digits.


def write(run: Run, feed: Arrays, axes: Sequence[Axis], batch: int, folder: str) -> ReferenceReply:
    """Compute and save the reference, and return what `compare.check` needs to know."""
    # The last row is included, since the usual miscompile is a kernel that gets its tail wrong.
    rows = sorted({0, batch // 3, 2 * batch // 3, batch - 1})
    few = _from_few_rows(run, feed, axes, rows) if batch > len(rows) else None
    if few:
        outputs, response, row_axes = few
    else:
        outputs, response = repeatable(run, feed)
        row_axes = {name: 0 for name, array in outputs.items() if np.shape(array)[:1] == (batch,)}
        outputs.update({name: np.take(outputs[name], rows, 0) for name in row_axes})
    used = with_rows(feed, axes, rows) if few else feed
    scales = _scales_of_scores(run, used, outputs, len(rows))
    saved = save(folder, outputs, rows, row_axes, batch, scales)
    return {**saved, "sensitivity": response.sensitivity, "precise": response.precise}


def save(
    folder: str,
    outputs: Arrays,
    rows: Sequence[int] = (),
    axes: dict[str, int] | None = None,
    batch: int = 1,
    scales: dict[str, float] | None = None,
) -> ReferenceReply:
    """Save expected outputs, and describe them. An output that is None is left out of the check."""
    arrays = {name: array for name, array in outputs.items() if array is not None}
    for name, scale in (scales or {}).items():
        arrays[compare.SCALE_OF + name] = np.array(scale)
    feeds.save(os.path.join(folder, FILE), arrays)
    return {"outputs": list(outputs), "rows": list(rows), "axes": axes or {}, "batch": batch}


def _scales_of_scores(run: Run, feed: Arrays, outputs: Arrays, rows: int) -> dict[str, float]:
    """Return how large each output of one number a row is on other inputs: these, reversed.

    Such a score, as a reranker gives, may happen to be near zero, and its rounding error is not.
    """
    scores = [
        name
        for name, array in outputs.items()
        if array is not None and array.dtype.kind == "f" and array.size == rows
    ]
    if not scores:
        return {}
    reversed_inputs = {
        name: value[..., ::-1].copy()
        for name, value in feed.items()
        if isinstance(value, np.ndarray) and value.ndim > 1
    }
    try:
        others = run({**feed, **reversed_inputs})
        scales = {name: float(np.abs(others[name]).max()) for name in scores}
    except Exception:  # The model takes only certain values.
        return {}
    return {name: scale for name, scale in scales.items() if np.isfinite(scale)}


def repeatable(run: Run, feed: Arrays) -> tuple[Arrays, Response]:
    """Return the outputs, and how they respond to a nudge of the inputs.

    An output is None if it varies from call to call, or if the model gives no number for it.
    """
    outputs = dict(run(feed))
    try:
        nudged = run({name: _nudged(value) for name, value in feed.items()})
    except Exception:  # The model takes only certain values, so its outputs are only repeated.
        nudged = run(feed)
    moved = [name for name, array in outputs.items() if not _same(array, nudged.get(name))]
    again = run(feed) if moved else {}
    response = Response()
    for name, array in outputs.items():
        is_random = name in moved and not _same(array, again.get(name))
        if is_random or (array.dtype.kind == "f" and array.size and np.isnan(array).all()):
            outputs[name] = None
        elif name in moved:
            response.sensitivity[name] = compare.distance(nudged.get(name), array)
        elif 2 * np.count_nonzero(array != nudged[name]) > array.size:
            # Values that stay exactly as they were may be too coarse to show the nudge.
            response.precise.append(name)
    return outputs, response


def _nudged(value: Any) -> Any:
    """Return real numbers changed in their last few bits, as other rounding would change them."""
    is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if not is_real or (value == value.round()).all():
        return value
    factors = 1 + _NUDGE * np.random.default_rng(0).standard_normal(value.shape, np.float32)
    return np.asarray(value * factors, value.dtype)


def _from_few_rows(
    run: Run, feed: Arrays, axes: Sequence[Axis], rows: list[int]
) -> tuple[Arrays, Response, dict[str, int]] | None:
    """Run only `rows`, and return the outputs, their response to a nudge and their batch axes.

    Returns None unless each row's outputs depend on that row alone.
    """
    try:
        outputs, response = repeatable(run, with_rows(feed, axes, rows))
        fewer = run(with_rows(feed, axes, rows[1:3]))
    except Exception:
        return None
    row_axes = {}
    for name, array in outputs.items():
        if array is not None:
            changed = [i for i, (a, b) in enumerate(zip(array.shape, fewer[name].shape)) if a != b]
            if len(changed) != 1 or array.shape[changed[0]] != len(rows):
                return None
            if not _same(np.take(array, [1, 2], changed[0]), fewer[name]):
                return None
            row_axes[name] = changed[0]
    return outputs, response, row_axes


def _same(array: Any, other: Any) -> bool:
    if other is None or array.shape != other.shape:
        return False
    if array.dtype.kind != "f":
        return bool(np.array_equal(array, other))
    # Another batch size may sum in another order.
    slack = 1e-4 * np.abs(array[np.isfinite(array)]).max(initial=0)
    return bool(np.allclose(array, other, rtol=0, atol=slack, equal_nan=True))


def input_converter(
    types: dict[str, str], feed: dict[str, Any]
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return the function that gives inputs like `feed` the reference's names and `types`.

    They are matched by name, or in order if no name is shared.
    """
    if set(types) <= set(feed):
        sources = {name: name for name in types}
    elif len(types) == len(feed) and not set(types) & set(feed):
        sources = dict(zip(types, feed))
    else:
        raise Refusal(
            f"it takes {', '.join(types)}, and the model that is measured takes "
            f"{feeds.describe(feed)}; give a reference that has the same inputs"
        )

    def converted(value: Any, dtype: str) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
            return value
        if value.dtype == np.uint16 and "float" in dtype:  # A feed keeps bfloat16 as its bits.
            value = (value.astype(np.uint32) << 16).view(np.float32)
        return values.as_type(value, dtype)

    return lambda inputs: {name: converted(inputs[sources[name]], types[name]) for name in types}
