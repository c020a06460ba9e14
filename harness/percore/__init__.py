"""Whole-instance inference throughput, with one pinned worker per core."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from percore.errors import UsageError
from percore.progress import Progress
from percore.version import __version__

if TYPE_CHECKING:
    from percore.api import run_on_ray
    from percore.commands.compare.command import compare
    from percore.commands.compare.comparison import Comparison
    from percore.commands.deploy.command import deploy
    from percore.commands.deploy.report import Deployment
    from percore.commands.diagnose.api import diagnose
    from percore.commands.doctor.command import doctor
    from percore.commands.load.command import load
    from percore.commands.ops.command import ops
    from percore.commands.plan.command import plan
    from percore.commands.plan.order import Order
    from percore.commands.report.command import report
    from percore.commands.run.command import complexity, run
    from percore.commands.tune.command import tune
    from percore.results.figures import Estimate
    from percore.results.files import load_result
    from percore.results.models import Case, Complexity, Result

# Imported on first use, so that `percore --help` does not wait for pydantic.
_HOMES = {
    **{
        name: f"commands.{name}.command"
        for name in ("run", "tune", "load", "ops", "plan", "compare", "deploy", "report", "doctor")
    },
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

__all__ = [
    "Case",
    "Comparison",
    "Complexity",
    "Deployment",
    "Estimate",
    "Order",
    "Progress",
    "Result",
    "UsageError",
    "__version__",
    "compare",
    "complexity",
    "deploy",
    "diagnose",
    "doctor",
    "load",
    "load_result",
    "ops",
    "plan",
    "report",
    "run",
    "run_on_ray",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'percore' has no attribute '{name}'")
    return getattr(importlib.import_module(f"percore.{_HOMES[name]}"), name)
