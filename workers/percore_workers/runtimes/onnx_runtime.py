"""The `onnxruntime` backend. Its artifact is the graph as ONNX Runtime optimises it."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from functools import partial
from typing import Any, Callable

from percore_workers.protocol import Fallback, Refusal
from percore_workers.runtimes.base import (
    COPIES,
    Backend,
    Option,
    Runner,
    ShapeSupport,
    Task,
    TritonModel,
    Worker,
)
from percore_workers.runtimes.onnx_session import CPU, bind, import_runtime, outputs_of

_CUDA = "CUDAExecutionProvider"
# The kind of core that each provider computes on. Any other is refused, because percore could
# neither pin a worker to its device nor name that device in the result.
_PROVIDER_KINDS = {
    f"{name}ExecutionProvider": kind
    for kind, names in (
        ("cpu", ("CPU", "ACL", "ArmNN", "Azure", "Dnnl", "OpenVINO", "Xnnpack")),
        ("cuda", ("CUDA", "Tensorrt", "NvTensorRTRTX")),
    )
    for name in names
}
# Left to itself, this provider takes the device that it was built for, which may be a GPU.
_PROVIDER_OPTIONS = {"OpenVINOExecutionProvider": {"device_type": "CPU"}}
_OPTIMISED, _CONVERTED, _WIDENED = "model.onnx", "converted.onnx", "computes-in-fp32"
_KERNELS, _LISTS_NODES = "kernels.json", "get_provider_graph_assignment_info"
_QUANTISED_KERNEL = re.compile(
    r"Integer|NBits|Bnb4|^QLinear(Conv|MatMul)|^Q(Gemm|Attention|MoE)|^DynamicQuantize(?!Linear)"
)
_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "off": "ORT_DISABLE_ALL",
}


class OnnxRunner(Runner):
    """Runs one ONNX Runtime session, which all the streams share."""

    takes_fewer_items = True

    def __init__(self, session: Any, feed: dict[str, Any], task: Task) -> None:
        self._session, self._feed, self._task = session, feed, task
        self.compiles_each_shape = _provider(task) != CPU

    def call(self, stream: int) -> Callable[[], object]:
        return self.call_on(stream, self._feed)

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        if self._task.kind == "cpu" or self._task.options["copies"] == "on":
            return bind(self._session, feed)
        binding, value = self._session.io_binding(), import_runtime().OrtValue
        for node in self._session.get_inputs():
            on_device = value.ortvalue_from_numpy(feed[node.name], "cuda", 0)
            binding.bind_ortvalue_input(node.name, on_device)
        for node in self._session.get_outputs():
            binding.bind_output(node.name, "cuda")
        binding.synchronize_inputs()
        # A run waits for its own stream. `synchronize_outputs` would wait for every stream's work.
        return partial(self._session.run_with_iobinding, binding)

    def outputs(self, stream: int) -> dict[str, Any]:
        return self.outputs_on(stream, self._feed)

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any]:
        return outputs_of(self._session, feed)

    def describe(self) -> dict[str, Any]:
        kernels = self._kernels()
        copies = self._task.options["copies"] == "on"
        is_calibrated = self._task.converted and "QuantizeLinear" in kernels
        on_gpu = {"rounding": "tf32", "tf32": "products and convolutions", "copies_timed": copies}
        return {
            "threads": self._session.get_session_options().intra_op_num_threads,
            "precision": self._precision(kernels),
            **(on_gpu if self._task.kind == "cuda" else {}),
            **({"timing_only": not self._task.real_inputs} if is_calibrated else {}),
            "providers": _providers_used(self._session),
            "kernels": dict(kernels.most_common(12)),
        }

    def _kernels(self) -> Counter[str]:
        """Count the session's operators, or for an older release, those profiled when compiling."""
        if hasattr(self._session, _LISTS_NODES):
            assigned = getattr(self._session, _LISTS_NODES)()
            return Counter(node.op_type for part in assigned for node in part.get_nodes())
        path = os.path.join(self._task.artifact or "", _KERNELS)
        if not os.path.exists(path):
            return Counter()
        with open(path) as file:
            return Counter(json.load(file))

    def _precision(self, kernels: Counter[str]) -> str | None:
        """Return the type that the products run in, which need not be the file's."""
        task = self._task
        if os.path.exists(os.path.join(task.artifact or "", _WIDENED)):
            return "fp32"
        # The session lists its nodes before fusing Q/DQ ones, so only a final graph's will tell.
        never_fuses = task.options["optimize"] in ("basic", "off")
        is_final = never_fuses or _graph_to_load(task) != _unoptimised(task)
        if task.dtype in ("int8", "int4") and kernels and is_final and task.kind == "cpu":
            return task.dtype if any(map(_QUANTISED_KERNEL.search, kernels)) else "fp32"
        return task.dtype


class OnnxRuntime(Backend):
    """Runs ONNX models on CPUs and CUDA devices, through one execution provider."""

    formats = ("onnx",)
    kinds = ("cpu", "cuda")
    dtypes = ("fp16", "int8")
    install = "pip install onnxruntime"
    options = {
        "provider": Option("auto", "execution provider; auto is the CPU's or CUDA's, by the cores"),
        "spin": Option(
            "on",
            "idle threads spin as the runtime sees fit (on), never (off), or only during calls",
            ("on", "off", "calls"),
            compiled_in=False,
        ),
        "optimize": Option("all", "graph optimisation level", tuple(_LEVELS)),
        "cpu_fallback": Option(
            "off", "let the CPU run nodes that the provider cannot", ("on", "off")
        ),
        "copies": COPIES,
    }

    def conversions(self, model_dtype: str | None) -> tuple[str, ...]:
        # The converter to fp16 makes int8 operators invalid, though it knows the 4-bit ones.
        return {"int8": (), "int4": ("fp16",)}.get(model_dtype or "", self.dtypes)

    def options_to_tune(self, threads: int, shapes: dict[str, list[int]]) -> dict[str, list[str]]:
        return {"spin": ["on", "off"]} if threads > 1 else {}

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        return "any"

    def validate(self, task: Task) -> None:
        stored = task.details.get("dtype")
        is_quantised = stored in ("int8", "int4")
        if is_quantised and task.converted and task.dtype not in self.conversions(stored):
            raise Refusal(
                f"--dtype {task.dtype}: the file is already quantised to {stored}; "
                f"leave out --dtype, or for {task.dtype} give the float model"
            )
        if _provider(task) not in _PROVIDER_KINDS:
            raise Refusal(
                f"{_provider(task)} does not compute on CPUs or CUDA devices, as far as percore "
                "knows, so its figures would be credited to the wrong cores. Leave the provider "
                "out, or time it in a call: workload that chooses its own device"
            )
        if _PROVIDER_KINDS[_provider(task)] != task.kind:
            raise Refusal(
                f"{_provider(task)} does not run on {task.kind} cores; "
                "give --cores cuda or --cores cpu to match, or leave the provider out"
            )
        if _provider(task) == _CUDA and task.converted and task.dtype == "int8":
            raise Refusal(
                "ONNX Runtime's CUDA provider has few int8 kernels; use tensorrt for int8"
            )

    def explain(self, log: str) -> str | None:
        if "Failed to load library" in log:
            return "The provider's libraries are missing; install the CUDA and cuDNN that it names."
        return None

    def loads_model_file(self, task: Task) -> bool:
        return _graph_to_load(task) == task.model

    def why_not_served(self, task: Task) -> str | None:
        if task.converted and task.dtype == "int8":
            with open(_unoptimised(task), "rb") as file:
                is_dynamic = b"DynamicQuantize" in file.read()
            if is_dynamic and task.batch > 1:
                return (
                    "dynamic int8 has one scale for a batch, so an item's answer would depend "
                    "on the others; measure it with --batch 1"
                )
            if not (is_dynamic or task.real_inputs):
                return (
                    "its INT8 scales are made up; measure it with --inputs, which calibrates them"
                )
        return super().why_not_served(task)

    def for_triton(self, task: Task) -> TritonModel | None:
        options = task.options
        if options["provider"] != "auto" or options["spin"] != "on" or task.streams > 1:
            return None
        # The optimised graph is left out, since it suits only this version of the runtime.
        level = {"basic": -1, "extended": 1, "off": 2}.get(options["optimize"])
        return TritonModel(
            "onnxruntime",
            _unoptimised(task),
            "model.onnx",
            batches=bool(task.details.get("takes_any_batch")),
            parameters={"intra_op_thread_count": str(task.threads), "inter_op_thread_count": "1"},
            more_config=f"optimization {{ graph {{ level: {level} }} }}" if level else "",
        )

    def cores(self, kind: str) -> int | None:
        if _CUDA not in import_runtime().get_available_providers():
            raise Refusal(
                "this onnxruntime has no CUDA provider; "
                "run: pip uninstall onnxruntime && pip install onnxruntime-gpu"
            )
        return None

    def probe(self) -> dict[str, Any]:
        ort = import_runtime()
        return {
            "versions": {"onnxruntime": ort.__version__},
            "choices": {"provider": ["auto", *ort.get_available_providers()]},
        }

    def compile(self, task: Task) -> None:
        feed = task.feed()
        if task.converted:
            from percore_workers.runtimes.onnx_convert import convert

            convert(task, _unoptimised(task))
        # Other providers compile nodes into forms that cannot be saved, and do so at each load.
        if _provider(task) == CPU:
            self._save_optimised(task, feed)
        if _graph_to_load(task) == _unoptimised(task):  # A saved graph has run already.
            self._try_once(task, feed)
        if _provider(task) == CPU and not hasattr(import_runtime().InferenceSession, _LISTS_NODES):
            self._save_kernels(task, feed)

    def load(self, task: Task, worker: Worker) -> Runner:
        return OnnxRunner(self._session(task, _graph_to_load(task)), task.feed(), task)

    def _try_once(self, task: Task, feed: dict[str, Any]) -> None:
        from percore_workers.inputs import feeds

        session = self._session(task, _unoptimised(task))
        try:
            bind(session, feed)()
        except Exception as error:
            raise Refusal(
                f"the model does not run on inputs {feeds.describe(feed)}: "
                f"{str(error).strip()}\n{_advice(task)}"
            ) from error

    def _save_kernels(self, task: Task, feed: dict[str, Any]) -> None:
        """Profile one call, and save its operators, since they tell which type really computes."""
        path = os.path.join(task.artifact or "", _KERNELS)
        session = self._session(task, _graph_to_load(task), profile_to=path)
        bind(session, feed)()
        profile = session.end_profiling()
        with open(profile) as file:
            calls = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
        os.remove(profile)
        with open(path, "w") as file:
            json.dump(Counter(event["args"]["op_name"] for event in calls), file)

    def _save_optimised(self, task: Task, feed: dict[str, Any]) -> None:
        """Save the optimised graph, if it still runs when it is read back.

        Some do not: a file that lists its weights among its inputs goes on asking for those that
        were folded away. Such a graph is optimised at each load instead.
        """
        folder = task.artifact or ""
        path = os.path.join(folder, _OPTIMISED)
        try:
            self._session(task, _unoptimised(task), save_to=path)
            bind(self._session(task, path), feed)()
        except Exception as error:
            print(f"The optimised graph was not kept: {error}")
            for name in {_OPTIMISED, "weights"} & set(os.listdir(folder)):
                os.remove(os.path.join(folder, name))
            return
        if task.dtype == "fp16":  # Where the CPU has no such kernels, casts are put around them.
            with open(path, "rb") as file:
                if b"InsertedPrecisionFreeCast" in file.read():
                    open(os.path.join(folder, _WIDENED), "w").close()

    def _session(
        self, task: Task, path: str, save_to: str | None = None, profile_to: str | None = None
    ) -> Any:
        ort = import_runtime()
        options, provider = ort.SessionOptions(), _provider(task)
        if task.kind == "cuda" and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # CUDA and cuDNN may come from pip, off the library path.
        configure = options.add_session_config_entry
        # Left at 0, the pool is sized from the whole host and pins itself outside our CPUs.
        options.intra_op_num_threads = task.threads
        options.inter_op_num_threads = 1
        level = task.options["optimize"] if path == _unoptimised(task) else "off"
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[level])
        if task.options["spin"] == "off":
            configure("session.intra_op.allow_spinning", "0")
        elif task.options["spin"] == "calls":
            configure("session.force_spinning_stop", "1")
        configure("session.record_ep_graph_assignment_info", "1")
        if provider != CPU and task.options["cpu_fallback"] == "off":
            configure("session.disable_cpu_ep_fallback", "1")
        if profile_to:
            options.enable_profiling, options.profile_file_prefix = True, profile_to
        if save_to:
            options.optimized_model_filepath = save_to
            # Weights go in a file of their own only if the source's do. Such a file is mapped, and
            # so shared between workers, which would make a one-file model look better than it is.
            if task.details.get("external_weights"):
                configure("session.optimized_model_external_initializers_file_name", "weights")
        providers = [(provider, _PROVIDER_OPTIONS.get(provider, {}))]
        try:
            session = ort.InferenceSession(path, options, providers=providers, enable_fallback=0)
        except Exception as error:
            if "fallback to CPU EP has been explicitly disabled" not in str(error):
                raise
            raise Fallback(
                f"{provider} cannot run every node of this model; to leave the rest to the CPU, "
                "add --option onnxruntime.cpu_fallback=on (arithmetic on shapes always needs it)"
            ) from error
        session.disable_fallback()
        if provider != CPU and provider not in _providers_used(session):
            raise Fallback(f"{provider} runs no node of this model, so only the CPU would be timed")
        return session


def _provider(task: Task) -> str:
    asked = task.options["provider"]
    if asked != "auto":
        return asked
    return _CUDA if task.kind == "cuda" else CPU


def _advice(task: Task) -> str:
    """Return the next step after a failed call. The inputs are blamed only if they may be wrong."""
    if not task.details.get("runs_as_written"):
        if task.sizes:
            size = ", ".join(f"{name}={size}" for name, size in task.sizes.items())
            return f"If {size} is beyond its limit, leave such sizes and buckets out"
        return "Give other dimensions with --shape, or other values with --value or --inputs"
    if task.converted:
        return f"It runs on them before its conversion to {task.dtype}; leave out --dtype"
    if _provider(task) != CPU:
        return f"It runs on them on the CPU, so the fault is in {_provider(task)}"
    return "It runs on them unoptimised; try --option onnxruntime.optimize=basic, or off"


def _unoptimised(task: Task) -> str:
    """Return the path of the model in the task's type, before any optimisation."""
    return os.path.join(task.artifact or "", _CONVERTED) if task.converted else task.model


def _graph_to_load(task: Task) -> str:
    """Return the path of the optimised graph if it was kept, or else of the unoptimised."""
    optimised = os.path.join(task.artifact or "", _OPTIMISED)
    return optimised if os.path.exists(optimised) else _unoptimised(task)


def _providers_used(session: Any) -> list[str]:
    if hasattr(session, _LISTS_NODES):
        return sorted({part.ep_name for part in getattr(session, _LISTS_NODES)()})
    return list(session.get_providers())
