"""Measures every case that the settings ask for, and ranks them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.errors import UsageError
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.progress import Progress
from percore.reports.charts import totals
from percore.reports.charts.shapes import Chart
from percore.results.models import Case, Complexity, Result
from percore.settings.table import Settings
from percore_workers.sources.torch_sources import as_args


class Run(MeasuringCommand[Settings]):
    """A plain sweep."""

    def measure(self, measurement: Measurement) -> None:
        round_loop.measure(measurement, settles=True)

    @classmethod
    def section_charts(cls, cases: Sequence[Case], in_depth: bool) -> list[Chart]:
        return [totals.throughput(cases)] if in_depth or len(cases) > 1 else []


def run(
    *models: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Measure models, as `percore run` does. A model may be a torch module, called with `args`.

    Settings have the flags' names, and take the flags' text or Python values:
    `run("x.onnx", layout=["2x1", "1x2"], batch="1,8", duration=3, solo=False)`.
    A file is written only if `out` names one. Bad input raises UsageError; a case that fails is
    returned with the status `failed`.
    """
    return python_api.measure(Run, models, args, kwargs, progress, settings)


def complexity(
    model: Any, args: Any = None, kwargs: dict[str, Any] | None = None, **settings: Any
) -> Complexity:
    """Count the parameters, MACs and FLOPs of one call of a module on `args`, or of a MODEL."""
    if python_api.is_module(model) and settings:
        raise UsageError(f"a module is counted on its args, and takes no {', '.join(settings)}")
    if not python_api.is_module(model):
        settings.update(args=args, kwargs=kwargs)
        counted = run(model, **{**settings, "dry_run": True, "check": False}).cases[0].complexity
        if counted is None:
            raise UsageError(f"{model} cannot be counted: it is not a model that runs on the CPU")
        return counted
    from percore_workers.counts import torch_ops

    training = {part: part.training for part in model.modules() if hasattr(part, "training")}
    try:
        for part in training:
            part.training = False
        counts = torch_ops.count(lambda: model(*as_args(args), **(kwargs or {})))
    finally:
        for part, was in training.items():
            part.training = was
    return Complexity(**torch_ops.summary(counts, model))
