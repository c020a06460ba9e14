"""The commands on offer.

Only the CLI and the API use this, and the two commands that show a saved result of any kind.
"""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from percore.commands.common.base import MeasuringCommand
    from percore.reports.document import Report

# Those that measure save their names as the `kind` of a result.
MEASURING = ("run", "tune", "diagnose", "load", "compare", "ops")
OTHERS = ("plan", "deploy", "report", "doctor", "check_hardware", "cache")
# The pipeline runs several commands in turn. Its flags for this one include the command's own.
PIPELINES = {"plan": "percore.pipeline"}
_SAVING = (*MEASURING, "deploy")  # The last has flags of its own, but can save a result too.
# Some commands answer with something other than a result. These report it, by its class's name.
_REPORTS = {
    "Order": "commands.plan.order_report:OrderReport",
    "MeasuredOrder": "pipeline.report:MeasuredOrderReport",
    "Comparison": "commands.compare.report:ComparisonReport",
}


def measuring(kind: str) -> type[MeasuringCommand[Any]]:
    """Return the command that makes results of that kind.

    A kind from a later release gets the first command, whose report suits any cases.
    """
    name = kind if kind in _SAVING else MEASURING[0]
    command: type[MeasuringCommand[Any]] = pkgutil.resolve_name(
        f"percore.commands.{name}.command:{name.title()}"
    )
    return command


def report_of(answer: object) -> Report | None:
    """Return the report of a command's answer, or None if that is no such answer."""
    home = _REPORTS.get(type(answer).__name__)
    return pkgutil.resolve_name(f"percore.{home}")(answer) if home else None
