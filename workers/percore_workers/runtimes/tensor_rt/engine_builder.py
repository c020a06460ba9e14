"""Builds a TensorRT plan from an ONNX file."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt

from percore_workers.inputs import feeds
from percore_workers.inputs.calibration import calibration_rows
from percore_workers.inputs.rows import resized
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Task
from percore_workers.runtimes.tensor_rt.runner import LOGGER, MAJOR, checked, type_name


def build(task: Task, path: str) -> None:
    """Build the task's plan, with a profile for each bucket if it has several, at `path`.

    A CUDA context must be current. The timing cache in `task.shared` is read and updated.
    """
    LOGGER.min_severity = trt.Logger.VERBOSE  # It says where each layer went, and why.
    trt.init_libnvinfer_plugins(LOGGER, "")
    builder = checked(trt.Builder(LOGGER), "make a builder")
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if MAJOR < 10 else 0
    network = checked(builder.create_network(flags), "make a network")
    parser = trt.OnnxParser(network, LOGGER)
    if task.kind == "dla" and MAJOR >= 11:
        parser.set_flag(trt.OnnxParserFlag.ADJUST_FOR_DLA)
        if _is_quantised(task.model):  # Its zero points may be UINT8, or other than 0.
            parser.set_flag(trt.OnnxParserFlag.ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA)
    if not parser.parse_from_file(task.model):
        errors = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
        raise Refusal(f"TensorRT cannot parse the model: {errors}")
    feed = task.feed()
    inputs = [network.get_input(i) for i in range(network.num_inputs)]
    _fix_shapes(inputs, feed, task)

    config = checked(builder.create_builder_config(), "make a configuration")
    # At any lower verbosity, layers have only names.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if task.other_inputs:
        _add_profiles(builder, config, inputs, [feed, *map(feeds.load, task.other_inputs)])
    if task.kind == "dla":
        config.default_device_type, config.DLA_core = trt.DeviceType.DLA, 0
        if task.options["gpu_fallback"] == "on":
            config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    calibrator = _set_precision(task, network, config, inputs, feed)
    if task.options["io"] == "native":
        _set_native_io(task, network, config, inputs)

    timings = os.path.join(task.shared or "", "timings")
    known = b""
    if os.path.exists(timings):
        with open(timings, "rb") as file:
            known = file.read()
    cache = config.create_timing_cache(known) or config.create_timing_cache(b"")
    checked(config.set_timing_cache(checked(cache, "make a timing cache"), False), "use its cache")
    plan = checked(builder.build_serialized_network(network, config), "build the engine")
    del calibrator  # It had to live until here.
    for target, data in ((path, plan), (timings, cache.serialize())):
        with open(f"{target}.{os.getpid()}", "wb") as out:
            out.write(data)
        os.replace(out.name, target)


def _fix_shapes(inputs: list[Any], feed: dict[str, Any], task: Task) -> None:
    """Fix every axis that no bucket changes. A DLA takes no others, and a GPU is no slower."""
    varying = {(name, axis) for name, axis in task.dynamic_axes}
    for tensor in inputs:
        sizes = enumerate(feed[tensor.name].shape)
        tensor.shape = tuple(-1 if (tensor.name, axis) in varying else n for axis, n in sizes)


def _add_profiles(
    builder: Any, config: Any, inputs: list[Any], bucket_feeds: list[dict[str, Any]]
) -> None:
    """Add an optimisation profile for each feed, in order, that takes just that feed's shapes."""
    for feed in bucket_feeds:
        profile = builder.create_optimization_profile()
        for tensor in (tensor for tensor in inputs if -1 in tuple(tensor.shape)):
            shape = feed[tensor.name].shape
            profile.set_shape(tensor.name, shape, shape, shape)
        checked(config.add_optimization_profile(profile) >= 0, "add an optimisation profile")


def _is_quantised(path: str) -> bool:
    """Tell whether an ONNX file has Q/DQ nodes. A vendor's interpreter may lack `onnx`."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"DequantizeLinear") >= 0


def _set_precision(
    task: Task, network: Any, config: Any, inputs: list[Any], feed: dict[str, Any]
) -> Any:
    """Set the builder's precision, and return the calibrator if one is used.

    The caller must keep the calibrator alive until the build has ended.
    """
    if MAJOR >= 11:
        if task.converted:
            raise Refusal(
                f"TensorRT {trt.__version__} takes its precision from the ONNX file. For fp16, "
                "convert it with `python -m modelopt.onnx.autocast --low_precision_type fp16` "
                "(and --target_dla); for int8, export it with Q/DQ nodes"
            )
        return None
    if task.kind == "dla" and task.details["dtype"] == "int8":
        raise Refusal(
            "before TensorRT 11, a DLA does not run Q/DQ nodes; "
            "give the float model, with --dtype int8 and --inputs to calibrate on"
        )
    # With int8, layers that lack it fall back to fp16 rather than to fp32, as with trtexec.
    flags = {"fp16": ["FP16"], "bf16": ["BF16"], "int8": ["INT8", "FP16"]}
    for name in flags.get(task.dtype or "", []):
        if not hasattr(trt.BuilderFlag, name):
            raise Refusal(f"TensorRT {trt.__version__} has no {task.dtype}; try --dtype fp16")
        config.set_flag(getattr(trt.BuilderFlag, name))
    if task.dtype != "int8" or not task.converted:
        return None
    if task.real_inputs:
        config.int8_calibrator = calibrator = _calibrator(task, inputs, feed)
        return calibrator
    for tensor in inputs:
        _make_up_range(tensor, 2)
    for layer in map(network.get_layer, range(network.num_layers)):
        # A DLA's pooling must keep its input's scale.
        pooled = layer.get_input(0).dynamic_range if layer.type == trt.LayerType.POOLING else None
        for index in range(layer.num_outputs):
            _make_up_range(layer.get_output(index), pooled[1] if pooled else 4)
    return None


def _make_up_range(tensor: Any, most: float) -> None:
    if type_name(tensor.dtype).startswith("float"):
        checked(tensor.set_dynamic_range(-most, most), f"give '{tensor.name}' a range")


def _calibrator(task: Task, inputs: list[Any], feed: dict[str, Any]) -> Any:
    """Return an INT8 calibrator that feeds its share of `--inputs`, a batch at a time."""
    real = feeds.load_users(task.real_inputs or "")
    real = {inputs[0].name: real["arr_0"]} if list(real) == ["arr_0"] else real
    axes = dict(task.details["batch_axes"])
    rows = max((real[name].shape[axes[name]] for name in real if name in axes), default=1)
    chosen = np.array(calibration_rows(rows))
    starts = iter(range(0, len(chosen), task.batch))
    types = {tensor.name: type_name(tensor.dtype) for tensor in inputs}
    memory = {name: cuda.mem_alloc(feed[name].astype(types[name]).nbytes) for name in types}

    class Calibrator(trt.IInt8EntropyCalibrator2):
        def __init__(self) -> None:
            trt.IInt8EntropyCalibrator2.__init__(self)

        def get_batch_size(self) -> int:
            return 1  # The batch is part of the network's shapes.

        def get_batch(self, names: list[str]) -> list[int] | None:
            if (start := next(starts, None)) is None:
                return None
            for name in names:
                array = feed[name]
                if name in real and name in axes:
                    batch = chosen.take(range(start, start + task.batch), mode="wrap")
                    array = resized(real[name].take(batch, axes[name], mode="wrap"), array.shape)
                cuda.memcpy_htod(memory[name], np.ascontiguousarray(array, types[name]))
            return [int(memory[name]) for name in names]

        def read_calibration_cache(self) -> None:
            return None

        def write_calibration_cache(self, cache: Any) -> None:
            pass  # The plan is what is kept.

    return Calibrator()


def _set_native_io(task: Task, network: Any, config: Any, inputs: list[Any]) -> None:
    """Give the network's inputs and outputs the device's own type and format.

    Any other format puts a GPU kernel before and after every call on a DLA.
    """
    outputs = [network.get_output(i) for i in range(network.num_outputs)]
    narrow = trt.int8 if task.dtype == "int8" else trt.float16
    tensors = [(tensor, True) for tensor in inputs] + [(tensor, False) for tensor in outputs]
    for tensor, is_input in tensors:
        if task.dtype not in ("fp16", "int8") or not type_name(tensor.dtype).startswith("float"):
            continue
        if MAJOR < 11:
            tensor.dtype = narrow
        elif tensor.dtype != trt.float16:
            raise Refusal(
                f"'{tensor.name}' is {type_name(tensor.dtype)}, and TensorRT {trt.__version__} "
                "cannot change that. For tensorrt.io=native, give the ONNX file float16 inputs "
                "and outputs"
            )
        name = _dla_format(tensor, is_input, network, config) if task.kind == "dla" else "LINEAR"
        tensor.allowed_formats = 1 << int(getattr(trt.TensorFormat, name))
    if task.kind == "dla" and task.options["gpu_fallback"] == "off":
        config.set_flag(trt.BuilderFlag.DIRECT_IO)  # The build fails if a reformat is needed.


def _dla_format(tensor: Any, is_input: bool, network: Any, config: Any) -> str:
    """Return the name of the format that a DLA reads or writes for this tensor."""
    if len(tensor.shape) < 3:
        return "DLA_LINEAR"
    # The image format pads the least, but only a convolution that runs on the DLA can read it.
    if is_input and tensor.shape[-3] in (1, 3, 4):
        readers = _readers(tensor, network)
        convolutions = all(layer.type == trt.LayerType.CONVOLUTION for layer in readers)
        if convolutions and all(map(config.can_run_on_DLA, readers)):
            return "DLA_HWC4"
    return "CHW32" if tensor.dtype == trt.int8 else "CHW16"


def _readers(tensor: Any, network: Any) -> list[Any]:
    """Return the layers that take this tensor as an input."""
    readers = []
    for layer in map(network.get_layer, range(network.num_layers)):
        inputs = map(layer.get_input, range(layer.num_inputs))
        if any(given is not None and given.name == tensor.name for given in inputs):
            readers.append(layer)
    return readers
