"""The `torch-compile` backend. Its artifact is the compiler's cache, which the workers share."""

from __future__ import annotations

import os
from typing import Any

from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Option, Runner, ShapeSupport, Stopwatch, Task, Worker
from percore_workers.runtimes.torch_eager import Torch, TorchRunner


class CompiledRunner(TorchRunner):
    """Runs a module through `torch.compile`. After warm-up, compiling again is an error."""

    backend_name = "torch-compile"
    takes_fewer_items = False

    def compile_strictly(self, **options: Any) -> None:
        """Call the module through `torch.compile`, with static shapes and no eager fallback.

        This changes Dynamo's configuration for the whole process.
        """
        import torch

        # Either of these would fall back to eager code without a word.
        torch._dynamo.config.suppress_errors = False
        if hasattr(torch._dynamo.config, "fail_on_recompile_limit_hit"):
            torch._dynamo.config.fail_on_recompile_limit_hit = True
        shapes = 1 + len(self.task.other_inputs)  # Each shape is a compile.
        for limit in ("cache_size_limit", "accumulated_cache_size_limit"):
            setattr(torch._dynamo.config, limit, getattr(torch._dynamo.config, limit) * shapes)
        self.function = torch.compile(self.model.module, dynamic=False, **options)

    def trigger_compile(self, stopwatch: Stopwatch) -> None:
        """Make torch compile, by calling twice for each shape with the stopwatch restarted.

        Compiling happens in the first call, and again in the second if the first set things up.
        """
        from percore_workers.inputs import feeds

        calls, wait = [self.call(0)], self.wait(0)
        calls += [self.call_on(0, feeds.load(path)) for path in self.task.other_inputs]
        stopwatch.restart()
        for call in calls:
            call()
            call()
        if wait:
            wait()
        self.warmed()

    def warmed(self) -> None:
        import torch

        if not self._counters["stats"]["unique_graphs"]:
            raise Refusal(
                "torch.compile captured no graph, so eager code would be timed. It cannot enter "
                "TorchScript, and TORCHDYNAMO_DISABLE switches it off; use --backend torch"
            )
        torch._dynamo.config.error_on_recompile = True
        if hasattr(getattr(torch, "compiler", None), "set_stance"):
            torch.compiler.set_stance("fail_on_recompile")

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "graphs": self._counters["stats"]["unique_graphs"],
            "graphs_not_in_cache": self._counters["inductor"]["fxgraph_cache_miss"],
        }

    @property
    def _counters(self) -> Any:
        from torch._dynamo.utils import counters

        return counters


class TorchCompile(Torch):
    """Runs torch models through `torch.compile`, with Inductor, TorchAir or another compiler."""

    compiles = True
    compiles_per_threads = True  # Inductor writes the number of threads into its kernels.
    usual_compile_s = 60.0
    options = {
        **Torch.options,
        "backend": Option("auto", "torchair on an NPU, else inductor; or any that torch lists"),
        "mode": Option("default", "such as max-autotune or reduce-overhead"),
        "fullgraph": Option("off", "a graph break is an error", ("on", "off")),
        "freezing": Option("off", "let Inductor treat the weights as constants", ("on", "off")),
    }
    _runner_type = CompiledRunner

    def validate(self, task: Task) -> None:
        graphs = task.kind == "cuda" and task.options["mode"] in ("reduce-overhead", "max-autotune")
        if graphs and task.streams > 1:
            raise Refusal(
                "that mode's CUDA graphs work from one thread only; in place of --streams use "
                "--per-core, or the mode max-autotune-no-cudagraphs"
            )
        if _uses_torchair(task) and task.streams > 1:
            raise Refusal(
                "a TorchAir graph runs only on the stream that first ran it; in place of "
                "--streams use --per-core"
            )

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        return "listed"

    def explain(self, log: str) -> str | None:
        return explain_recompile(log) or super().explain(log)

    def probe(self) -> dict[str, Any]:
        import torch._dynamo
        import torch._inductor

        choices = {
            "backend": ["auto", "torchair", *torch._dynamo.list_backends(exclude_tags=())],
            "mode": list(torch._inductor.list_mode_options()),
        }
        return {**super().probe(), "choices": choices}

    def options_to_tune(self, threads: int, shapes: dict[str, list[int]]) -> dict[str, list[str]]:
        return {**super().options_to_tune(threads, shapes), "freezing": ["off", "on"]}

    def environment(self, task: Task) -> dict[str, str | None]:
        return {
            **super().environment(task),
            "TORCHINDUCTOR_CACHE_DIR": task.artifact,
            "TRITON_CACHE_DIR": os.path.join(task.artifact or "", "triton"),
            "TORCHINDUCTOR_FREEZING": "1" if task.options["freezing"] == "on" else "0",
            # Its pool of compiler processes would outlive the compiling, inside every worker.
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }

    def compile(self, task: Task) -> None:
        self._runner(task).trigger_compile(self.stopwatch)

    def load(self, task: Task, worker: Worker) -> Runner:
        return self._runner(task)

    def _runner(self, task: Task) -> CompiledRunner:
        runner, options = CompiledRunner(self.model(task), task), task.options
        backend: Any = "inductor" if options["backend"] == "auto" else options["backend"]
        if _uses_torchair(task):
            try:
                import torchair
            except ImportError as error:
                raise Refusal(
                    f"TorchAir does not import ({error}); it comes inside torch_npu. "
                    "Or add --option torch-compile.backend=inductor"
                ) from error
            backend = torchair.get_npu_backend(compiler_config=torchair.CompilerConfig())
        mode = None if options["mode"] == "default" else options["mode"]
        runner.compile_strictly(backend=backend, mode=mode, fullgraph=options["fullgraph"] == "on")
        return runner


def _uses_torchair(task: Task) -> bool:
    """Tell whether TorchAir compiles the task. Without it, the backend "npu" runs eager code."""
    backend = task.options["backend"]
    return backend in ("torchair", "npu") or (backend == "auto" and task.kind == "npu")


def explain_recompile(log: str) -> str | None:
    """Return what to do about a worker that would have compiled again after its warm-up."""
    if "Detected recompile" not in log and "RecompileError" not in log:
        return None
    return (
        "torch.compile would have compiled again while being timed. Something in the model "
        "changes from call to call; TORCH_LOGS=recompiles shows what."
    )
