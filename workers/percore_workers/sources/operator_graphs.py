"""Builds one-node graphs. numpy works out their outputs, so that no runtime checks itself."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

_TYPES = {"fp32": "float32", "fp16": "float16", "fp64": "float64", "int32": "int32"}
_OPSETS = {"Attention": 23, "Gelu": 20}


def build(operator: str, dtype: str, sizes: list[int], seed: int) -> tuple[Any, Any, Any]:
    """Return the model of one operator, its feed and its expected output."""
    random = np.random.default_rng(seed)
    inputs, weights, attributes = _signature(operator, sizes)
    scale = 8 if dtype == "int32" else 1
    values = {
        name: ((random.random(shape) * 2 - 1) * scale).astype(_TYPES[dtype])
        for name, shape in {**inputs, **weights}.items()
    }
    expected = _EXPECTED[operator](*(array.astype(np.float64) for array in values.values()))
    if operator == "ReduceSum":
        weights, values = {"axes": ()}, {**values, "axes": np.array([-1])}
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(_TYPES[dtype]))
    graph = helper.make_graph(
        [helper.make_node(operator, list(values), ["y"], **attributes)],
        operator,
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("y", kind, expected.shape)],
        [numpy_helper.from_array(values[name], name) for name in weights],
    )
    opset = helper.make_opsetid("", _OPSETS.get(operator, 17))
    model = helper.make_model(graph, opset_imports=[opset], ir_version=9)
    return model, {name: values[name] for name in inputs}, {"y": expected}


def _signature(operator: str, sizes: list[int]) -> tuple[Any, Any, dict[str, Any]]:
    """Return the shapes of an operator's inputs and of its weights, and its attributes."""
    if operator == "Gemm":
        m, k, n = sizes
        return {"a": (m, k)}, {"w": (k, n), "bias": (n,)}, {}
    if operator == "MatMul":
        batch, m, k, n = sizes
        return {"a": (batch, m, k), "b": (batch, k, n)}, {}, {}
    if operator == "Conv":
        into, side, out, size = sizes
        return (
            {"x": (1, into, side, side)},
            {"w": (out, into, size, size)},
            {"pads": [size // 2] * 4},
        )
    if operator == "Attention":
        return dict.fromkeys("qkv", (1, *sizes)), {}, {}
    if operator == "LayerNormalization":
        return {"x": sizes}, {"scale": sizes[-1:], "bias": sizes[-1:]}, {}
    if operator in ("Add", "Mul"):
        return {"a": sizes, "b": sizes}, {}, {}
    return {"x": sizes}, {}, {"axes": [-1]} if operator in ("ReduceMean", "ReduceMax") else {}


def _softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _conv(x: Any, w: Any) -> Any:
    padded = np.pad(x[0], [(0, 0), *[(w.shape[-1] // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (1, *w.shape[-2:]))[:, :, :, 0]
    return np.tensordot(w, windows, ([1, 2, 3], [0, 3, 4]))[None]


def _layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    spread = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - x.mean(-1, keepdims=True)) / spread * scale + bias


_EXPECTED: dict[str, Any] = {
    "Gemm": lambda a, w, bias: a @ w + bias,
    "MatMul": np.matmul,
    "Conv": _conv,
    "Attention": lambda q, k, v: _softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v,
    "Softmax": _softmax,
    "LayerNormalization": _layer_norm,
    "Add": np.add,
    "Mul": np.multiply,
    "Gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ReduceSum": lambda x: x.sum(-1, keepdims=True),
    "ReduceMean": lambda x: x.mean(-1, keepdims=True),
    "ReduceMax": lambda x: x.max(-1, keepdims=True),
}
