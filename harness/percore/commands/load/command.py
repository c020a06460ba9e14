"""Measures service times in a closed loop, and then serves real arrivals in an open one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from percore import text
from percore.artifacts.prepared import PreparedCase
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.commands.load import report
from percore.measure import closed_loop, open_loop
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.measure.single_start import SingleStarts
from percore.progress import Progress
from percore.reports.charts import curves, token_rates
from percore.reports.charts.shapes import Chart
from percore.results.models import Result
from percore.settings.load import SHARED, LoadSettings


class Load(MeasuringCommand[LoadSettings]):
    """A run that goes on to find each case's capacity."""

    settings_type = LoadSettings
    implied_settings = ("keep_samples",)
    describe = staticmethod(report.describe)

    def __init__(self, settings: LoadSettings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._gaps = arrival_gaps(settings, progress)

    def specs(self, machine: Machine) -> list[CaseSpec]:
        specs, queues = super().specs(machine), self.settings.queue or [SHARED]
        duration_s = partial(closed_loop.duration_s, self.settings, len(specs) * len(queues))
        return [
            replace(
                spec,
                timing={"duration": duration_s(spec.accelerated)},
                marks={} if queue == SHARED else {"queue": queue},
            )
            for queue in queues
            for spec in specs
        ]

    def intention(self, cases: list[PreparedCase]) -> str:
        settings, closed_s = self.settings, closed_loop.expected_s(self.settings, cases)
        if settings.generates and not (settings.offers_rates and settings.duration):
            budget = text.duration(settings.budget)
            return f"Expected time: about {budget} (--budget), and one start of each server."
        what = "peak" if any(prepared.case.server for prepared in cases) else "service times"
        first = f"about {text.duration(closed_s)} for the {what}"
        offers = sum(not prepared.case.error for prepared in cases) * max(1, len(settings.rate))
        if settings.offers_rates and settings.duration:
            load_s = offers * settings.duration
            return (
                f"Expected time: about {text.duration(closed_s + load_s)}: {first}, and "
                f"{text.duration(load_s)} of real load."
            )
        least_s = closed_s + (offers if settings.offers_rates else 1) * (open_loop.LEAST_S + 1)
        if least_s > settings.budget:
            return (
                f"Expected time: about {text.duration(least_s)}. That is over --budget, but it "
                "cannot take less."
            )
        return (
            f"Expected time: up to {text.duration(settings.budget)} (--budget): {first}, and the "
            "rest for real load, which stops early if it has the answer."
        )

    def measure(self, measurement: Measurement) -> None:
        if self.settings.generates:
            SingleStarts(measurement, lambda: self.settings, self._gaps).measure(measurement.cases)
            result = measurement.result
            result.stopped_by = "failure" if all(case.error for case in result.cases) else "trials"
            result.status = "complete"
            return measurement.save()
        closed_loop.measure(measurement, self.settings)
        open_loop.measure(measurement, measurement.cases, self.settings, self._gaps)

    @classmethod
    def exit_status(cls, result: Result) -> int:
        """Return 1 as well if a server had no load, since nothing predicts a server's limit."""
        is_unknown = any(
            all(case.server and not case.curve for case in rivals)
            for rivals in result.by_model().values()
        )
        return 1 if is_unknown else super().exit_status(result)

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        rivals = list(result.by_model().values())
        plots = curves.latency_against_rate(rivals[0]) if len(rivals) == 1 else []
        return [
            *token_rates.instance_against_user(result.cases),
            *plots,
            *super().headlines(result),
        ]


def load(
    *models: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Find each case's `capacity` under a latency target, as `percore load` does."""
    return python_api.measure(Load, models, args, kwargs, progress, settings)
