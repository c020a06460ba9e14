"""Gives every dynamic dimension of a model's inputs a size. It does no I/O."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Dict, List

from percore_workers.inputs.batch_axis import evident_batch_axes, recurrent_state_axes
from percore_workers.inputs.declared import (
    BATCH,
    CHANNEL,
    LENGTH,
    SEQUENCE,
    SPATIAL,
    Axis,
    Input,
    dynamic_axes,
    is_one_image,
    is_unnamed,
    name_matches,
    show,
    show_inputs,
)
from percore_workers.protocol import Refusal

Shapes = Dict[str, List[int]]

_MOST_ELEMENTS = 2**32  # That is 16 GiB of float32, in every worker.


@dataclass(frozen=True)
class Guess:
    """The sizes to give a sequence's length and an image's side where nobody has said."""

    sequence: int = 128
    image: int = 224


# These are tried in order until the model runs, as position tables and attention windows accept
# only some sizes. 77 is CLIP's text, 3,000 Whisper's frames, and 16,000 a second of speech.
GUESSES = [
    Guess(*sizes)
    for sizes in [
        (128, 224), (77, 256), (64, 384), (32, 512), (16, 640), (8, 128), (1, 64), (512, 32),
        (3000, 1024), (16000, 28),
    ]
]  # fmt: skip


@dataclass
class Resolved:
    """The shapes of a model's inputs with every size settled, and which sizes were guessed."""

    batch: int
    shapes: Shapes = field(default_factory=dict)
    batch_axes: list[Axis] = field(default_factory=list)
    chosen: dict[str, int] = field(default_factory=dict)  # Nobody specified these dimensions.
    batch_named: bool = False  # The model calls that axis its batch, so it is no guess.
    # Guessed sizes with little behind them, as `chosen` names them, and what each was taken for.
    doubtful: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)  # These dynamic dimensions are lengths.
    # The work depends on these of the `chosen`, and neither the model nor the user gave them.
    made_up: dict[str, int] = field(default_factory=dict)


def resolve(inputs: list[Input], batch: int | None, given: Shapes, guess: Guess) -> Resolved:
    """Give every dimension a size, or raise Refusal if the model cannot take what was asked.

    `given` holds whole shapes by input name, and single sizes by dimension or as `INPUT[N]`.
    """
    by_name = {declared.name: declared for declared in inputs}
    sizes, named = _given_sizes(by_name, given)
    axes = evident_batch_axes(inputs)
    doubtful = {}
    for name, axis in recurrent_state_axes(inputs, axes):
        dim = by_name[name].dims[axis]
        size = sizes.get((name, axis), named.get(str(dim)))
        if size in (None, 1):
            axes.append((name, axis))
        if size is None:
            doubtful[f"{name}[{axis}]"] = "the batch"
    batch = _resolve_batch(by_name, axes, batch, sizes, named)
    for name, axis in axes:
        dim = by_name[name].dims[axis]
        if not isinstance(dim, int):
            sizes[name, axis] = batch
            if dim:
                named[dim] = batch
    for declared in inputs:
        for axis, size in declared.sizes.items():
            dim = declared.dims[axis]
            if isinstance(dim, str):
                named.setdefault(dim, size)

    shapes: Shapes = {}
    chosen, made_up = {}, {}
    for declared in inputs:
        shapes[declared.name] = []
        for axis, dim in enumerate(declared.dims):
            if isinstance(dim, int):
                size = dim
            elif (declared.name, axis) in sizes:
                size = sizes[declared.name, axis]
            elif dim and dim in named:
                size = named[dim]
            else:
                size = declared.sizes.get(axis) or _guess_size(declared, axis, guess, named)
                key = dim or f"{declared.name}[{axis}]"
                chosen[key] = size
                if axis not in declared.sizes and not _has_evident_role(declared, axis, axes):
                    doubtful[key] = str(size)
                # Any other size is evidently a batch of 1, an empty past, or a sum of these.
                is_guess = size > (0 if key in doubtful else 3)
                if is_guess and axis not in declared.sizes and not follows_others(dim):
                    made_up[key] = size
                if dim:
                    named[dim] = size
            shapes[declared.name].append(size)
    elements = [math.prod(shape) for shape in shapes.values()]
    if elements and not 0 < sum(elements) < _MOST_ELEMENTS:
        raise Refusal(
            f"its inputs would have {sum(elements):,} elements; check --shape and --batch"
        )
    batch_named = any(name_matches(BATCH, by_name[name].dims[axis]) for name, axis in axes)
    lengths = _lengths(inputs, shapes, axes)
    return Resolved(batch, shapes, axes, chosen, batch_named, doubtful, lengths, made_up)


def follows_others(dim: int | str | None) -> bool:
    """Return whether a dimension's size is a sum of others, as that of a decoder's mask is."""
    return isinstance(dim, str) and bool(re.search(r"\+|total", dim))


def _lengths(inputs: list[Input], shapes: Shapes, batch: list[Axis]) -> dict[str, int]:
    """Return the size of each dynamic dimension that is evidently the length of a sequence."""
    lengths = {}
    for key, (declared, axis) in dynamic_axes(inputs).items():
        dim, size = declared.dims[axis], shapes[declared.name][axis]
        has_name = name_matches(SEQUENCE, dim) or name_matches(LENGTH, dim)
        if not size or (declared.name, axis) in batch or follows_others(dim):
            continue
        if has_name or (len(declared.dims) == 2 and _has_evident_role(declared, axis, batch)):
            lengths[str(dim or key)] = size
    return lengths


def _given_sizes(inputs: dict[str, Input], given: Shapes) -> tuple[dict[Axis, int], dict[str, int]]:
    """Return the sizes that the user gave, by axis and by the name of the dimension."""
    symbols = {dim for declared in inputs.values() for dim in declared.dims if isinstance(dim, str)}
    dynamic = dynamic_axes(inputs.values())
    sizes: dict[Axis, int] = {}
    named: dict[str, int] = {}
    for name, shape in given.items():
        if name in inputs:
            dims = inputs[name].dims
            if len(dims) != len(shape) or any(
                isinstance(dim, int) and dim != size for dim, size in zip(dims, shape)
            ):
                raise Refusal(
                    f"input '{name}' has the shape {show(dims)}, which {show(shape)} does not fit"
                )
            for axis, (dim, size) in enumerate(zip(dims, shape)):
                sizes[name, axis] = size
                if isinstance(dim, str):
                    named.setdefault(dim, size)
        elif name in symbols and len(shape) == 1:
            named[name] = shape[0]
        elif name in dynamic and len(shape) == 1:
            owner, axis = dynamic[name]
            sizes[owner.name, axis] = shape[0]
            if isinstance(symbol := owner.dims[axis], str):
                named.setdefault(symbol, shape[0])
        else:
            listed = show_inputs(inputs.values())
            raise Refusal(f"the model has no input or dimension '{name}'; its inputs: {listed}")
    return sizes, named


def _resolve_batch(
    inputs: dict[str, Input],
    axes: list[Axis],
    asked: int | None,
    sizes: dict[Axis, int],
    named: dict[str, int],
) -> int:
    """Return the batch size on which the model, `--batch` and `--shape` agree."""
    if not axes:
        if asked not in (None, 1):
            raise Refusal(
                f"the model has no batch axis, so --batch {asked} cannot run; leave it out, or "
                "export the model with a dynamic dimension named 'batch'"
            )
        return 1
    name, axis = axes[0]
    fixed = inputs[name].dims[axis]
    if isinstance(fixed, int):
        if fixed < 1 or asked not in (None, fixed):
            raise Refusal(
                f"input '{name}' has its batch fixed at {fixed}, so --batch {asked} cannot run; "
                "leave it out, export the model with a dynamic batch, or correct --batch-axis"
            )
        return fixed
    given = (
        sizes.get((name, axis), named.get(str(inputs[name].dims[axis]))) for name, axis in axes
    )
    stated = {size for size in given if size is not None}
    if len(stated) > 1 or 0 in stated:
        raise Refusal(
            f"the inputs need one batch size above 0, and were given {sorted(stated)}; "
            "if they really differ, say which one counts with --batch-axis INPUT:0"
        )
    if asked and stated - {1, asked}:
        raise Refusal(
            f"--shape gives a batch of {stated.pop()}, and --batch gives {asked}; "
            "write 1 in the shape, and --batch takes its place"
        )
    return asked or (stated.pop() if stated else 1)


def _guess_size(declared: Input, axis: int, guess: Guess, named: dict[str, int]) -> int:
    """Return a size for a dynamic axis, going by its name and its place in the shape."""
    dim, rank = declared.dims[axis], len(declared.dims)
    if follows_others(dim):
        # A decoder's mask covers the past and the new tokens.
        past = sum(size for name, size in named.items() if re.match(r"past\w*$", name))
        return past + named.get("sequence_length", guess.sequence)
    if isinstance(dim, str) and "past" in dim:
        return 0
    if name_matches(BATCH, dim) or (
        dim is None and axis == 0 and rank > 1 and declared.stated_axes == []
    ):
        return 1
    if name_matches(CHANNEL, dim):
        return 3
    if name_matches(SPATIAL, dim):
        return guess.image
    is_image = rank >= 4 or (rank == 3 and is_one_image(declared.dims))
    if name_matches(SEQUENCE, dim) or not is_image:
        return guess.sequence
    if rank > 3 and axis == 1 and declared.dims[-1] not in (1, 3, 4):
        return 3
    return guess.image if rank <= 4 or axis >= rank - 2 else 16


def _has_evident_role(declared: Input, axis: int, batch: list[Axis]) -> bool:
    """Return whether a dynamic axis is evidently a batch, a length or an image's side."""
    dim, rank = declared.dims[axis], len(declared.dims)
    if any(name_matches(pattern, dim) for pattern in (BATCH, SEQUENCE, LENGTH, SPATIAL)):
        return True
    if rank == 3 and is_one_image(declared.dims):
        return True
    if rank >= 4:
        if declared.dims[-1] in (1, 3, 4):
            return axis >= rank - 3
        channels = declared.sizes.get(1, declared.dims[1])
        return axis >= rank - 2 and (1 in declared.sizes or channels in (1, 3, 4, None))
    # An unnamed axis is a length if it is all that is left to choose in a batch of items.
    dynamic = {index for _, index in dynamic_axes([declared]).values()} - set(declared.sizes)
    batch_axis = dict(batch).get(declared.name)
    return is_unnamed(dim) and batch_axis is not None and dynamic - {batch_axis} == {axis}
