"""What the torch backends must know of Ascend NPUs."""

from __future__ import annotations

import os
import re
from typing import Any

from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Option, Task

JIT_COMPILE = Option(
    "off", "on an NPU: compile operators in each worker's first call", ("on", "off"), False
)
_FORBID_FALLBACK = "TORCH_NPU_FALLBACK_CPU_DISABLE"
# Each of these can silence the warning that an operator fell back.
_SILENCERS = (
    "TORCH_NPU_WARNING_DISABLE",
    "TORCH_NPU_DISABLED_WARNING",
    "RANK",
    "TORCH_CPP_LOG_LEVEL",
)


def environment(task: Task) -> dict[str, str | None]:
    """Return the variables that make a fallback to the CPU an error, or at least a warning."""
    forbidden = "1" if task.options["cpu_fallback"] == "off" else "0"
    return {_FORBID_FALLBACK: forbidden, **dict.fromkeys(_SILENCERS)}


def forbade_fallback(log: str) -> bool:
    """Tell whether a child failed because an operator would have run on the CPU."""
    return f"disabled by {_FORBID_FALLBACK}" in log


def cpu_operators() -> list[str]:
    """Return the operators that have run on the CPU in this worker.

    The only sign is a warning that C++ code writes to standard error, which in a worker is a file.
    """
    log = os.pread(2, os.fstat(2).st_size, 0).decode(errors="replace")
    return sorted(set(re.findall(r"operator '([^']+)'.*will fall back to run on the CPU", log)))


def set_up(npu: Any, task: Task) -> None:
    """Prepare `torch.npu` for the task, before the model is moved to it."""
    if task.dtype == "bf16" and _is_early_chip(npu):
        raise Refusal("this NPU has no bf16, which came with the 910B; give --dtype fp16")
    # Early chips compile by default, which can take longer than a worker is given to load.
    npu.set_compile_mode(jit_compile=task.options["jit_compile"] == "on")


def describe(npu: Any, task: Task, precision: str | None) -> dict[str, Any]:
    """Return the NPU's effective settings, for a model that asks for `precision`."""
    effective: dict[str, Any] = {"jit_compile": task.options["jit_compile"] == "on"}
    if precision == "fp32" and _is_early_chip(npu):
        effective["precision"] = "fp16"
    elif precision == "fp32" and getattr(getattr(npu, "conv", None), "allow_hf32", False):
        effective["hf32"] = "convolutions"
    return effective


def _is_early_chip(npu: Any) -> bool:
    """Tell whether it is a 310P or a 910A. They lack bf16, and compute fp32 models in fp16."""
    return not npu.is_bf16_supported()
