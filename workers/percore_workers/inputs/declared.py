"""The inputs that a model declares, what their dimensions suggest, and which is the batch."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable, Tuple

from percore_workers.protocol import Refusal

Axis = Tuple[str, int]

BATCH = re.compile(r"^[\w.]*batch[\w. ]*$", re.I)
BATCH_LETTER = re.compile(r"^(n|b|bs|bsz)$", re.I)
SEQUENCE = re.compile(r"seq|len|time|token|frame|step|phoneme|^t$", re.I)
SPATIAL = re.compile(r"height|width|^[hw]$", re.I)
# These names mean a length too, besides those of sequences.
LENGTH = re.compile(r"sample|audio|past|total|\+", re.I)
# Exporters number the axes that their user did not name.
_MEANINGLESS = re.compile(r"unk_|dynamic|dim_?\d|^[sud]\d+$", re.I)
CHANNEL = re.compile(r"channel|^c$", re.I)
_ONE_SEQUENCE = re.compile(r"ids|token|wave|audio|sample", re.I)


@dataclass
class Input:
    """One input of a model. A dimension is a size, a name, or None."""

    name: str
    dtype: str
    dims: list[int | str | None]
    container: str = "tensor"  # It may also be "sequence" or "map".
    key_dtype: str = ""  # Only a map has keys.
    any_rank: bool = False  # The model declares no shape, and `dims` is a guess.
    # The next five fields are what the operators that read it require.
    sizes: dict[int, int] = field(default_factory=dict)
    table_rows: int | None = None
    time_major: bool = False
    splits: tuple[str, int] | None = None  # Its values are the lengths of this axis's parts.
    sets_work: bool = False  # Its values decide a size, a number of steps or a branch.
    pad_id: int | None = None  # The model compares its values with this one.
    longest: int | None = None  # The model's configuration limits its length to this.
    # If the user stated the batch axis, this holds it, or is empty where this input has none.
    stated_axes: list[int] | None = None


def dynamic_axes(inputs: Iterable[Input]) -> dict[str, tuple[Input, int]]:
    """Return each axis that has no fixed size, with its input, under the key `INPUT[N]`."""
    return {
        f"{declared.name}[{axis}]": (declared, axis)
        for declared in inputs
        for axis, dim in enumerate(declared.dims)
        if not isinstance(dim, int)
    }


def name_axis(inputs: Iterable[Input], axis: int, size: int, name: str) -> None:
    """Replace a fixed size with a dimension's name, in every input that has it at `axis`."""
    for declared in inputs:
        if declared.dims[axis : axis + 1] == [size]:
            declared.dims[axis] = name


def is_one_image(dims: list[int | str | None]) -> bool:
    """Return whether three dimensions look like one image, with its channels first or last."""

    def large(dim: int | str | None) -> bool:
        return dim >= 32 if isinstance(dim, int) else not name_matches(SEQUENCE, dim)

    channels_last = dims[2] == 3 and isinstance(dims[0], int) and large(dims[0])
    return large(dims[1]) and (channels_last or (dims[0] == 3 and large(dims[2])))


def name_matches(pattern: re.Pattern[str], dim: int | str | None) -> bool:
    """Return whether a dimension has a name, and `pattern` occurs in it."""
    return isinstance(dim, str) and bool(pattern.search(dim))


def is_unnamed(dim: int | str | None) -> bool:
    """Return whether a dimension has no name, or only one that an exporter made up."""
    return dim is None or name_matches(_MEANINGLESS, dim)


def show(dims: list[int] | list[int | str | None]) -> str:
    """Return a shape as a user would type it, such as `batchx3x?x?`."""
    return "x".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


def show_inputs(inputs: Iterable[Input]) -> str:
    """Return the names and shapes of some inputs, for a message."""
    return ", ".join(f"{declared.name} ({show(declared.dims)})" for declared in inputs)


def state_batch_axis(inputs: list[Input], stated: str | None) -> None:
    """Record `--batch-axis` in the inputs, in place. Raise Refusal if there is no such axis."""
    if stated is None:
        return
    name, _, axis = stated.rpartition(":")
    for declared in inputs:
        declared.stated_axes = (
            [int(axis)] if declared.name == name and int(axis) < len(declared.dims) else []
        )
    if name and not any(declared.stated_axes for declared in inputs):
        raise Refusal(f"--batch-axis {stated} is no axis of its inputs: {show_inputs(inputs)}")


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
