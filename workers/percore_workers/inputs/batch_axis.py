"""Finds the axes of a model's inputs that count the items of a batch. It does no I/O."""

from __future__ import annotations

import re

from percore_workers.inputs.declared import (
    BATCH,
    BATCH_LETTER,
    CHANNEL,
    SEQUENCE,
    SPATIAL,
    Axis,
    Input,
    is_one_image,
    is_unnamed,
    name_matches,
    show_inputs,
)
from percore_workers.protocol import Refusal

_ONE_SEQUENCE = re.compile(r"ids|token|wave|audio|sample", re.I)
_MOST_AXES = 32  # No array of numpy 1 has more.


def state_batch_axis(inputs: list[Input], stated: str | None) -> None:
    """Record `--batch-axis` in the inputs, in place. Raise Refusal if there is no such axis."""
    if stated is None:
        return
    name, _, axis = stated.rpartition(":")
    for declared in inputs:
        if declared.name == name and declared.any_rank:
            declared.dims += [None] * (min(int(axis), _MOST_AXES) + 1 - len(declared.dims))
        declared.stated_axes = (
            [int(axis)] if declared.name == name and int(axis) < len(declared.dims) else []
        )
    if name and not any(declared.stated_axes for declared in inputs):
        raise Refusal(f"--batch-axis {stated} is not an axis of its inputs: {show_inputs(inputs)}")


def batch_axes(inputs: list[Input]) -> list[Axis]:
    """Return the axes that count items, the deciding one first; or none if a call is one item."""
    axes = evident_batch_axes(inputs)
    return axes + recurrent_state_axes(inputs, axes)


def recurrent_state_axes(inputs: list[Input], axes: list[Axis]) -> list[Axis]:
    """Return the unnamed batch axes of recurrent states, which are layers x batch x width."""
    dims = {declared.name: declared.dims for declared in inputs}
    stated = any(declared.stated_axes is not None for declared in inputs)
    if stated or not axes or isinstance(dims[axes[0][0]][axes[0][1]], int):
        return []
    return [
        (name, 1)
        for name, shape in dims.items()
        if name not in dict(axes)
        if [isinstance(dim, int) for dim in shape] == [True, False, True] and is_unnamed(shape[1])
        if shape[1] is None or all(shape[1] not in dims[batched] for batched, _ in axes)
    ]


def evident_batch_axes(inputs: list[Input]) -> list[Axis]:
    """Return the batch axes that the user stated, the model names, or its shapes suggest.

    The deciding axis comes first. Those of recurrent states are left to `recurrent_state_axes`.
    """
    tensors = [declared for declared in inputs if declared.container == "tensor" and declared.dims]
    dims = {(tensor.name, axis): dim for tensor in tensors for axis, dim in enumerate(tensor.dims)}
    if any(declared.stated_axes is not None for declared in inputs):
        stated = [(tensor, axis) for tensor in tensors for axis in tensor.stated_axes or ()]
        names = {tensor.dims[axis] for tensor, axis in stated if isinstance(tensor.dims[axis], str)}
        same = [axis for axis, dim in dims.items() if dim in names]
        return list(dict.fromkeys([(tensor.name, axis) for tensor, axis in stated] + same))
    named = [axis for axis, dim in dims.items() if name_matches(BATCH, dim)]
    inner = {dim for declared in tensors for dim in declared.dims[1:] if isinstance(dim, str)}
    guessed = []
    # The main input is rarely a vector: those are lengths, scales and shapes.
    for declared in sorted(tensors, key=lambda declared: len(declared.dims) < 2):
        axis = _likely_batch_axis(declared)
        if axis is not None and all(declared.name != name for name, _ in named):
            guessed.append((declared, axis))
    if not named and not guessed:
        return []
    dynamic = [
        (declared.name, axis)
        for declared, axis in guessed
        if not isinstance(declared.dims[axis], int) and (axis or declared.dims[0] not in inner)
    ]
    if named:
        return named + dynamic
    lead, axis = guessed[0]
    if isinstance(lead.dims[axis], int):
        # Where fixed sizes disagree, the larger are anchors, layers or halves of a cache.
        fixed = [(tensor, axis) for tensor, axis in guessed if isinstance(tensor.dims[axis], int)]
        lead, axis = min(fixed, key=lambda pair: int(pair[0].dims[pair[1]] or 0))
    if any(
        len(declared.dims) > len(lead.dims) and _likely_batch_axis(declared) is None
        for declared in tensors
    ):
        return []  # The main input is one image or one sequence, and the rest describe it.
    if isinstance(lead.dims[axis], int):
        return [(lead.name, axis), *dynamic]
    return dynamic or [(lead.name, axis)]


def _likely_batch_axis(declared: Input) -> int | None:
    """Return the axis that looks like the batch from this input alone, if any does."""
    dims = declared.dims
    if declared.time_major and len(dims) == 3:
        return 1
    if name_matches(SEQUENCE, dims[0]):
        second_counts = len(dims) > 2 or (len(dims) == 2 and name_matches(BATCH_LETTER, dims[1]))
        return 1 if second_counts and not name_matches(SEQUENCE, dims[1]) else None
    if name_matches(SPATIAL, dims[0]) or name_matches(CHANNEL, dims[0]):
        return None
    if len(dims) == 1:
        is_single_sequence = _ONE_SEQUENCE.search(f"{declared.name} {dims[0]}")
        return None if isinstance(dims[0], int) or is_single_sequence else 0
    if len(dims) == 3 and is_one_image(dims):
        return None
    return 0
