"""Arrays in JSON: as nested lists, or packed, which is many times quicker for large ones."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from percore_workers.deployed.padding import BadRequest


def packed(array: Any) -> Any:
    """Return an array as its type, its shape and its bytes in base64. Text stays a list."""
    array = np.asarray(array)
    if array.dtype.kind not in "fiub":
        return array.tolist()
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "base64": data}


def listed(array: Any) -> Any:
    """Return an array as nested lists. JSON has no NaN or infinity, so those are given as text."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    values = array.astype(object)
    values[np.isnan(array)] = "NaN"
    values[array == np.inf], values[array == -np.inf] = "Infinity", "-Infinity"
    return values.tolist()


def unpacked(value: Any) -> Any:
    """Return the array of either form, or raise BadRequest."""
    try:
        if not isinstance(value, dict):
            # numpy would give every value the room of the longest text, which can be gigabytes.
            values = np.array(value, object)
            kinds = set(map(type, values.ravel()))
            return values if str in kinds and list not in kinds else np.asarray(value)
        data = base64.b64decode(value["base64"])
        return np.frombuffer(data, value["dtype"]).reshape(value["shape"])
    except Exception as error:  # For a bad dtype, numpy may even raise SyntaxError.
        raise BadRequest(
            "an input must be nested lists of equal lengths, or an object whose dtype, shape and "
            f"base64 agree ({error!r})"
        ) from None
