"""Converts an ONNX file for `--dtype`, with ONNX Runtime's own tools."""

from __future__ import annotations

import os
import platform
from collections import Counter
from typing import Any, Iterator

import onnx

from percore_workers.inputs import rows
from percore_workers.inputs.calibration import calibration_rows, feed_of
from percore_workers.protocol import Fallback
from percore_workers.runtimes.base import Task
from percore_workers.runtimes.onnx_session import import_runtime
from percore_workers.sources import onnx_graph

_PRODUCTS = ["MatMul", "Attention", "LSTM"]  # Quantising a table of embeddings saves no time.
_PER_CHANNEL_OPSET = 13


def convert(task: Task, target: str) -> None:
    """Write a task's model to `target` as fp16, or else int8. Inputs and outputs keep their types.

    Raises Fallback if nothing was quantised.
    """
    import_runtime()
    model = onnx.load(task.model)
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 2**30
    if task.dtype == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=large)
        onnx.save(model, target, save_as_external_data=large)
        return
    from onnxruntime import quantization

    settings = {"reduce_range": _saturates(), "use_external_data_format": large}
    operators = Counter(node.op_type for node in model.graph.node)
    # ONNX Runtime advises static quantisation for convolutions, and dynamic for transformers.
    if operators["Conv"] and operators["Conv"] >= operators["MatMul"]:
        feeds = _calibration_feeds(task, {value.name for value in model.graph.input})
        opset = max(
            entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")
        )
        quantization.quantize_static(
            model,
            target,
            type("Reader", (), {"get_next": lambda _: next(feeds, None)})(),
            per_channel=opset >= _PER_CHANNEL_OPSET,
            activation_type=quantization.QuantType.QUInt8,
            **settings,
        )
    else:
        # These shapes would be stale once the quantiser has rewritten Gemm.
        del model.graph.value_info[:]
        quantization.quantize_dynamic(model, target, _PRODUCTS, per_channel=True, **settings)
    if onnx_graph.precision(onnx_graph.read(target)) != "int8":
        raise Fallback("ONNX Runtime finds nothing to quantise in this model; leave out --dtype")


def _saturates() -> bool:
    """Return whether this CPU's sums of 8-bit products can overflow, as on x86 without VNNI."""
    with open("/proc/cpuinfo") as file:
        return platform.machine() == "x86_64" and "vnni" not in file.read()


def _calibration_feeds(task: Task, names: set[str]) -> Iterator[dict[str, Any]]:
    """Yield batches of the user's rows that are set aside for this, or else the task's inputs."""
    like = {name: array for name, array in task.feed().items() if name in names}
    if not task.details.get("has_rows"):
        yield like
        return
    real = rows.load(os.path.dirname(task.real_inputs or ""))
    chosen = calibration_rows(len(real.sizes))
    for first in range(0, len(chosen), task.batch):
        members = [chosen[(first + n) % len(chosen)] for n in range(task.batch)]
        sizes = [task.sizes[name] for name in real.dimensions]
        if task.dynamic_axes:
            sizes = [max(size) for size in zip(*(real.sizes[row] for row in members))]
        yield feed_of(real, members, sizes, like)
