"""The `torch` backend: the module as it is written, in inference mode."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from percore_workers.counts.formulas import coarsest
from percore_workers.protocol import Refusal
from percore_workers.runtimes import cpu_fallback, torch_ascend, torch_devices
from percore_workers.runtimes.base import (
    COPIES,
    Backend,
    Option,
    Runner,
    ShapeSupport,
    Task,
    Worker,
)

if TYPE_CHECKING:
    from percore_workers.sources.torch_model import TorchModel

TYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "fp64": "float64"}


class TorchRunner(Runner):
    """Runs a torch module on the CPU or on one device. A subclass may replace `function`."""

    backend_name = "torch"  # Advice on options uses this name.
    takes_fewer_items = True

    def __init__(self, model: TorchModel, task: Task) -> None:
        self.model, self.task = model, task
        self.device: torch_devices.TorchDevice | None = None
        if task.kind != "cpu":
            self.device = torch_devices.TorchDevice(task.kind, task.streams)
            if task.kind == "npu":
                torch_ascend.set_up(self.device.api, task)
            model.module.to(self.device.name)
            self.model = self._pinned(model)
        self.function = model.module
        self._modes: dict[int, contextlib.ExitStack] = {}
        self._waits: dict[int, Callable[[], object]] = {}

    def call(self, stream: int) -> Callable[[], object]:
        import torch

        # These are settings of the calling thread, and stay on so that no call pays for them.
        torch.set_num_threads(self.task.threads)
        modes = self._modes[stream] = contextlib.ExitStack()
        modes.enter_context(
            torch.no_grad() if self.task.kind == "neuron" else torch.inference_mode()
        )
        if self.task.converted and self.task.options.get("cast") == "autocast":
            dtype = getattr(torch, TYPES[self.task.dtype or ""])
            modes.enter_context(torch.autocast(self.task.kind, dtype))
        if self.device:
            self._waits[stream] = self.device.enter()
        return self._call_of(self.model)

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        return self._call_of(self._fed(feed))

    def wait(self, stream: int) -> Callable[[], object] | None:
        return self._waits.get(stream)

    def outputs(self, stream: int) -> dict[str, Any]:
        return self.model.arrays(self._in_place(self.model)())

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any]:
        model = self._fed(feed)
        return model.arrays(self._in_place(model)())

    def profile(self, stream: int) -> dict[str, float]:
        return self.device.profile(self._in_place(self.model)) if self.device else {}

    def describe(self) -> dict[str, Any]:
        import torch

        # cuDNN's convolutions use TF32 by default. A relaxed matmul setting allows bfloat16.
        rounding = {"cuda": "tf32", "npu": "fp16"}.get(self.task.kind)
        if torch.get_float32_matmul_precision() != "highest":
            rounding = "bf16"
        # If the model's own type is not that of its weights, autocast inside it sets the type.
        model_dtype = self.task.details["dtype"]
        autocasts = model_dtype != self.task.details.get("weights")
        precision = model_dtype if autocasts else self.task.dtype
        effective = {
            "threads": torch.get_num_threads(),
            "precision": precision,
            "rounding": coarsest(self.task.dtype, rounding),
            "providers": [self.task.kind],
            **({"tf32": "convolutions only"} if self.task.kind == "cuda" else {}),
            **({"copies_timed": self._copies} if self.device else {}),
        }
        if self.device and self.task.kind == "npu":
            effective.update(torch_ascend.describe(self.device.api, self.task, precision))
            on_cpu = torch_ascend.cpu_operators()
            effective.update(cpu_fallback.describe(on_cpu, self.task, self.backend_name))
        return effective

    def release(self, stream: int) -> None:
        self._modes[stream].close()

    @property
    def _copies(self) -> bool:
        return self.task.options["copies"] == "on"

    def _fed(self, feed: dict[str, Any]) -> TorchModel:
        """Return the model with other inputs, which are made just as the task's own were."""
        import torch

        with torch.inference_mode(False):  # Otherwise torch.compile would tell them apart.
            return self._pinned(self.model.refed(feed))

    def _pinned(self, model: TorchModel) -> TorchModel:
        if self.task.kind == "cuda":
            model.args, model.kwargs = model.arguments(lambda _, tensor: tensor.pin_memory())
        return model

    def _call_of(self, model: TorchModel) -> Callable[[], object]:
        return self._with_copies(model) if self.device and self._copies else self._in_place(model)

    def _in_place(self, model: TorchModel) -> Callable[[], object]:
        args, kwargs = model.args, model.kwargs
        if device := self.device:
            # Copy in the same mode as a timed call does, or torch.compile would tell them apart.
            args, kwargs = model.arguments(lambda _, tensor: tensor.to(device.name))
        return partial(self.function, *args, **kwargs)

    def _with_copies(self, model: TorchModel) -> Callable[[], object]:
        from percore_workers.sources.torch_tree import mapped

        assert self.device
        name, pinned = self.device.name, self.task.kind == "cuda"

        def call() -> object:
            args, kwargs = model.arguments(lambda _, tensor: tensor.to(name, non_blocking=pinned))
            return mapped(self.function(*args, **kwargs), "", lambda _, tensor: tensor.to("cpu"))

        return call


class Torch(Backend):
    """Runs torch models eagerly. The backends that compile torch models derive from it."""

    formats: tuple[str, ...] = ("torch",)
    kinds: tuple[str, ...] = ("cpu", "cuda", "npu")
    dtypes: tuple[str, ...] = tuple(TYPES)
    compiles = False
    install = "pip install torch onnxscript (the extra percore[torch])"
    options = {
        "cast": Option(
            "weights",
            "how --dtype is applied: to the weights, or by autocast",
            ("weights", "autocast"),
        ),
        "channels_last": Option("off", "keep images and filters channels last", ("on", "off")),
        "copies": COPIES,
        "cpu_fallback": cpu_fallback.OPTION,
        "jit_compile": torch_ascend.JIT_COMPILE,
    }
    _runner_type: type[TorchRunner] = TorchRunner
    _kind: str | None = None

    def options_to_tune(self, threads: int, shapes: dict[str, list[int]]) -> dict[str, list[str]]:
        has_images = any(len(shape) == 4 for shape in shapes.values())
        return {"channels_last": ["off", "on"]} if has_images else {}

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        return "any"

    def environment(self, task: Task) -> dict[str, str | None]:
        return torch_ascend.environment(task) if task.kind == "npu" else {}

    def explain(self, log: str) -> str | None:
        if torch_ascend.forbade_fallback(log):
            advice = cpu_fallback.advice(self._runner_type.backend_name)
            return f"An operator has no NPU kernel, and would run on the CPU; {advice}."
        return None

    def probe(self) -> dict[str, Any]:
        import torch

        return {"versions": {"torch": str(torch.__version__)}}

    def cores(self, kind: str) -> int | None:
        return torch_devices.count(kind)

    def device_bytes(self) -> int | None:
        return torch_devices.held_bytes(self._kind)

    def load(self, task: Task, worker: Worker) -> Runner:
        return TorchRunner(self.model(task), task)

    def model(self, task: Task) -> TorchModel:
        """Return the task's model with its inputs, in the type and memory format asked for."""
        import torch

        from percore_workers.sources import source_for

        self._kind = task.kind
        torch.set_num_threads(task.threads)
        model: TorchModel = source_for(task.source).restore(task)
        changes: dict[str, Any] = {}
        if task.converted and task.options.get("cast") != "autocast":
            changes["dtype"] = getattr(torch, TYPES[task.dtype or ""])
        if task.options.get("channels_last") == "on":
            changes["memory_format"] = torch.channels_last

        def changed(name: str, tensor: Any) -> Any:
            fits = {"dtype": tensor.is_floating_point(), "memory_format": tensor.dim() == 4}
            return tensor.to(**{key: value for key, value in changes.items() if fits[key]})

        if changes and not hasattr(model.module, "training"):
            raise Refusal("a frozen model's weights cannot be converted; freeze it in that type")
        if changes:
            model.module.to(**changes)
            model.args, model.kwargs = model.arguments(changed)
        return model
