"""The job `rows`: reads what `--inputs` names, takes off masked padding, and sizes each row."""

from __future__ import annotations

import glob
import json
import math
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Collection, Dict

import numpy as np

from percore_workers.checking import padding
from percore_workers.checking.single_items import SingleItems, is_mask
from percore_workers.inputs import feeds, media, texts
from percore_workers.inputs.batch_axis import batch_axes, state_batch_axis
from percore_workers.inputs.declared import Axis, Input, is_unnamed
from percore_workers.inputs.request import Request
from percore_workers.inputs.resolver import ModelInputs, by_input_name
from percore_workers.inputs.rows import Rows, resized
from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers.messages import RowsReply, RowsRequest

Row = Dict[str, Any]  # Its arrays keep their batch axes, of one item.

MOST_BYTES = 256 * 2**20  # Every worker holds about this much of its inputs at most.
_MOST_ROWS = 65_536
_MOST_ROWS_IN_A_BATCH = 64  # A file with more is a sample of the traffic, and not one batch.
# Positions that a model reads move its answer by far more than this precision's rounding does.
_MASK_TEST_PRECISION = "bf16"


def read(source: Source, job: RowsRequest) -> RowsReply:
    """Save the rows in the job's folder, unless the file is just one batch, and describe them."""
    request = Request(**job["request"])
    path = request.inputs or ""
    media_files = media.files_in(path)
    files = [] if job["texts"] or media_files else _npz_files(path)
    request = replace(request, inputs=next(iter(files), None))
    model = source.model_inputs(request)
    inputs = model.declared
    state_batch_axis(inputs, request.batch_axis)
    declared, axes = {tensor.name: tensor for tensor in inputs}, dict(batch_axes(inputs))
    caveats: list[str] = []
    if job["texts"]:
        with open(job["texts"]) as file:
            rows, caveats = texts.tokenized(json.load(file), job["tokenizer"] or "", declared)
    elif media_files:
        rows = media.rows(media_files, job["tokenizer"], declared)
    else:
        rows = _read_rows(files, inputs, axes, wanted=())
    axes = {name: axis for name, axis in axes.items() if name in rows[0]}
    mask = _mask_of(rows, declared, axes)
    padded_to = None
    if mask and not mask.fixed_length and (index := mask.padded_row(rows)) is not None:
        widths = {row[mask.name].shape[mask.along] for row in rows}
        shape = f"{_name_of(declared, (mask.name, mask.along))}={max(widths)}"
        if len(widths) == 1 and list(widths) in request.shapes.values():
            mask = None  # --shape confirms that requests come padded.
        elif mask.differs(rows):
            row = (rows if files == [path] else _read_rows(files, inputs, axes, {index}))[index]
            mask = mask.tested(source, request, model, row)
        if mask and len(widths) == 1:
            if mask.differs(rows) and mask.real is not None:
                caveats.append(
                    f"The rows run unpadded. To keep their padding, add --shape {shape}."
                )
            else:
                padded_to = shape
    if mask:
        caveats += mask.caveats(rows)
        rows = mask.fitted(rows)
    dimensions = _dimensions(rows, declared, path)
    first_axes = [dimension_axes[0] for dimension_axes in dimensions.values()]
    sizes = [[row[name].shape[axis] for name, axis in first_axes] for row in rows]
    fixed = next((declared[name].dims[axis] for name, axis in axes.items()), 1)
    is_one_batch = files == [path] and not dimensions and len(rows) <= _MOST_ROWS_IN_A_BATCH
    kept = _rows_to_keep(rows, sizes)
    as_is = is_one_batch and len(rows) == 1
    if len(files) > 1:
        rows = _read_rows(files, inputs, axes, set(kept))
        rows = mask.fitted(rows) if mask else rows
    per_call: list[str] = []
    if not as_is:
        arrays, unbatched = _stacked([rows[index] for index in kept], axes, dimensions)
        kept_sizes = [sizes[index] for index in kept]
        names, dimension_axes = list(dimensions), list(dimensions.values())
        Rows(arrays, unbatched, axes, names, dimension_axes, kept_sizes).save(job["folder"])
        # An array that only follows a row's size, such as its positions, is padded with the row.
        sized = {name for each in dimension_axes for name, _ in each}
        size_count = len(set(map(tuple, kept_sizes)))
        per_call = [
            name
            for name, stack in unbatched.items()
            if name not in sized or len({row.tobytes() for row in stack}) > size_count
        ]
    counts = Counter(map(tuple, sizes))
    return {
        "as_is": as_is,
        "count": len(rows),
        "kept": len(kept),
        "unbatched": per_call,
        "batch": fixed if isinstance(fixed, int) else None if is_one_batch else 1,
        "dimensions": list(dimensions),
        "sizes": list(map(list, counts)),
        "counts": list(counts.values()),
        "caveats": caveats,
        "padded_to": padded_to,
    }


def _npz_files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    inside = sorted(glob.glob(os.path.join(glob.escape(path), "*")))
    if not (files := [file for file in inside if file.lower().endswith(".npz")]):
        raise Refusal(
            f"{path} holds no .npz file, image or recording; save each item with numpy.savez"
        )
    return files


def _read_rows(
    files: list[str], inputs: list[Input], axes: dict[str, int], wanted: Collection[int]
) -> list[Row]:
    """Return the rows of some files.

    Several files may not fit in memory together. So their rows have only shapes and masks, and
    zeros for values, unless they are `wanted`.
    """
    if len(files) == 1:
        return _split_file(files[0], inputs, axes)

    def held(name: str, array: Any, is_wanted: bool) -> Any:
        if is_wanted or (is_mask(name, array) and array.ndim == 2):
            return array.copy()  # A view would keep its whole file.
        return np.broadcast_to(np.zeros((), array.dtype), array.shape)

    rows = (row for file in files for row in _split_file(file, inputs, axes))
    return [
        {name: held(name, array, index in wanted) for name, array in row.items()}
        for index, row in enumerate(rows)
    ]


def _split_file(path: str, inputs: list[Input], axes: dict[str, int]) -> list[Row]:
    """Split a file into its rows. An array with only one row, or no batch axis, serves them all."""
    arrays = by_input_name(feeds.load_users(path), inputs, path)
    for declared in inputs:  # One item may have been saved without its batch axis.
        name, rank = declared.name, len(declared.dims)
        if axes.get(name) == 0 and np.ndim(arrays.get(name, 0)) == rank - 1 > 0:
            arrays[name] = arrays[name][None]
    counts = {
        name: array.shape[axes[name]]
        for name, array in arrays.items()
        if axes.get(name, array.ndim) < array.ndim
    }
    if len(set(counts.values()) - {1}) > 1 or 0 in counts.values():
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise Refusal(f"the arrays of {path} need the same number of rows above 0, and {listed}")

    def row(name: str, index: int) -> Any:
        index %= counts[name]
        return arrays[name][(slice(None),) * axes[name] + (slice(index, index + 1),)]

    return [
        {**arrays, **{name: row(name, index) for name in counts}}
        for index in range(max(counts.values(), default=1))
    ]


def _dimensions(rows: list[Row], declared: dict[str, Input], path: str) -> dict[str, list[Axis]]:
    """Return the dimensions along which the rows differ, each with the axes that have it."""
    if len({tuple((name, row[name].ndim) for name in sorted(row)) for row in rows}) > 1:
        raise Refusal(f"the files in {path} do not all hold the same arrays, with as many axes")
    by_sizes: dict[tuple[int, ...], list[Axis]] = {}
    for name in filter(rows[0].__contains__, declared):
        dims = dict(enumerate(declared[name].dims))  # A file may have more axes than the model.
        for axis, sizes in enumerate(zip(*(row[name].shape for row in rows))):
            if len(set(sizes)) == 1:
                continue
            if isinstance(fixed := dims.get(axis), int):
                raise Refusal(
                    f"axis {axis} of '{name}' runs from {min(sizes)} to {max(sizes)} in {path}, "
                    f"and the model has it fixed at {fixed}; export it with that axis dynamic"
                )
            by_sizes.setdefault(sizes, []).append((name, axis))
    dimensions: dict[str, list[Axis]] = {}
    for axes in by_sizes.values():
        dimensions[_name_of(declared, axes[0], taken=dimensions)] = axes
    return dimensions


def _name_of(declared: dict[str, Input], input_axis: Axis, taken: Collection[str] = ()) -> str:
    """Return what the flags call an axis: its dimension's name, or else INPUT[N]."""
    name, axis = input_axis
    dim = dict(enumerate(declared[name].dims)).get(axis)
    return f"{name}[{axis}]" if is_unnamed(dim) or dim in taken else str(dim)


def _rows_to_keep(rows: list[Row], sizes: list[list[int]]) -> list[int]:
    """Return the rows to keep: all, or as many as fit in memory, spread evenly over the sizes."""
    by_size = sorted(range(len(rows)), key=lambda index: math.prod(sizes[index]))
    largest = sum(array.nbytes for array in rows[by_size[-1]].values())
    most = min(_MOST_ROWS, max(2, MOST_BYTES // max(1, largest)))
    if len(rows) <= most:
        return list(range(len(rows)))
    return sorted(by_size[place] for place in np.linspace(0, len(rows) - 1, most).astype(int))


def _stacked(
    rows: list[Row], axes: dict[str, int], dimensions: dict[str, list[Axis]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Pad the rows to one size and stack them, as the `arrays` and `unbatched` of `Rows`."""
    arrays, unbatched = dict(rows[0]), {}
    sized = {name for dimension_axes in dimensions.values() for name, _ in dimension_axes}
    for name, first in rows[0].items():
        column = [row[name] for row in rows]
        largest = list(map(max, zip(*(array.shape for array in column))))
        if name in axes:
            arrays[name] = np.concatenate([resized(array, largest) for array in column], axes[name])
        elif name in sized or not all(np.array_equal(array, first) for array in column):
            unbatched[name] = np.stack([resized(array, largest) for array in column])
            arrays[name] = resized(first, largest)
    return arrays, unbatched


@dataclass(frozen=True)
class Mask:
    """The attention mask that a set of rows has, and the inputs that it covers."""

    name: str
    along: int  # This is the axis of the positions.
    inputs: list[str]  # These have the mask's length along that axis.
    fixed_length: int | None
    # It has this value at real positions. Where that is unknown, the rows are left whole.
    real: bool | None = True

    def differs(self, rows: list[Row]) -> bool:
        """Return whether the rows differ in their numbers of real or of padded positions."""
        masks = (row[self.name] for row in rows)
        return len({(np.count_nonzero(mask), mask.size) for mask in masks}) > 1

    def padded_row(self, rows: list[Row]) -> int | None:
        """Return the index of a row whose mask has both values, if there is one."""
        masks = (row[self.name] for row in rows)
        return next((i for i, mask in enumerate(masks) if mask.any() and not mask.all()), None)

    def tested(self, source: Source, request: Request, model: ModelInputs, row: Row) -> Mask:
        """Run the model on a padded row, to learn which mask value marks the real positions."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                np.savez(path := os.path.join(scratch, "row.npz"), **row)
                settled = model.settle(replace(request, inputs=path))
            item, axes = settled.rows(1), dict(settled.facts.batch_axes)
            run, batch = source.as_reference(item, request), settled.facts.batch
            items = SingleItems(run, item, {}, axes, batch, _MASK_TEST_PRECISION)
            lengths = [(name, self.along) for name in self.inputs]
            values = padding.real_values_of_mask(items, self.name, lengths)
        except Exception as error:
            print(f"The mask could not be tested: {error}")
            values = [True, False]
        if len(values) == 2:  # The model does not tell, but transformers defines this one name.
            values = [True] if self.name == "attention_mask" else []
        return replace(self, real=values[0] if values else None)

    def caveats(self, rows: list[Row]) -> list[str]:
        """Say why rows that differ in length will not run at their own lengths."""
        if self.fixed_length and self.differs(rows):
            return [
                f"The rows differ in length, but the model's is fixed at {self.fixed_length}, so "
                "all were padded to that. Export it with a dynamic length to see what less "
                "padding would gain."
            ]
        return []

    def fitted(self, rows: list[Row]) -> list[Row]:
        """Return the rows at their own lengths, or at the model's if that is fixed."""
        if not self.differs(rows):
            return rows
        return [{**row, **{name: self._fitted(row, name) for name in self.inputs}} for row in rows]

    def _fitted(self, row: Row, name: str) -> object:
        array, mask = row[name], row[self.name]
        if self.fixed_length:
            shape = list(array.shape)
            shape[self.along] = self.fixed_length
            return resized(array, shape)
        if self.real is None or mask.all() or not mask.any():
            return array
        return array[(*[slice(None)] * self.along, padding.real_span(mask, self.real))]


def _mask_of(rows: list[Row], declared: dict[str, Input], axes: dict[str, int]) -> Mask | None:
    """Return the mask of some rows, if they have exactly one with a value for each position."""
    first = rows[0]
    masks = [name for name in axes if is_mask(name, first[name]) and first[name].ndim == 2]
    if len(masks) != 1 or any(row.keys() != first.keys() for row in rows):
        return None
    [mask] = masks
    along = 1 - axes[mask]
    length = declared[mask].dims[along]
    inputs = [
        name
        for name in axes
        if all(row[name].shape[:2] == row[mask].shape for row in rows)
        and isinstance(declared[name].dims[along], int) == isinstance(length, int)
    ]
    return Mask(mask, along, inputs, length if isinstance(length, int) else None)
