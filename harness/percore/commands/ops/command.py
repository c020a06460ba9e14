"""Times single operators, and compares each runtime with the first."""

from __future__ import annotations

import os
from typing import Any

from percore.analysis.statistics import intervals, standing
from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.commands.ops import report
from percore.commands.ops.settings import OpsSettings
from percore.progress import Progress
from percore.reports.charts.shapes import Chart
from percore.results.models import Result
from percore.settings.words import words_for


class Ops(MeasuringCommand[OpsSettings]):
    """A run of many tiny models, each with one worker."""

    settings_type = OpsSettings
    describe = staticmethod(report.describe)
    next_step = staticmethod(report.next_step)

    @classmethod
    def analyse(cls, result: Result, margin: float, adaptive: bool) -> Result:
        result = super().analyse(result, margin, adaptive)
        risk = intervals.risk(result.rounds, adaptive)
        speedups = {
            case.id: standing.speedup(case, baseline, risk)
            for baseline, *others in result.by_model().values()
            for case in others
        }
        cases = [
            case.model_copy(update={"speedup": speedups.get(case.id)}) for case in result.cases
        ]
        return result.model_copy(update={"cases": cases})

    @classmethod
    def examine(cls, result: Result) -> Result:
        # One worker, timed for a tenth of a second, gives the rules nothing to go on.
        return result

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        return [report.speedups_chart(result), *super().headlines(result)]

    @classmethod
    def words_to_repeat(cls, result: Result) -> list[str]:
        """Return the words, with the folder that holds the saved models in place of those.

        Those models are only the cases that were chosen.
        """
        models = result.settings.get("models", [])
        folders = [os.path.dirname(m.partition(":")[2]) for m in models if "op-test:" in m]
        given = [os.path.commonpath(folders) or "."] if folders else []
        return words_for(OpsSettings, result.settings | {"models": given})


def ops(
    *folders: str | os.PathLike[str], progress: Progress | None = None, **settings: Any
) -> Result:
    """Compare runtimes on single operators, as `percore ops` does."""
    return python_api.measure(Ops, folders, None, None, progress, settings)
