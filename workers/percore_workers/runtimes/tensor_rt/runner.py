"""Loads a plan on its core, and calls it."""

from __future__ import annotations

import contextlib
import os
import time
from functools import partial
from typing import Any, Callable, Iterator

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt

from percore_workers.inputs import feeds
from percore_workers.inputs.declared import Input
from percore_workers.protocol import Fallback, Refusal
from percore_workers.runtimes.base import Runner, Task
from percore_workers.runtimes.tensor_rt.layout import TensorLayout, count_layers
from percore_workers.runtimes.tensor_rt.spin_wait import request_spinning

# This stands in for `trt.nptype`, which in 8.5 breaks on numpy 1.24.
_TYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}
MAJOR = int(trt.__version__.partition(".")[0])
LOGGER = trt.Logger(trt.Logger.WARNING)  # It must outlive every object that is given it.


def checked(value: Any, what: str) -> Any:
    """Return `value`, or raise Refusal if it says that TensorRT could not do `what`.

    TensorRT reports failure by returning False or None, and logs the cause.
    """
    if value is None or value is False:
        raise Refusal(f"TensorRT could not {what}; its log has the cause")
    return value


def type_name(dtype: Any) -> str:
    """Return the usual name of a TensorRT type, such as `float32`."""
    return _TYPES.get(dtype.name) or str(dtype.name.lower())


@contextlib.contextmanager
def primary_context() -> Iterator[None]:
    """Make device 0's primary CUDA context current on this thread, for the `with` block.

    That is TensorRT's own. `pycuda.autoinit` would make a second, and the two would be time-sliced.
    """
    try:
        cuda.init()
        context = cuda.Device(0).retain_primary_context()
    except cuda.Error as error:
        raise Refusal(f"CUDA does not start ({error}); check NVIDIA's driver") from error
    context.push()
    try:
        yield
    finally:
        context.pop()


def count_cores(kind: str) -> int:
    """Return how many DLAs TensorRT sees, or for any other kind how many GPUs."""
    with primary_context():
        return int(trt.Runtime(LOGGER).num_DLA_cores if kind == "dla" else cuda.Device.count())


def _deserialise(path: str, dla_core: int | None) -> tuple[Any, Any]:
    trt.init_libnvinfer_plugins(LOGGER, "")
    runtime = checked(trt.Runtime(LOGGER), "make a runtime")
    if dla_core is not None:
        if dla_core >= runtime.num_DLA_cores:
            raise Refusal(f"TensorRT counts {runtime.num_DLA_cores} DLAs, so has no dla:{dla_core}")
        # Without this the engine runs on DLA 0, whichever core it was built for.
        runtime.DLA_core = dla_core
    with open(path, "rb") as file:
        engine = runtime.deserialize_cuda_engine(file.read())
    what = f"load {path}, which must be built by TensorRT {trt.__version__} for this device"
    return runtime, checked(engine, what)


def _tensors(engine: Any, mode: Any) -> list[str]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return [name for name in names if engine.get_tensor_mode(name) == mode]


def _serves_one_context(engine: Any) -> bool:
    """Tell whether a second execution context would be unable to set its input shapes.

    Dynamic shapes need a profile, and before TensorRT 10 a profile belongs to one context.
    """
    shapes = map(engine.get_tensor_shape, _tensors(engine, trt.TensorIOMode.INPUT))
    return MAJOR < 10 and any(size < 0 for shape in shapes for size in shape)


def declared_inputs(path: str) -> tuple[list[Input], int | None]:
    """Return a plan's inputs, at the sizes it is tuned for; and its least batch, if dynamic."""
    with primary_context():
        runtime, engine = _deserialise(path, None)
        inputs, least = [], None
        for name in _tensors(engine, trt.TensorIOMode.INPUT):
            declared = Input(name, type_name(engine.get_tensor_dtype(name)), [])
            for axis, size in enumerate(engine.get_tensor_shape(name)):
                if size >= 0:
                    declared.dims.append(size)
                    continue
                declared.dims.append("batch" if axis == 0 else None)
                smallest, best, _ = engine.get_tensor_profile_shape(name, 0)
                declared.sizes[axis] = best[axis]
                if axis == 0:
                    least = max(1, smallest[0])
            inputs.append(declared)
        del engine, runtime
    return inputs, least


class _Buffer:
    """One tensor's memory on the host and on the device, bound to an execution context."""

    def __init__(self, engine: Any, context: Any, name: str) -> None:
        shape = tuple(context.get_tensor_shape(name))
        if any(size < 0 for size in shape):
            raise Refusal(f"the shape of '{name}' depends on the data; export it with a fixed size")
        axis = engine.get_tensor_vectorized_dim(name)
        components = engine.get_tensor_components_per_element(name) if axis >= 0 else 1
        self.layout = TensorLayout(shape, tuple(context.get_tensor_strides(name)), axis, components)
        self.type = type_name(engine.get_tensor_dtype(name))
        dtype = np.dtype("uint16" if self.type == "bfloat16" else self.type)
        self.host = cuda.pagelocked_empty(self.layout.elements, dtype)
        self.device = cuda.mem_alloc(self.host.nbytes)
        checked(context.set_tensor_address(name, int(self.device)), f"bind '{name}'")

    def values(self) -> Any:
        array = self.layout.unpack(self.host)
        return (array.astype("u4") << 16).view("f4") if self.type == "bfloat16" else array


class _Execution:
    """An execution context with its buffers, for the shapes of one optimisation profile."""

    def __init__(self, engine: Any, feed: dict[str, Any], stream: Any, profile: int) -> None:
        self.context = checked(engine.create_execution_context(), "make an execution context")
        self.stream = stream
        if profile:  # The first context has profile 0 without asking.
            chosen = self.context.set_optimization_profile_async(profile, stream.handle)
            checked(chosen, "choose an optimisation profile")
        names = _tensors(engine, trt.TensorIOMode.INPUT)
        for name in names:
            shape = feed[name].shape
            if tuple(engine.get_tensor_shape(name)) != shape:
                checked(
                    self.context.set_input_shape(name, shape), f"give '{name}' the shape {shape}"
                )
        self.inputs = {name: _Buffer(engine, self.context, name) for name in names}
        outputs = _tensors(engine, trt.TensorIOMode.OUTPUT)
        self.outputs = {name: _Buffer(engine, self.context, name) for name in outputs}
        self.pack(feed)
        self.copy_in()
        stream.synchronize()

    @property
    def buffers(self) -> list[_Buffer]:
        return [*self.inputs.values(), *self.outputs.values()]

    def fits(self, feed: dict[str, Any]) -> bool:
        return all(feed[name].shape == buffer.layout.shape for name, buffer in self.inputs.items())

    def pack(self, feed: dict[str, Any]) -> None:
        """Copy a feed into the input buffers on the host."""
        for name, buffer in self.inputs.items():
            buffer.layout.pack(feed[name], buffer.host)

    def staged(self, feed: dict[str, Any]) -> list[Any]:
        """Copy a feed into page-locked arrays, in the order and layouts of the input buffers."""
        arrays = []
        for name, buffer in self.inputs.items():
            arrays.append(cuda.pagelocked_empty(buffer.layout.elements, buffer.host.dtype))
            buffer.layout.pack(feed[name], arrays[-1])
        return arrays

    def copy_in(self, staged: list[Any] | None = None) -> None:
        for index, buffer in enumerate(self.inputs.values()):
            host = staged[index] if staged else buffer.host
            cuda.memcpy_htod_async(buffer.device, host, self.stream)

    def execute(self) -> None:
        if not self.context.execute_async_v3(self.stream.handle):
            checked(False, "queue a call")

    def copy_out(self) -> None:
        for buffer in self.outputs.values():
            cuda.memcpy_dtoh_async(buffer.host, buffer.device, self.stream)

    def with_copies(self, staged: list[Any] | None = None) -> None:
        self.copy_in(staged)
        self.execute()
        self.copy_out()


class _InFlight:
    """One call in flight: its own CUDA stream, and an execution for each bucket."""

    def __init__(self, engine: Any, bucket_feeds: list[dict[str, Any]], sleeps: bool) -> None:
        self._stream = cuda.Stream()
        self._done = cuda.Event(cuda.event_flags.BLOCKING_SYNC) if sleeps else None
        self.executions = [
            _Execution(engine, feed, self._stream, profile)
            for profile, feed in enumerate(bucket_feeds)
        ]

    def execution_for(self, feed: dict[str, Any]) -> _Execution:
        return next(execution for execution in self.executions if execution.fits(feed))

    def wait(self) -> None:
        if self._done:
            self._done.record(self._stream)
        (self._done or self._stream).synchronize()


class EngineRunner(Runner):
    """Runs a plan on the GPU or on one DLA, with an execution context for each stream and bucket.

    Raises Fallback if the plan's layers show that it was built for the other kind of core.
    """

    def __init__(self, path: str, dla_core: int | None, task: Task) -> None:
        self._task = task
        self._feeds = [feeds.load(path) for path in (task.inputs, *task.other_inputs)]
        self._streams: dict[int, tuple[_InFlight, contextlib.ExitStack]] = {}
        self._context = contextlib.ExitStack()
        self._context.enter_context(primary_context())
        self._wait = task.options["wait"]
        if self._wait == "spin" and not request_spinning():
            self._wait = "auto"
        self._runtime, self._engine = _deserialise(path, dla_core)
        inspector = checked(self._engine.create_engine_inspector(), "inspect the engine")
        self._layers = count_layers(
            inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        )
        if self._layers and bool(self._layers["dla"]) != (dla_core is not None):
            raise Fallback(
                "the engine has no DLA layer, so only the GPU would be timed; the build's log says "
                "why each layer fell back"
                if dla_core is not None
                else "the engine was built for a DLA; give --cores dla"
            )
        # A stream that cannot share the first engine has a runtime and an engine of its own.
        self._copies: dict[int, tuple[Any, Any]] = {}
        if _serves_one_context(self._engine):
            self._copies = {n: _deserialise(path, dla_core) for n in range(1, task.streams)}
        # This starts as the weights, and each execution adds its scratch space and buffers.
        self.held_bytes = os.path.getsize(path) * (1 + len(self._copies))

    def call(self, stream: int) -> Callable[[], object]:
        context = contextlib.ExitStack()
        context.enter_context(primary_context())  # Each thread has its own stack of contexts.
        engine = self._copies[stream][1] if stream in self._copies else self._engine
        in_flight = _InFlight(engine, self._feeds, self._wait == "sleep")
        self._streams[stream] = in_flight, context
        scratch = getattr(self._engine, "device_memory_size_v2", None)
        for execution in in_flight.executions:
            self.held_bytes += self._engine.device_memory_size if scratch is None else scratch
            self.held_bytes += sum(buffer.host.nbytes for buffer in execution.buffers)
        execution = in_flight.executions[0]
        return execution.with_copies if self._task.options["copies"] == "on" else execution.execute

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        execution = self._streams[stream][0].execution_for(feed)
        if self._task.options["copies"] == "off":
            return execution.execute  # The inputs that are on the device already stay there.
        return partial(execution.with_copies, execution.staged(feed))

    def wait(self, stream: int) -> Callable[[], object]:
        return self._streams[stream][0].wait

    def outputs(self, stream: int) -> dict[str, Any] | str:
        return self.outputs_on(stream, self._feeds[0])

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any] | str:
        in_flight = self._streams[stream][0]
        execution = in_flight.execution_for(feed)
        # Allocating page-locked memory for each request would stop streams from overlapping.
        execution.pack(feed)
        execution.with_copies()
        in_flight.wait()
        if self._timing_only:
            return "INT8 for timing only, with made-up scales"
        has_int8 = any(buffer.type == "int8" for buffer in execution.buffers)
        if has_int8 and self._task.dtype == "int8" and self._task.options["io"] == "native":
            return "native INT8 inputs and outputs are in the engine's own scales"
        return {name: buffer.values() for name, buffer in execution.outputs.items()}

    def profile(self, stream: int) -> dict[str, float]:
        execution = self._streams[stream][0].executions[0]
        steps = (execution.copy_in, execution.execute, execution.copy_out)
        events = [cuda.Event() for _ in range(len(steps) + 1)]
        queued = []
        events[0].record(execution.stream)
        for step, event in zip(steps, events[1:]):
            began = time.perf_counter()
            step()
            queued.append(time.perf_counter() - began)
            event.record(execution.stream)
        events[-1].synchronize()
        inward, device, outward = (b.time_since(a) / 1e3 for a, b in zip(events, events[1:]))
        copies = {"copies": inward + outward} if self._task.options["copies"] == "on" else {}
        return {"device": device, "enqueue": queued[1], **copies}

    def describe(self) -> dict[str, Any]:
        return {
            # TensorRT has no float64, and its parser narrows it.
            "precision": "fp32" if self._task.dtype == "fp64" else self._task.dtype,
            "rounding": "tf32",  # It is on by default, on Ampere and later.
            **({"tf32": "products and convolutions"} if self._task.kind == "cuda" else {}),
            "providers": [self._task.kind],
            "layers": {self._task.kind: self._layers or {}},
            "copies_timed": self._task.options["copies"] == "on",
            "timing_only": self._timing_only,
            "wait": self._wait,
            "warnings": self._warnings(),
        }

    def release(self, stream: int) -> None:
        in_flight, context = self._streams.pop(stream)
        with context:  # The timed loop still refers to these, and they must go first.
            for execution in in_flight.executions:
                vars(execution).clear()
            vars(in_flight).clear()

    def close(self) -> None:
        with self._context:
            self._copies.clear()  # A tuple frees its last item first, so each engine goes first.
            del self._engine, self._runtime

    def _warnings(self) -> list[str]:
        warnings = []
        if self._wait == "auto":
            warnings.append("The CUDA driver refused to spin, so its waits may sleep.")
        if self._task.kind == "dla" and self._task.details.get("dtype") == "int8":
            warnings.append("A DLA may compute a Q/DQ model in fp16; NVIDIA does not say for Orin.")
        return warnings

    @property
    def _timing_only(self) -> bool:
        task = self._task
        return task.dtype == "int8" and task.converted and not task.real_inputs


class OnePerStream(Runner):
    """Has each stream drive its own DLA, all from one CUDA context, for `diagnose`."""

    def __init__(self, runners: list[EngineRunner]) -> None:
        self._runners = runners

    def call(self, stream: int) -> Callable[[], object]:
        return self._runners[stream].call(stream)

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        return self._runners[stream].call_on(stream, feed)

    def wait(self, stream: int) -> Callable[[], object]:
        return self._runners[stream].wait(stream)

    def outputs(self, stream: int) -> dict[str, Any] | str:
        return self._runners[stream].outputs(stream)

    def describe(self) -> dict[str, Any]:
        return self._runners[0].describe()

    def release(self, stream: int) -> None:
        self._runners[stream].release(stream)

    def close(self) -> None:
        for runner in reversed(self._runners):
            runner.close()
