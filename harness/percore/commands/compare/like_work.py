"""Gives the two models of a comparison the same work, as far as both can take it."""

from __future__ import annotations

from dataclasses import replace

from percore.artifacts.prepared import REAL_INPUTS, PreparedCase
from percore.artifacts.preparer import Preparer
from percore.errors import UsageError


def aligned(old: PreparedCase, new: PreparedCase, preparer: Preparer) -> list[PreparedCase]:
    """Return both sides, each with the other's size for an axis that only it leaves open.

    Sizes that both models fix, or that the user chose for both, are part of the change.
    """
    sides = [old, new]
    if old.case.server or old.case.error or new.case.error:
        return sides
    flags = (flag for side in sides for flag in side.case.missing_flags)
    if real := next((flag for flag in flags if flag.startswith(REAL_INPUTS)), None):
        raise UsageError(f"the work of these models depends on their inputs' values; give {real}")
    # Axes that differ alike, such as those of token ids and their mask, must change together.
    for sizes in dict.fromkeys(pair for _, _, pair in _differing_axes(old, new)):
        resized = {
            index: other
            for index in (1, 0)
            if (other := _resized(sides[index], sides[1 - index], sizes[index], preparer))
        }
        for index, other in resized.items():
            if len(resized) == 1 or sizes[index] in sides[index].case.chosen_dimensions.values():
                sides[index] = other
                break
    return sides


def _differing_axes(
    side: PreparedCase, other: PreparedCase
) -> list[tuple[str, int, tuple[int, int]]]:
    """Return each input's name, axis and two sizes. Inputs match by name, or else by position."""
    ours, theirs = side.case.shapes, other.case.shapes
    if ours.keys() != theirs.keys() and len(ours) == len(theirs):
        theirs = dict(zip(ours, theirs.values(), strict=True))
    return [
        (name, axis, sizes)
        for name, shape in ours.items()
        if len(shape) == len(theirs.get(name, []))
        for axis, sizes in enumerate(zip(shape, theirs.get(name, []), strict=True))
        if sizes[0] != sizes[1]
    ]


def _resized(
    side: PreparedCase, other: PreparedCase, size: int, preparer: Preparer
) -> PreparedCase | None:
    """Return a side with the other's sizes in place of this one, or None if it cannot take them."""
    shapes = {name: list(shape) for name, shape in side.case.shapes.items() if shape}
    for name, axis, (ours, theirs) in _differing_axes(side, other):
        if ours == size:
            shapes[name][axis] = theirs
    [part] = side.spec.parts
    assert part.settings
    part = replace(part, settings=replace(part.settings, shape=shapes))
    try:
        resized = preparer.case(replace(side.spec, parts=[part]))
    except UsageError:
        return None
    return None if resized.case.error else resized
