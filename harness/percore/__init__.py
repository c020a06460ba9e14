"""Whole-instance inference throughput, with one pinned worker per core."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from percore.errors import UsageError as UsageError
from percore.progress import Progress as Progress
from percore.version import __version__ as __version__

if TYPE_CHECKING:  # A type checker takes `NAME as NAME` for a public name.
    from percore.api import run_on_ray as run_on_ray
    from percore.commands.compare.command import compare as compare
    from percore.commands.compare.comparison import Comparison as Comparison
    from percore.commands.deploy.command import deploy as deploy
    from percore.commands.deploy.report import Deployment as Deployment
    from percore.commands.diagnose.api import diagnose as diagnose
    from percore.commands.doctor.command import doctor as doctor
    from percore.commands.load.command import load as load
    from percore.commands.ops.command import ops as ops
    from percore.commands.plan.order import Order as Order
    from percore.commands.report.command import report as report
    from percore.commands.run.command import complexity as complexity
    from percore.commands.run.command import run as run
    from percore.commands.tune.command import tune as tune
    from percore.pipeline.api import plan as plan
    from percore.results.figures import Estimate as Estimate
    from percore.results.files import load_result as load_result
    from percore.results.models import Case as Case
    from percore.results.models import Complexity as Complexity
    from percore.results.models import Result as Result

# Imported on first use, so that `percore --help` does not wait for pydantic.
_HOMES = {
    **{
        name: f"commands.{name}.command"
        for name in ("run", "tune", "load", "ops", "compare", "deploy", "report", "doctor")
    },
    "plan": "pipeline.api",
    "diagnose": "commands.diagnose.api",
    "Deployment": "commands.deploy.report",
    "complexity": "commands.run.command",
    "run_on_ray": "api",
    "Order": "commands.plan.order",
    "Comparison": "commands.compare.comparison",
    "Complexity": "results.models",
    "load_result": "results.files",
    "Case": "results.models",
    "Estimate": "results.figures",
    "Result": "results.models",
}
if not TYPE_CHECKING:  # A type checker cannot evaluate this list, and would hide its names.
    __all__ = sorted(["Progress", "UsageError", "__version__", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'percore' has no attribute '{name}'")
    return getattr(importlib.import_module(f"percore.{_HOMES[name]}"), name)
