"""The `openvino` backend, on the CPU. Its artifact is the compiled model's blob."""

from __future__ import annotations

import os
import re
from collections import Counter
from functools import partial, reduce
from typing import Any, Callable

from percore_workers.counts.formulas import coarsest
from percore_workers.protocol import Fallback, Refusal
from percore_workers.runtimes.base import Backend, Runner, ShapeSupport, Task, Worker

_BLOB, _BAD_INDEX = "model.blob", "percore.bad_index"
_HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}
_PRECISIONS = {**{hint: name for name, hint in _HINTS.items()}, "i8": "int8", "u8": "int8"}
_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul", "RNNCell", "RNNSeq")
_NO_ARITHMETIC = ("Input", "Output", "Const", "Reorder", "Convert", "Reshape")


def _import_runtime() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    return openvino


def _cpu_has(core: Any, dtype: str) -> bool:
    return dtype.upper() in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _config(core: Any, task: Task) -> dict[str, Any]:
    # Asked for a type that the CPU lacks, it would take another narrow one.
    is_supported = _cpu_has(core, task.dtype or "")
    return {
        "INFERENCE_NUM_THREADS": task.threads,
        "NUM_STREAMS": str(task.streams),
        # Left on, every worker would pin itself to the same first cores.
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,  # Which CPUs are used is settled by the affinity.
        # Left unset, a float32 model runs in bfloat16 wherever the CPU has it.
        "INFERENCE_PRECISION_HINT": _HINTS.get(task.dtype or "", "f32") if is_supported else "f32",
    }


def _precision(compiled: Any) -> str:
    return _PRECISIONS[compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()]


class OpenVinoRunner(Runner):
    """Runs a compiled model, with an inference request for each stream."""

    def __init__(self, compiled: Any, feed: dict[str, Any], task: Task) -> None:
        self._compiled, self._feed, self._task = compiled, feed, task
        self.takes_fewer_items = _has_dynamic_inputs(compiled)
        self._shapes_that_ran: set[object] = set()
        self._requests = [compiled.create_infer_request() for _ in range(task.streams)]
        for request in self._requests:
            request.set_input_tensors(_tensors(compiled, feed))

    def call(self, stream: int) -> Callable[[], object]:
        return partial(self._requests[stream].infer, share_outputs=True)

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        request, tensors = self._requests[stream], _tensors(self._compiled, feed)
        shapes = tuple(array.shape for array in feed.values())

        def call() -> object:
            request.set_input_tensors(tensors)
            if shapes in self._shapes_that_ran:
                return request.infer(share_outputs=True)
            self._shapes_that_ran.add(shapes)
            return _infer_or_raise(request)

        return call

    def outputs(self, stream: int) -> dict[str, Any]:
        return self.outputs_on(stream, self._feed)

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any]:
        self._requests[stream].set_input_tensors(_tensors(self._compiled, feed))
        return _by_name(self._compiled, _infer_or_raise(self._requests[stream]))

    def describe(self) -> dict[str, Any]:
        nodes = self._compiled.get_runtime_model().get_ordered_ops()
        layers = [
            {key: value.astype(str) for key, value in node.get_rt_info().items()} for node in nodes
        ]
        kernels = Counter(
            f"{layer['layerType']} {layer['primitiveType']}"
            for layer in layers
            if layer["layerType"] not in _NO_ARITHMETIC
        )
        # It runs a dynamically quantised model in floating point, with the rounding imitated.
        # A layer's `runtimePrecision` is int8 even if only its weights are, so go by its data.
        in_integers = any(
            node.get_input_element_type(0).get_type_name() in ("i8", "u8")
            for node, layer in zip(nodes, layers)
            if layer["layerType"] in _PRODUCTS
        )
        return {
            "threads": self._compiled.get_property("INFERENCE_NUM_THREADS"),
            "precision": "int8" if in_integers else _precision(self._compiled),
            "providers": list(self._compiled.get_property("EXECUTION_DEVICES")),
            "dynamic_shapes": _has_dynamic_inputs(self._compiled) and not self._task.dynamic_axes,
            "kernels": dict(kernels.most_common(12)),
        }


def _has_dynamic_inputs(model: Any) -> bool:
    return any(port.partial_shape.is_dynamic for port in model.inputs)


def _outputs(compiled: Any, feed: dict[str, Any]) -> dict[str, Any]:
    request = compiled.create_infer_request()
    request.set_input_tensors(_tensors(compiled, feed))
    return _by_name(compiled, _infer_or_raise(request))


def _infer_or_raise(request: Any) -> Any:
    """Make a call, and return copies of its outputs.

    With one thread, `infer` raises nothing when the model fails, and returns the outputs of the
    call before. An asynchronous call does raise.
    """
    request.start_async()
    request.wait()
    return request.results


def _by_name(compiled: Any, results: Any) -> dict[str, Any]:
    outputs = {name: results[i] for i, port in enumerate(compiled.outputs) for name in port.names}
    if outputs.pop(_BAD_INDEX, False):
        raise IndexError("the model reads beyond the end of a table")
    return outputs


def _add_index_checks(model: Any) -> None:
    """Add an output that is true if a `Gather` is out of range, since OpenVINO then gives zeros."""
    import numpy as np
    from openvino import opset13 as ops

    flags = []
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Gather":
            data, indices, axis = node.input_values()
            if indices.node.get_type_name() != "Constant":
                rows = ops.gather(ops.shape_of(data), axis, np.int64(0))
                flat = ops.convert(ops.reshape(indices, np.array([-1]), False), "i64")
                beyond = ops.greater_equal(flat, rows), ops.less(flat, ops.negative(rows))
                flags += [ops.reduce_logical_or(flag, np.array([0])) for flag in beyond]
    if flags:
        output = reduce(ops.logical_or, flags).output(0)
        output.set_names({_BAD_INDEX})
        model.add_results([ops.result(output)])


def _arrays_in_port_order(model: Any, feed: dict[str, Any]) -> list[Any]:
    """Return an array for each input. One that is also an output may have lost its own name."""
    arrays = []
    for index, port in enumerate(model.inputs):
        names = [name for name in (*port.names, port.node.friendly_name) if name in feed]
        if not names and len(feed) != len(model.inputs):
            raise Refusal(f"OpenVINO has an input {port.names} that the model does not")
        arrays.append(feed[names[0]] if names else list(feed.values())[index])
    return arrays


def _tensors(compiled: Any, feed: dict[str, Any]) -> dict[int, Any]:
    tensor, tensors = _import_runtime().Tensor, {}
    for index, (port, array) in enumerate(
        zip(compiled.inputs, _arrays_in_port_order(compiled, feed))
    ):
        if port.element_type.get_type_name() == "bf16":
            tensors[index] = tensor(port.element_type, array.shape)
            tensors[index].data.view(array.dtype)[...] = array  # The feed holds its bits.
        else:
            tensors[index] = tensor(array.astype(str) if array.dtype == object else array)
    return tensors


class OpenVino(Backend):
    """Runs ONNX models on the CPU with OpenVINO."""

    formats = ("onnx",)
    dtypes = tuple(_HINTS)
    compiles_per_threads = True
    can_add_index_checks = True
    largest_integer = 2**24  # It computes in 32 bits, and some operators through fp32.
    also_needs = ("openvino-telemetry>=2026.5.1",)  # Earlier ones ignore the opt-out.
    install = "pip install openvino (the extra percore[openvino])"

    def explain(self, log: str) -> str | None:
        absent = re.findall(r"No conversion rule found for operations: (.+)", log)
        failed = re.findall(r"Conversion is failed for: (.+)", log)
        if operators := ", ".join(dict.fromkeys(absent + failed)):
            return f"OpenVINO cannot convert this model's {operators}; use --backend onnxruntime."
        return None

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        return "each" if padded else "any"  # Fixed shapes are faster.

    def loads_model_file(self, task: Task) -> bool:
        return False

    def probe(self) -> dict[str, Any]:
        return {"versions": {"openvino": _import_runtime().__version__.partition("-")[0]}}

    def lacking_dtypes(self) -> list[str]:
        core = _import_runtime().Core()
        return [dtype for dtype in self.dtypes if not _cpu_has(core, dtype)]

    def compile(self, task: Task) -> None:
        compiled = self._compile(_import_runtime().Core(), task.feed(), task)
        if task.converted and _precision(compiled) != task.dtype:
            raise Fallback(
                f"this CPU has no {task.dtype} for OpenVINO, which would run {_precision(compiled)}"
            )
        with open(os.path.join(task.artifact or "", _BLOB), "wb") as file:
            file.write(compiled.export_model().getbuffer())

    def _compile(self, core: Any, feed: dict[str, Any], task: Task) -> Any:
        """Compile for the case's fixed shapes, which is fastest, unless only dynamic ones work.

        Fixing the shapes breaks a branch that is not taken, and OpenVINO miscompiles a few.
        """
        from percore_workers.checking import compare

        def build(fixed: bool) -> Any:
            self.stopwatch.restart()  # Only the compile that is kept counts.
            model = core.read_model(task.model)
            if task.details.get("checks_indices"):
                _add_index_checks(model)
            if fixed:
                shapes = [list(array.shape) for array in _arrays_in_port_order(model, feed)]
                model.reshape(dict(enumerate(shapes)))
            return core.compile_model(model, "CPU", _config(core, task))

        if task.dynamic_axes:
            return build(fixed=False)
        if not _has_dynamic_inputs(core.read_model(task.model)):
            return build(fixed=True)
        try:
            expected = _outputs(build(fixed=False), feed)
        except RuntimeError:
            return build(fixed=True)
        try:
            compiled = build(fixed=True)
            verdict = compare.judge(_outputs(compiled, feed), expected, coarsest(task.dtype))
            if verdict["status"] != "failed":
                return compiled
            print(f"With fixed shapes, its {verdict['reason']}")
        except RuntimeError as error:
            print(f"It does not work with fixed shapes: {error}")
        return build(fixed=False)

    def load(self, task: Task, worker: Worker) -> Runner:
        core = _import_runtime().Core()
        with open(os.path.join(task.artifact or "", _BLOB), "rb") as file:
            compiled = core.import_model(file.read(), "CPU", _config(core, task))
        return OpenVinoRunner(compiled, task.feed(), task)
