"""The inputs that a model declares, and what the names of their dimensions suggest."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable, Tuple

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
