"""Refuses to compare two models on work that percore chose, where that would decide the verdict."""

from __future__ import annotations

import shlex
from dataclasses import replace

from percore import text
from percore.artifacts.prepared import REAL_INPUTS, PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.specs import CaseSpec
from percore.errors import UsageError


def check(old: PreparedCase, new: PreparedCase, preparer: Preparer) -> None:
    """Raise UsageError, naming the flag that gives both sides the same real work."""
    sides = old.case, new.case
    if old.case.server or any(case.error for case in sides):
        return
    flags = (flag for case in sides for flag in case.missing_flags)
    if real := next((flag for flag in flags if flag.startswith(REAL_INPUTS)), None):
        raise UsageError(f"the work of these models depends on their inputs' values; give {real}")
    if old.case.made_up_sizes != new.case.made_up_sizes and _shapes(old) != _shapes(new):
        # Only an input's whole shape suits both, as a fixed dimension has no name.
        fixed = min(sides, key=lambda case: len(case.made_up_sizes or {}))
        shapes = (f"{name}={text.shape(shape)}" for name, shape in fixed.shapes.items() if shape)
        words = (word for shape in shapes for word in ("--shape", shape))
        raise UsageError(
            f"the old model would run at {_shapes(old)} and the new one at {_shapes(new)}, since "
            f"percore made up a size; to run both alike, add {shlex.join(words)}"
        )
    smaller, larger = sorted((old, new), key=lambda side: side.case.batch)
    if smaller.case.batch < (batch := larger.case.batch) and _takes(smaller, batch, preparer):
        raise UsageError(
            f"the {larger.case.side} model's batch is fixed at {batch}, and the other one would "
            f"run at {smaller.case.batch}; add --batch {batch}"
        )


def _shapes(side: PreparedCase) -> str:
    return text.listed(list(dict.fromkeys(map(text.shape, side.case.shapes.values()))))


def _takes(side: PreparedCase, batch: int, preparer: Preparer) -> bool:
    spec = side.parts[0].spec
    try:
        preparer.vet([CaseSpec([replace(spec, batch=batch)])])
    except UsageError:
        return False
    return spec.source.can_be_vetted
