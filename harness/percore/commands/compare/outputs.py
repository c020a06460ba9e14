"""How far two models' outputs differ, on the same inputs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from percore.results.figures import Record
from percore.results.models import OutputSample


class OutputDifference(Record):
    """The worst of each measure over the outputs, or why they cannot be compared."""

    relative_error: float | None = None  # It is the error's length over that of the old output.
    max_error: float | None = None
    cosine: float | None = None
    reason: str | None = None


def difference(old: OutputSample | None, new: OutputSample | None) -> OutputDifference:
    """Compare outputs by name, or in order if the two share no name."""
    if not (old and new and old.values and new.values):
        return OutputDifference(reason="a model does not return them")
    if old.inputs != new.inputs:
        return OutputDifference(reason="the two models were given different inputs")
    pairs = [(name, name) for name in old.values if name in new.values]
    if lost := [name for name in old.values if name not in new.values and pairs]:
        return OutputDifference(reason=f"the new model has no output '{lost[0]}'")
    errors = []
    for before, after in pairs or zip(old.values, new.values, strict=False):
        if old.shapes[before] != new.shapes[after]:
            return OutputDifference(reason=f"'{after}' has changed its shape")
        was, now = np.array(old.values[before], float), np.array(new.values[after], float)
        if (np.isnan(was) != np.isnan(now)).any():
            return OutputDifference(reason=f"'{after}' is NaN or infinite in other places")
        errors.append(_error(np.nan_to_num(was), np.nan_to_num(now)))
    relative, largest, cosines = zip(*errors, strict=True)
    return OutputDifference(
        relative_error=max(relative), max_error=max(largest), cosine=min(cosines)
    )


def _error(was: NDArray[np.float64], now: NDArray[np.float64]) -> tuple[float, float, float]:
    if np.array_equal(was, now):
        return 0.0, 0.0, 1.0
    before, after = (float(np.linalg.norm(output)) or 1.0 for output in (was, now))
    relative = float(np.linalg.norm(now - was)) / before
    return relative, float(np.abs(now - was).max()), float(was @ now) / before / after
