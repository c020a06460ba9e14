"""The `tensorrt` backend, on GPUs and DLAs, from TensorRT 8.5 to 11. Its artifact is a plan."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from percore_workers.protocol import Refusal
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

PLAN = "model.engine"


def _is_prebuilt(task: Task) -> bool:
    return task.source.lower().endswith((".engine", ".plan", ".trt"))


class TensorRt(Backend):
    """Builds plans from ONNX models, and runs them or ready-made ones on GPUs and DLAs."""

    formats = ("onnx", "engine")
    kinds = ("cuda", "dla")
    dtypes = ("fp32", "fp16", "bf16", "int8")
    usual_compile_s = 120.0
    also_needs = ("pycuda",)
    install = (
        "on a Jetson, apt install python3-libnvinfer and pip install pycuda, then give "
        "--python /usr/bin/python3; elsewhere, pip install tensorrt pycuda"
    )
    options = {
        "gpu_fallback": Option("on", "the GPU runs the layers that a DLA cannot", ("on", "off")),
        "io": Option(
            "model",
            "inputs and outputs as in the model, or in the device's format",
            ("model", "native"),
        ),
        "copies": COPIES,
        "wait": Option("spin", "how a worker waits for the device", ("spin", "sleep"), False),
    }

    def __init__(self) -> None:
        super().__init__()
        self._runners: list[Any] = []

    def default_dtype(self, model_dtype: str | None, kinds: set[str]) -> str | None:
        return "fp16" if model_dtype == "fp32" and "dla" in kinds else model_dtype

    def conversions(self, model_dtype: str | None) -> tuple[str, ...]:
        return () if model_dtype == "int8" else self.dtypes

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        # A DLA takes only static shapes, and INT8 is calibrated for one shape.
        calibrated = task.dtype == "int8" and task.converted
        # Before TensorRT 10, a context for each of several profiles is reported to fail.
        is_old = int(versions.get("tensorrt", "10").partition(".")[0]) < 10
        is_static = task.kind == "dla" or calibrated or is_old or _is_prebuilt(task)
        return "each" if is_static else "listed"

    def loads_model_file(self, task: Task) -> bool:
        return _is_prebuilt(task)

    def why_not_served(self, task: Task) -> str | None:
        if task.dtype == "int8" and task.converted and not task.real_inputs:
            return "its INT8 scales are made up; measure it with --inputs, which calibrates them"
        if task.dtype == "int8" and task.options["io"] == "native":
            return "its native INT8 inputs and outputs are in the engine's own scales"
        return super().why_not_served(task)

    def for_triton(self, task: Task) -> TritonModel | None:
        if task.options["io"] == "native" or task.sizes:
            return None
        plan = task.model if _is_prebuilt(task) else os.path.join(task.artifact or "", PLAN)
        return TritonModel("tensorrt", plan, "model.plan", batches=False)

    def validate(self, task: Task) -> None:
        if not _is_prebuilt(task):
            if task.details["dtype"] == "int8" and task.converted:
                raise Refusal(
                    f"its Q/DQ nodes make it int8; for {task.dtype}, give the float model"
                )
            if task.kind == "dla" and task.dtype not in ("fp16", "int8"):
                raise Refusal(f"a DLA has no {task.dtype}; give --dtype fp16 or int8")
        elif task.converted or task.options["io"] == "native":
            raise Refusal("a plan's types and formats are fixed; give the ONNX file to change them")

    def explain(self, log: str) -> str | None:
        if "out of memory" in log.lower() or "OutOfMemory" in log:
            return "Device memory ran out; try a smaller --batch, --per-core or --streams."
        if "Cannot create DLA engine" in log:
            return "TensorRT cannot reach the DLA; give a container --runtime nvidia."
        return None

    def probe(self) -> dict[str, Any]:
        import pycuda
        import pycuda.driver
        import tensorrt

        if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (8, 5):
            raise Refusal(f"TensorRT {tensorrt.__version__} is too old; 8.5 came with JetPack 5.1")
        return {"versions": {"tensorrt": tensorrt.__version__, "pycuda": pycuda.VERSION_TEXT}}

    def cores(self, kind: str) -> int | None:
        from percore_workers.runtimes.tensor_rt.runner import count_cores

        return count_cores(kind)

    def compile(self, task: Task) -> None:
        from percore_workers.runtimes.tensor_rt import engine_builder
        from percore_workers.runtimes.tensor_rt.runner import primary_context

        if task.model.lower().endswith(".onnx"):
            with primary_context():
                engine_builder.build(task, os.path.join(task.artifact or "", PLAN))

    def load(self, task: Task, worker: Worker) -> Runner:
        from percore_workers.runtimes.tensor_rt.runner import EngineRunner, OnePerStream

        built = os.path.join(task.artifact or "", PLAN)
        path = built if os.path.exists(built) else task.model
        core = int(worker.core.partition(":")[2]) if task.kind == "dla" else None
        if cores := task.details.get("dla_cores"):
            single = replace(task, streams=1)
            return OnePerStream([EngineRunner(path, n, single) for n in cores])
        runner = EngineRunner(path, core, task)
        self._runners.append(runner)
        return runner

    def device_bytes(self) -> int | None:
        return sum(runner.held_bytes for runner in self._runners) or None
