"""Arrays in JSON: as nested lists, or packed, which is many times quicker for large ones."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np


def packed(array: Any) -> Any:
    """Return an array as its type, its shape and its bytes in base64. Text stays a list."""
    array = np.asarray(array)
    if array.dtype.kind not in "fiub":
        return array.tolist()
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "base64": data}


def unpacked(value: Any) -> Any:
    """Return the array of either form. It raises KeyError, TypeError or ValueError on neither."""
    if not isinstance(value, dict):
        return np.asarray(value)
    return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]).reshape(value["shape"])
