"""Each version offers only its own names. ONNX Runtime does the arithmetic."""

import enum
import json
import os
import pickle
import sys
import time
import types

import numpy as np
import onnxruntime
import stand_in
from pycuda import driver as _cuda
from stand_in import SETTINGS as _S

__version__ = _S.get("version", "10.3.0")
_MAJOR = int(__version__.split(".")[0])


def _enum(name, members):
    return enum.IntEnum(name, members.split(), start=0)


BuilderFlag = _enum("BuilderFlag", "GPU_FALLBACK DIRECT_IO" + " FP16 INT8" * (_MAJOR < 11))
NetworkDefinitionCreationFlag = _enum("F", "EXPLICIT_BATCH" if _MAJOR < 11 else "STRONGLY_TYPED")
_ASYMMETRIC = "ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA"
_DLA_PARSER_FLAGS = f"ADJUST_FOR_DLA {_ASYMMETRIC}" if _MAJOR >= 11 else ""
OnnxParserFlag = _enum("OnnxParserFlag", f"NATIVE_INSTANCENORM {_DLA_PARSER_FLAGS}")
DataType = _enum("DataType", "FLOAT HALF INT8")
DeviceType = _enum("DeviceType", "GPU DLA")
LayerType = _enum("LayerType", "CONVOLUTION POOLING ELEMENTWISE")
ProfilingVerbosity = _enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
LayerInformationFormat = _enum("LayerInformationFormat", "ONELINE JSON")
TensorIOMode = _enum("TensorIOMode", "NONE INPUT OUTPUT")
TensorFormat = _enum("TensorFormat", "LINEAR CHW16 CHW32 DLA_LINEAR DLA_HWC4")
float16, int8 = DataType.HALF, DataType.INT8
_NUMPY = {DataType.FLOAT: np.float32, DataType.HALF: np.float16, DataType.INT8: np.int8}


class _Strict:
    def __setattr__(self, name, value):
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        super().__setattr__(name, value)


class Logger(_Strict):
    WARNING, VERBOSE = 2, 4
    min_severity = WARNING

    def __init__(self, min_severity):
        self.min_severity = min_severity


def init_libnvinfer_plugins(logger, namespace):
    return True


def _session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class ITensor(_Strict):
    name = shape = None
    allowed_formats = 1

    def __init__(self, declared):
        self.name, self._range = declared.name, None
        self.shape = tuple(size if isinstance(size, int) else -1 for size in declared.shape)
        self._dtype = DataType.HALF if "float16" in declared.type else DataType.FLOAT

    dtype = property(lambda self: self._dtype)
    if _MAJOR < 11:
        dtype = dtype.setter(lambda self, value: setattr(self, "_dtype", value))

        def set_dynamic_range(self, least, most):
            self._range = most
            return True


class ILayer(_Strict):
    type = property(lambda self: self._type)
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def __init__(self, node, tensors):
        """Weights are no tensors of the network, and an input that is left out is None."""
        self._type = LayerType.CONVOLUTION if node.op_type == "Conv" else LayerType.ELEMENTWISE
        self._inputs = [tensors.get(name) for name in node.input]
        for name in set(node.output) - set(tensors):
            tensors[name] = ITensor(types.SimpleNamespace(name=name, shape=(), type="float"))
        self._outputs = [tensors[name] for name in node.output]

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]


class INetworkDefinition(_Strict):
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser(_Strict):
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network, self._flags, self._errors = network, [], []

    def set_flag(self, flag):
        self._flags.append(flag.name)

    def get_error(self, index):
        return self._errors[index]

    def parse_from_file(self, path):
        sys.path += _S.get("parser_packages", [])
        import onnx  # Here, so that workers that only load a plan start sooner.

        stand_in.record("parses", flags=self._flags)
        network, model = self._network, onnx.load(path)
        network._model = model.SerializeToString()
        session = _session(network._model)
        network._inputs = list(map(ITensor, session.get_inputs()))
        network._outputs = list(map(ITensor, session.get_outputs()))
        tensors = {tensor.name: tensor for tensor in network._inputs + network._outputs}
        network._layers = [ILayer(node, tensors) for node in model.graph.node]
        constants = {c.name: onnx.numpy_helper.to_array(c) for c in model.graph.initializer}
        quantisers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
        network._quantised = bool(quantisers)
        for zero_point in (constants[name] for node in quantisers for name in node.input[2:]):
            if (
                zero_point.any() or zero_point.dtype == np.uint8
            ) and _ASYMMETRIC not in self._flags:
                self._errors.append("only symmetric INT8 quantization is supported")
        return not self._errors


class ITimingCache(_Strict):
    def serialize(self):
        return self._known + b"."


class IOptimizationProfile(_Strict):
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        assert tuple(min) == tuple(opt) == tuple(max), "only profiles of one shape are imitated"
        self._shapes[input] = tuple(opt)


class IBuilderConfig(_Strict):
    default_device_type, DLA_core = DeviceType.GPU, -1
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    _flags, _profiles = frozenset(), ()
    if _MAJOR < 11:
        int8_calibrator = None

    def set_flag(self, flag):
        self._flags |= {flag.name}

    def add_optimization_profile(self, profile):
        self._profiles += (profile._shapes,)
        return len(self._profiles) - 1

    def can_run_on_DLA(self, layer):
        return layer.type != LayerType.CONVOLUTION or _S.get("convolutions_fit_dla", True)

    def create_timing_cache(self, known):
        cache = ITimingCache()
        cache._known = known
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = len(cache._known)
        return True


if _MAJOR < 11:

    class IInt8EntropyCalibrator2:
        pass


def _dla_takes(tensor, format, network, config):
    """DLA_HWC4 is only for an input of 1, 3 or 4 channels, read by convolutions on the DLA."""
    if format != "DLA_HWC4":
        return format != "LINEAR"
    readers = [layer for layer in network._layers if tensor in layer._inputs]
    return tensor.shape[1] in (1, 3, 4) and all(
        layer.type == LayerType.CONVOLUTION and config.can_run_on_DLA(layer) for layer in readers
    )


class Builder(_Strict):
    def __init__(self, logger):
        _cuda.need_context()
        self._logger = logger

    def create_network(self, flags):
        assert flags == (_MAJOR < 10), "ONNX needs EXPLICIT_BATCH before 10, and no flag after"
        return INetworkDefinition()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        time.sleep(_S.get("build_s", 0))
        tensors, flags = network._inputs + network._outputs, config._flags
        on_dla, batches = config.default_device_type == DeviceType.DLA, 0
        calibrator = getattr(config, "int8_calibrator", None)
        while calibrator and calibrator.get_batch([tensor.name for tensor in network._inputs]):
            batches += 1
        halves = any(tensor.dtype == DataType.HALF for tensor in tensors)
        narrow = flags & {"FP16", "INT8"} or halves or network._quantised
        formats = [TensorFormat(tensor.allowed_formats.bit_length() - 1).name for tensor in tensors]
        reformatted = [
            tensor
            for tensor, format in zip(tensors, formats)
            if on_dla and not _dla_takes(tensor, format, network, config)
        ]
        falls_back = _S.get("gpu_layers") or _S.get("all_gpu")
        dynamic = {tensor.name for tensor in network._inputs if -1 in tensor.shape}
        problems = {
            "dynamic shapes need a profile": any(
                dynamic - set(profile) for profile in config._profiles or [{}]
            ),
            "DLA takes only static shapes": on_dla and dynamic,
            "DIRECT_IO forbids a reformat": reformatted and "DIRECT_IO" in flags,
            "DLA needs FP16 or INT8": on_dla and not narrow,
            "no scales": "INT8" in flags
            and not batches
            and not all(tensor._range for tensor in tensors),
            "a layer is not supported on DLA": on_dla
            and falls_back
            and "GPU_FALLBACK" not in flags,
        }
        for problem in filter(problems.get, problems):
            print(f"[TRT] [E] {problem}")
            return None
        if self._logger.min_severity == Logger.VERBOSE:
            print("[TRT] [V] ---------- Layers Running on DLA ----------")
        stand_in.record(
            "builds",
            dla=on_dla,
            timings=config._timings,
            calibration_batches=batches,
            formats=formats,
            profiles=len(config._profiles),
        )
        layers = ["CaskConvolution"]
        if on_dla and not _S.get("all_gpu"):
            layers = ["Reformat"] * len(reformatted)
            layers += ["DLA", "NoOp", *["gemm"] * _S.get("gpu_layers", 0)]
        plan = {
            "version": __version__,
            "model": network._model,
            "layers": layers,
            "detailed": config.profiling_verbosity == ProfilingVerbosity.DETAILED
            and not _S.get("names_only"),
            "inputs": {tensor.name: tuple(tensor.shape) for tensor in network._inputs},
            "profiles": config._profiles or ({},),
            "io": {t.name: (int(t.dtype), name) for t, name in zip(tensors, formats)},
        }
        return pickle.dumps(plan)


class Runtime(_Strict):
    DLA_core = -1
    num_DLA_cores = _S.get("dlas", 0)

    def __init__(self, logger):
        _cuda.need_context()

    def deserialize_cuda_engine(self, data):
        if not data.startswith(b"\x80") or pickle.loads(data)["version"] != __version__:
            print("[TRT] [E] Serialization assertion failed")
            return None
        stand_in.record("engines")
        return ICudaEngine(pickle.loads(data), max(0, self.DLA_core))


class EngineInspector(_Strict):
    def get_engine_information(self, format):
        layers = [{"Name": "{ForeignNode[0]}", "LayerType": kind} for kind in self._plan["layers"]]
        return json.dumps({"Layers": layers if self._plan["detailed"] else ["{ForeignNode[0]}"]})


class ICudaEngine(_Strict):
    num_io_tensors = property(lambda self: len(self._shapes))
    if _MAJOR < 11:
        device_memory_size = 4096
    if _MAJOR >= 10:
        device_memory_size_v2 = 4096

    def __init__(self, plan, core):
        self._plan, self._core, self._session = plan, core, _session(plan["model"])
        self._taken_profiles, self._profiles = set(), []
        for profile in plan["profiles"]:
            zeros = {name: np.zeros(shape) for name, shape in {**plan["inputs"], **profile}.items()}
            arrays = {**zeros, **self._run(zeros)}
            self._profiles.append({name: array.shape for name, array in arrays.items()})
        self._shapes = self._profiles[0]

    def _claim(self, profile):
        """Before version 10, a profile belongs to the first context that takes it."""
        is_free = _MAJOR >= 10 or profile not in self._taken_profiles
        self._taken_profiles.add(profile)
        return is_free

    def _run(self, feed):
        kinds = {declared.name: declared.type for declared in self._session.get_inputs()}
        feed = {n: array.astype("f2" if "16" in kinds[n] else "f4") for n, array in feed.items()}
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed)))

    def _offsets(self, name, shape):
        """Where each value lies, and the size of the whole, by the formats' definitions."""
        format = self._plan["io"][name][1]
        if format == "LINEAR":
            return np.arange(np.prod(shape)).reshape(shape), np.prod(shape)
        (items, channels, rows, columns), (n, c, h, w) = shape, np.indices(shape)
        if format == "DLA_HWC4":
            columns = -(-columns // 8) * 8
            return ((n * rows + h) * columns + w) * 4 + c, items * rows * columns * 4
        wide = int(format[3:])
        groups = -(-channels // wide)
        pixel = ((n * groups + c // wide) * rows + h) * columns + w
        return pixel * wide + c % wide, items * groups * rows * columns * wide

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._plan["inputs"] else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        shape = self._plan["inputs"].get(name, self._shapes[name])
        return (-1, *shape[1:]) if self._plan.get("dynamic_batch") else shape

    def get_tensor_dtype(self, name):
        return DataType(self._plan["io"][name][0])

    def get_tensor_vectorized_dim(self, name):
        return -1 if self._plan["io"][name][1] == "LINEAR" else 1

    def get_tensor_components_per_element(self, name):
        return {"CHW16": 16, "CHW32": 32, "DLA_HWC4": 4}.get(self._plan["io"][name][1], -1)

    def create_engine_inspector(self):
        inspector = EngineInspector()
        inspector._plan = self._plan
        return inspector

    def create_execution_context(self):
        _cuda.need_context()
        context = IExecutionContext(self)
        context._use(0)
        return context


class IExecutionContext(_Strict):
    def __init__(self, engine):
        self._engine, self._addresses, self._last = engine, {}, None

    def _use(self, profile):
        engine = self._engine
        self._has_profile, self._shapes = engine._claim(profile), engine._profiles[profile]
        self._unset = set(engine._plan["profiles"][profile])
        self._places = {name: engine._offsets(name, shape) for name, shape in self._shapes.items()}

    def set_optimization_profile_async(self, profile_index, stream_handle):
        assert stream_handle in _cuda.STREAMS
        self._use(profile_index)
        return self._has_profile

    def get_tensor_shape(self, name):
        return (-1,) * len(self._shapes[name]) if self._unset else self._shapes[name]

    def set_input_shape(self, name, shape):
        self._unset.discard(name)
        return self._has_profile and tuple(shape) == self._shapes[name]

    def get_tensor_strides(self, name):
        shape, format = self._shapes[name], self._engine._plan["io"][name][1]
        if format == "LINEAR":
            return [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        wide = self._engine.get_tensor_components_per_element(name)
        columns = -(-shape[3] // 8) * 8 if format == "DLA_HWC4" else shape[3]
        return [-(-shape[1] // wide) * shape[2] * columns, shape[2] * columns, columns, 1]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return type(memory) is int

    def _buffer(self, name):
        dtype = _NUMPY[self._engine.get_tensor_dtype(name)]
        buffer = _cuda.MEMORY[self._addresses[name]].view(dtype)
        assert buffer.size >= self._places[name][1], "an illegal memory access was encountered"
        return buffer

    def _compute(self, moment):
        inputs = self._engine._plan["inputs"]
        if self._last != (now := [self._buffer(name).tobytes() for name in inputs]):
            self._last = now
            feed = {name: self._buffer(name)[self._places[name][0]] for name in inputs}
            for name, values in self._engine._run(feed).items():
                self._buffer(name)[self._places[name][0]] = values

    def execute_async_v3(self, stream_handle):
        _cuda.need_context()
        if _S.get("refuses_calls") or self._unset or set(self._addresses) != set(self._places):
            return False
        time.sleep(_S.get("enqueue_ms", 0) / 1000)
        queue, core = _cuda.STREAMS[stream_handle].queue, self._engine._core
        gpu = "GPU-0abc" if _S.get("dlas") else os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        for layer in self._engine._plan["layers"]:
            key = {"DLA": "dla_ms", "Reformat": "reformat_ms", "NoOp": ""}.get(layer, "gpu_ms")
            queue.append((f"dla {core}" if layer == "DLA" else gpu, _S.get(key, 0), lambda _: None))
        queue.append((None, 0, self._compute))
        if _S.get("enqueue_blocks"):  # NVIDIA says that it may, on a DLA or with loops.
            _cuda.STREAMS[stream_handle].synchronize()
        return True
