"""Single operators for `percore ops`: generated ones, and ONNX backend test cases."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source, identify_files

if TYPE_CHECKING:
    from percore_workers.messages import IdentifyReply

# Each takes a tenth of a millisecond or more on one core, so a call's overhead is under 10%.
_SIZES = {
    "Gemm": ["256x512x512", "8x2048x2048"],
    "MatMul": ["12x128x64x128", "1x512x512x512"],
    "Conv": ["64x56x64x3", "256x14x1024x1"],
    "Attention": ["12x128x64", "4x512x64"],
    "Softmax": ["1536x128"],
    "LayerNormalization": ["512x768"],
    "Add": ["1024x1024"],
    "Mul": ["1024x1024"],
    "Gelu": ["512x1024"],
    "Sigmoid": ["512x1024"],
    "ReduceSum": ["1024x1024"],
    "ReduceMean": ["1024x1024"],
    "ReduceMax": ["1024x1024"],
}
_INTEGER = ("MatMul", "Add", "Mul", "ReduceMax")
GENERATED = [
    f"{operator}-{dtype}-{size}"
    for operator, sizes in _SIZES.items()
    for size in sizes
    for dtype in ("fp32", "fp16", "fp64", "int32")
    if dtype != "int32" or operator in _INTEGER
]


class Generated(Source):
    """One operator in a graph that percore builds, given as `op:OPERATOR-DTYPE-SIZE`."""

    formats = ("onnx",)

    @staticmethod
    def matches(model: str) -> bool:
        return model.startswith("op:") and model[3:] in GENERATED

    @property
    def title(self) -> str:
        return self.model[3:]

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import operator_graphs

        operator, dtype, size = self.title.split("-")
        sizes = [int(extent) for extent in size.split("x")]
        model, feed, expected = operator_graphs.build(operator, dtype, sizes, request.seed)
        with open(os.path.join(folder, "model.onnx"), "wb") as file:
            file.write(model.SerializeToString())
        return replace(_save_case(feed, expected, folder), model="model.onnx", dtype=dtype)


class BackendTest(Source):
    """One of ONNX's backend test cases: a folder with `model.onnx` and `test_data_set_0`."""

    prefix = "op-test:"
    formats = ("onnx",)
    path: str

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.path = model.partition(":")[2]

    @property
    def title(self) -> str:
        return os.path.dirname(self.path)

    def at(self, path: str) -> str:
        return self.prefix + path

    def identify(self, request: Request) -> IdentifyReply:
        return identify_files([self.path, *self._files("input"), *self._files("output")])

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import onnx_graph

        model = onnx_graph.read(self.path)
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        feed, expected = self._read("input", inputs), self._read("output", model.graph.output)
        return replace(_save_case(feed, expected, folder), dtype=onnx_graph.precision(model))

    def _files(self, side: str) -> list[str]:
        folder = glob.escape(os.path.dirname(self.path))
        paths = glob.glob(os.path.join(folder, "test_data_set_0", f"{side}_[0-9]*.pb"))
        return sorted(paths, key=lambda path: int(re.findall(r"\d+", path)[-1]))

    def _read(self, side: str, declared: Any) -> dict[str, Any]:
        import onnx
        from onnx import numpy_helper

        files = self._files(side)
        if len(files) != len(declared):
            raise Refusal(f"it has {len(declared)} {side}s, and test_data_set_0 has {len(files)}")
        if not all(value.type.HasField("tensor_type") for value in declared):
            raise Refusal(f"an {side} is not a tensor")
        arrays = [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
        if odd := [array.dtype for array in arrays if array.dtype.isbuiltin == 2]:
            raise Refusal(f"numpy has no type {odd[0]}")
        return {value.name: array for value, array in zip(declared, arrays)}


def _save_case(feed: dict[str, Any], expected: dict[str, Any], folder: str) -> ModelFacts:
    """Save an operator's feed and expected outputs, and describe them."""
    from percore_workers.checking import reference
    from percore_workers.inputs import feeds

    feeds.save(os.path.join(folder, feeds.FILE), feed)
    return ModelFacts(
        batch=1,
        unit="calls/s",
        inputs=feeds.FILE,
        shapes={name: list(array.shape) for name, array in feed.items()},
        reference=reference.save(folder, expected),
    )
