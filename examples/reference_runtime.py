"""A backend from another package: here, the evaluator that comes with onnx.

Its package declares it in pyproject.toml, and `--backend reference` then finds it:

    [project.entry-points."percore.backends"]
    reference = "reference_runtime:Reference"
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from percore_workers.runtimes.base import Backend, Runner, Task, Worker


class ReferenceRunner(Runner):
    """Runs a loaded model. Only `call` is required.

    `call_on` lets it run all the batches of `--inputs`, and `outputs` lets percore check results.
    """

    def __init__(self, session: Any, feed: dict[str, Any]) -> None:
        self.session, self.feed = session, feed

    def call(self, stream: int) -> Callable[[], object]:
        return self.call_on(stream, self.feed)

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        return lambda: self.session.run(None, feed)

    def outputs(self, stream: int) -> dict[str, Any]:
        results = self.session.run(None, self.feed)
        return dict(zip(self.session.output_names, results, strict=True))

    def describe(self) -> dict[str, Any]:
        return {"providers": ["numpy"]}


class Reference(Backend):
    """Runs ONNX models with onnx's evaluator, which it imports only inside its methods."""

    formats = ("onnx",)
    compiles = False
    install = "pip install onnx"

    def probe(self) -> dict[str, Any]:
        import onnx.reference

        return {"versions": {"onnx": onnx.__version__}}

    def load(self, task: Task, worker: Worker) -> Runner:
        from onnx.reference import ReferenceEvaluator

        return ReferenceRunner(ReferenceEvaluator(task.model), task.feed())
