"""Imports ONNX Runtime and runs its sessions, for the backend and for reference outputs."""

from __future__ import annotations

import ctypes
import math
import os
from functools import partial
from typing import Any, Callable

CPU = "CPUExecutionProvider"


def import_runtime() -> Any:
    """Import `onnxruntime` with its telemetry off, and return it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def bind(session: Any, feed: dict[str, Any]) -> Callable[[], Any]:
    """Return the function that runs `session` on `feed`."""
    outputs = session.get_outputs()
    names = [output.name for output in outputs]
    input_types = {node.name: node.type for node in session.get_inputs()}
    # An exporter drops the inputs that the model does not use.
    feed = {name: array for name, array in feed.items() if name in input_types}
    output_types = [output.type for output in outputs]
    if not any(map(_non_numpy_type_code, [*input_types.values(), *output_types])):
        return partial(session.run, names, feed)
    ort_value = import_runtime().OrtValue
    values = {}
    for name, array in feed.items():
        if code := _non_numpy_type_code(input_types[name]):
            values[name] = ort_value.ortvalue_from_numpy_with_onnx_type(array, code)
        else:
            values[name] = ort_value.ortvalue_from_numpy(array)
    return partial(session.run_with_ort_values, names, values)


def outputs_of(session: Any, feed: dict[str, Any]) -> dict[str, Any]:
    """Make one call, and return its outputs as arrays by name.

    Sequences and maps are flattened, and float8 outputs are left out.
    """
    import numpy as np

    def flat(value: Any) -> Any:
        if isinstance(value, (list, dict)):
            parts = value if isinstance(value, list) else [value[key] for key in sorted(value)]
            return np.concatenate([np.ravel(flat(part)) for part in parts] or [np.zeros(0)])
        if not hasattr(value, "data_ptr"):
            return np.asarray(value)
        if value.data_type() != "tensor(bfloat16)":
            return value.numpy()
        bits = np.frombuffer(ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape())), "u2")
        return (bits.astype("u4") << 16).view("f4").reshape(value.shape())

    results = zip(session.get_outputs(), bind(session, feed)())
    return {
        output.name: flat(value)
        for output, value in results
        if value is not None and "float8" not in output.type
    }


def _non_numpy_type_code(type_name: str) -> int:
    """Return ONNX's code for a tensor type that numpy lacks, or 0 for any other."""
    names = ("bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz")
    return {f"tensor({name})": code for code, name in enumerate(names, 16)}.get(type_name, 0)
