"""Keeps a few values of a model's outputs, so that two models can be set against each other."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np

from percore_workers.inputs import feeds

_MOST_VALUES, _MOST_OUTPUTS = 2000, 16


def sample(outputs: dict[str, Any] | str, inputs_file: str | None) -> dict[str, Any] | None:
    """Return the fields of an `OutputSample`, or None if there are no numbers to keep."""
    if isinstance(outputs, str) or not inputs_file:
        return None
    arrays = {name: np.asarray(array) for name, array in outputs.items()}
    names = [name for name, array in arrays.items() if array.dtype.kind in "fiub"][:_MOST_OUTPUTS]
    digest = hashlib.sha256()
    for array in feeds.load(inputs_file).values():
        # An fp16 file of a model is given the same numbers, rounded.
        digest.update((array.astype(np.float16) if array.dtype.kind == "f" else array).tobytes())
    return {
        "inputs": digest.hexdigest()[:16],
        "shapes": {name: list(arrays[name].shape) for name in names},
        "values": {name: _spread(arrays[name].ravel()) for name in names},
    }


def _spread(values: Any) -> list[float | None]:
    # A fixed step could land on the same column of every row.
    kept = np.random.RandomState(0).randint(max(1, len(values)), size=_MOST_VALUES)
    chosen = values[kept] if len(values) > _MOST_VALUES else values
    return [value if math.isfinite(value) else None for value in chosen.astype(float).tolist()]
