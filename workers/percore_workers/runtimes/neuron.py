"""The `neuron` backend, for both of the products that are called torch-neuronx.

The XLA one traces a model into a file, and its calls block. The native one compiles in each
process through a shared cache, and its calls only queue work.
"""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from functools import partial
from importlib import metadata
from typing import Any, Callable

from percore_workers.protocol import Refusal
from percore_workers.runtimes import cpu_fallback, neuron_flags, neuron_traced
from percore_workers.runtimes.base import COPIES, Runner, ShapeSupport, Task, Worker
from percore_workers.runtimes.neuron_traced import Signature
from percore_workers.runtimes.torch_compile import CompiledRunner, explain_recompile
from percore_workers.runtimes.torch_eager import Torch

_TRACED = "model.pt"
_INSTALL = (
    "use AWS's ready-made environment (--python /opt/aws_neuronx_venv_*/bin/python), or install "
    "torch-neuronx and neuronx-cc from AWS's own package index"
)
# Each of these would change what is compiled or timed, and be in no cache key.
_REMOVED = (
    "NEURON_CC_FLAGS",
    "NEURON_COMPILER_OPT_LEVEL",
    "NEURON_LAUNCH_BLOCKING",
    "NEURON_PLATFORM_TARGET_OVERRIDE",
    "TORCH_NEURONX_COMPILE_ONLY",
    "TORCH_NEURONX_DISABLE_FALLBACK_EXECUTION",
    "TORCH_NEURONX_ENABLE_NKI_SDPA",
    "TORCH_NEURONX_NEFF_DISABLE_CACHE",
    "XLA_DOWNCAST_BF16",
    "XLA_USE_BF16",
)
# The coordinator sets or removes these to give a worker its core.
_PLACEMENT = (
    "NEURON_LOGICAL_NC_CONFIG",
    "NEURON_PROCESS_TAG",
    "NEURON_RT_NUM_CORES",
    "NEURON_RT_VIRTUAL_CORE_SIZE",
    "NEURON_RT_VISIBLE_CORES",
)
# This tells a worker which other settings it inherited, since AWS's packages set more on import.
_INHERITED = "PERCORE_NEURON_INHERITED"


def _import_runtime() -> Any:
    placeholder = "this torch-neuronx is the placeholder from the default index; uninstall it"
    try:
        import torch_neuronx
    except ImportError as error:
        if "WRONG PACKAGE" in str(error):
            raise Refusal(placeholder) from error
        raise
    if not hasattr(torch_neuronx, "trace"):
        import torch

        if not hasattr(torch, "neuron"):
            raise Refusal(placeholder)
    return torch_neuronx


def _has_xla_product() -> bool:
    """Return whether the installed product is the XLA one."""
    return hasattr(_import_runtime(), "trace")


def _is_pretraced(task: Task) -> bool:
    """Return whether the model is a file that the user traced, and not one for percore to trace."""
    return "types" in task.details


def _effective_settings(task: Task, traced: bool) -> dict[str, Any]:
    """Return the effective compiler flags and precision, for either product."""
    effective = {
        "providers": ["neuron"],
        "product": "trace" if traced else "native",
        "inherited_variables": os.environ.get(_INHERITED, "").split(),
    }
    if _is_pretraced(task):  # Someone else compiled it, perhaps with auto-cast.
        return {**effective, "rounding": "bf16"}
    flags = neuron_flags.compiler_flags(task, traced)
    if not traced:
        flags = [*neuron_flags.NATIVE_DEFAULTS, *flags]
    cast = neuron_flags.auto_cast_type(flags) if task.dtype == "fp32" else None
    return {
        **effective,
        "compiler_flags": flags,
        "model_type": neuron_flags.value_of("--model-type", flags) or "generic",
        "precision": cast or task.dtype,
        "rounding": cast or task.dtype,
    }


class TracedRunner(Runner):
    """Runs a file traced by the XLA product. Its calls block, and always include the copies."""

    def __init__(self, module: Any, feed: dict[str, Any], signature: Signature, task: Task) -> None:
        self._module, self._signature, self._task = module, signature, task
        self._separate_weights = neuron_traced.move_weights(module, _import_runtime())
        self._run: Callable[[], Any] = self.call_on(0, feed)

    def call(self, stream: int) -> Callable[[], object]:
        import torch

        torch.set_grad_enabled(False)
        return self._run

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        return partial(self._module, *neuron_traced.inputs(feed, self._signature.input_types))

    def outputs(self, stream: int) -> dict[str, Any]:
        return self._by_name(self._run())

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any]:
        return self._by_name(self.call_on(stream, feed)())

    def _by_name(self, returned: Any) -> dict[str, Any]:
        from percore_workers.sources.torch_tree import results, to_array

        if _is_pretraced(self._task):  # Someone else traced it, and it may return anything.
            tensors = results(returned)
        else:
            tensors = dict(zip(self._signature.outputs, returned))
        return {name: to_array(tensor) for name, tensor in tensors.items()}

    def describe(self) -> dict[str, Any]:
        # percore's own traces are never partitioned.
        on_cpu = neuron_traced.cpu_operators(self._module) if _is_pretraced(self._task) else []
        return {
            "threads": self._task.threads,
            "copies_timed": True,
            "weights": "separate" if self._separate_weights else "inlined",
            **_effective_settings(self._task, True),
            **cpu_fallback.describe(on_cpu, self._task, "neuron"),
        }


class NativeRunner(CompiledRunner):
    """Runs a module compiled by the native product. Its calls only queue work."""

    def describe(self) -> dict[str, Any]:
        on_cpu = sorted(map(str, _import_runtime().get_fallback_ops()))
        return {
            **super().describe(),
            **_effective_settings(self.task, False),
            **cpu_fallback.describe(on_cpu, self.task, "neuron"),
        }


class NeuronBackend(Torch):
    """Runs torch models and traced files on Neuron cores, with whichever product is installed."""

    formats = ("torch", "neuron")
    kinds = ("neuron",)
    dtypes = ("fp32", "bf16", "fp16")
    compiles = True
    takes_compiler_args = True
    usual_compile_s = 300.0
    install = _INSTALL
    options = {"copies": COPIES, "cpu_fallback": cpu_fallback.OPTION}

    def validate(self, task: Task) -> None:
        neuron_flags.compiler_flags(task, traced=True)
        if task.compiler_args and _is_pretraced(task):
            raise Refusal("the model is already traced, so --compiler-args cannot change it")

    def explain(self, log: str) -> str | None:
        return neuron_flags.explain(log) or explain_recompile(log)

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        # The native product came with 2.10, and keeps one set of weights for all its shapes.
        release = tuple(map(int, re.findall(r"\d+", versions.get("torch-neuronx", ""))[:2]))
        return "listed" if release >= (2, 10) else "each"

    def options_to_tune(self, threads: int, shapes: dict[str, list[int]]) -> dict[str, list[str]]:
        return {}

    def environment(self, task: Task) -> dict[str, str | None]:
        folder = task.artifact or ""
        variables = {
            **dict.fromkeys(_REMOVED),
            "NEURON_NUMA_PIN": "0",  # Otherwise the native product pins every thread anew.
            "TORCH_NEURONX_NEFF_CACHE_DIR": os.path.join(folder, "neff"),
            "TORCH_NEURONX_HLO_CACHE_DIR": os.path.join(folder, "hlo"),
            "TORCH_NEURONX_DEBUG_DIR": task.work,
            "TORCH_NEURONX_PRESERVE_COMPILATION_ARTIFACTS": task.work and "1",
        }
        settings = {name for name in os.environ if name.startswith(("NEURON_", "TORCH_NEURONX_"))}
        inherited = settings - {*variables, *_PLACEMENT}
        return {**variables, _INHERITED: " ".join(sorted(inherited))}

    def compile_variables(self, task: Task) -> dict[str, str]:
        inherited = (self.environment(task)[_INHERITED] or "").split()
        return {name: os.environ[name] for name in inherited if not name.startswith("NEURON_RT_")}

    def probe(self) -> dict[str, Any]:
        versions = {"torch-neuronx": str(getattr(_import_runtime(), "__version__", "unknown"))}
        for name in ("torch-neuronx", "neuronx-cc"):
            with suppress(metadata.PackageNotFoundError):  # A traced file needs no compiler.
                versions[name] = metadata.version(name)
        return {"versions": {**super().probe()["versions"], **versions}}

    def compile(self, task: Task) -> None:
        if _is_pretraced(task):
            return
        import torch

        from percore_workers.sources.torch_tree import results, type_name

        if not _has_xla_product():
            self._native(task).trigger_compile(self.stopwatch)
            return
        model = self.model(task)
        with torch.no_grad():
            names = list(results(model.call(), model.tensors()))
        self.stopwatch.restart()
        traced = _import_runtime().trace(
            model.flat(),
            tuple(model.tensors().values()),
            compiler_workdir=os.path.join(task.work or "", "neuronx-cc"),
            compiler_args=neuron_flags.compiler_flags(task, traced=True),
        )
        torch.jit.save(traced, os.path.join(task.artifact or "", _TRACED))
        types = {name: type_name(tensor) for name, tensor in model.tensors().items()}
        Signature(types, names).save(task.artifact or "")

    def load(self, task: Task, worker: Worker) -> Runner:
        import torch

        if not _has_xla_product():
            if _is_pretraced(task):
                raise Refusal("a traced file needs torch-neuronx 2.9 or earlier; see --python")
            return self._native(task)
        if task.options["copies"] == "off":
            raise Refusal("a traced model's calls always copy; leave out neuron.copies=off")
        torch.set_num_threads(task.threads)
        feed = task.feed()
        if _is_pretraced(task):
            path, signature = task.model, Signature(dict(zip(feed, task.details["types"])), [])
        else:
            path = os.path.join(task.artifact or "", _TRACED)
            signature = Signature.load(task.artifact or "")
        return TracedRunner(torch.jit.load(path), feed, signature, task)

    def _native(self, task: Task) -> NativeRunner:
        os.environ["NEURON_CC_FLAGS"] = shlex.join(neuron_flags.compiler_flags(task, traced=False))
        runner = NativeRunner(self.model(task), task)
        runner.compile_strictly(backend="neuron")
        return runner
