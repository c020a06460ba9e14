"""Takes the padding off the rows of `--inputs`, where a mask shows it and the model ignores it."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, replace

import numpy as np

from percore_workers.checking import padding
from percore_workers.checking.single_items import SingleItems, is_mask
from percore_workers.inputs.declared import Input
from percore_workers.inputs.padding import Arrays
from percore_workers.inputs.request import Request
from percore_workers.inputs.resolver import ModelInputs
from percore_workers.inputs.rows import resized
from percore_workers.sources.base import Source

# Positions that a model reads move its answer by far more than this precision's rounding does.
_PRECISION = "bf16"


@dataclass(frozen=True)
class Mask:
    """The attention mask that a set of rows has, and the inputs that it covers."""

    name: str
    along: int  # This is the axis of the positions.
    inputs: list[str]  # These have the mask's length along that axis.
    fixed_length: int | None
    # It has this value at real positions. Where that is unknown, the rows are left whole.
    real: bool | None = True

    def padded_row(self, rows: list[Arrays]) -> int | None:
        """Return the index of a row whose mask has both values, if there is one."""
        masks = (row[self.name] for row in rows)
        return next((i for i, mask in enumerate(masks) if mask.any() and not mask.all()), None)

    def tested(self, source: Source, request: Request, model: ModelInputs, row: Arrays) -> Mask:
        """Run the model on a padded row, to learn which mask value marks the real positions."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                np.savez(path := os.path.join(scratch, "row.npz"), **row)
                settled = model.settle(replace(request, inputs=path))
            item, axes = settled.rows(1), dict(settled.resolved.batch_axes)
            run, batch = source.as_reference(item, request), settled.resolved.batch
            items = SingleItems(run, item, {}, axes, batch, _PRECISION)
            lengths = [(name, self.along) for name in self.inputs]
            values = padding.real_values_of_mask(items, self.name, lengths)
        except Exception as error:
            print(f"The mask could not be tested: {error}")
            values = [True, False]
        if len(values) == 2:  # The model does not tell, but transformers defines this one name.
            values = [True] if self.name == "attention_mask" else []
        return replace(self, real=values[0] if values else None)

    def caveats(self, rows: list[Arrays]) -> list[str]:
        """Say why rows that differ in length will not run at their own lengths."""
        if len({np.count_nonzero(row[self.name]) for row in rows}) == 1:
            return []
        if self.fixed_length:
            return [
                f"The rows differ in length, but the model's is fixed at {self.fixed_length}, so "
                "all were padded to that. Export it with a dynamic length to see what less "
                "padding would gain."
            ]
        if self.real is None:
            return [
                f"The rows run whole, since the model was not shown to ignore what '{self.name}' "
                "hides. If requests come unpadded, give a folder with an .npz for each."
            ]
        return []

    def fitted(self, rows: list[Arrays]) -> list[Arrays]:
        """Return the rows at their own lengths, or at the model's if that is fixed."""
        if len({np.count_nonzero(row[self.name]) for row in rows}) == 1:
            return rows
        return [{**row, **{name: self._fitted(row, name) for name in self.inputs}} for row in rows]

    def _fitted(self, row: Arrays, name: str) -> object:
        array, mask = row[name], row[self.name]
        if self.fixed_length:
            shape = list(array.shape)
            shape[self.along] = self.fixed_length
            return resized(array, shape)
        if self.real is None or mask.all() or not mask.any():
            return array
        return array[(*[slice(None)] * self.along, padding.real_span(mask, self.real))]


def mask_of(rows: list[Arrays], declared: dict[str, Input], axes: dict[str, int]) -> Mask | None:
    """Return the mask of several rows, if they have exactly one with a value for each position."""
    first = rows[0]
    masks = [name for name in axes if is_mask(name, first[name]) and first[name].ndim == 2]
    if len(rows) == 1 or len(masks) != 1 or any(row.keys() != first.keys() for row in rows):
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
