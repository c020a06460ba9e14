"""Builds a space of set-ups from the machine and the model, and searches it."""

from __future__ import annotations

import time
from typing import Any

from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.trial_capacity import TrialLoad
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.commands.tune import agreement_report, answer, charts, finals, report
from percore.commands.tune.language_model import LanguageModelTuner
from percore.commands.tune.search import Tuner
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.single_model import SingleModelTuner
from percore.commands.tune.together import TogetherTuner
from percore.host.cpu import Topology
from percore.instance_types.served import generates
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.progress import Progress
from percore.reports.charts import token_rates
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block, Paragraph
from percore.results.models import Result


class Tune(MeasuringCommand[TuneSettings]):
    """A search for the best set-up of one model, or of several that run together."""

    settings_type = TuneSettings
    implied_settings = ("keep_samples",)
    describe = staticmethod(report.describe)
    next_step = staticmethod(report.next_step)
    _tuner: Tuner

    def __init__(self, settings: TuneSettings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._began = time.monotonic()
        self._gaps = arrival_gaps(settings, progress)

    def specs(self, machine: Machine) -> list[CaseSpec]:
        alone = LanguageModelTuner if self.settings.generates else SingleModelTuner
        tuner_type = TogetherTuner if self.settings.together else alone
        self._tuner = tuner_type(self.settings, machine)
        self._choosing_s = time.monotonic() - self._began
        return self._tuner.specs

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        # Any wait for another run to give up the cores is no part of the budget.
        self._began = time.monotonic() - self._choosing_s
        return self._tuner.prepare(preparer, earlier)

    def begin(self, result: Result) -> None:
        [default] = result.cases
        result.search = self._search = self._tuner.new_record(default.id)

    def intention(self, cases: list[PreparedCase]) -> str:
        return self._tuner.intention(self._search, time.monotonic() - self._began)

    def forecast(self, result: Result, cases: list[PreparedCase]) -> list[Block]:
        assert result.search
        intention = self._tuner.intention(result.search, 0)
        return [*self._tuner.describe_space(result), Paragraph(intention, "answer")]

    def measure(self, measurement: Measurement) -> None:
        settings, traffic = self.settings, None
        if settings.targets:
            traffic = TrialLoad(settings.targets[0], self._gaps, settings.seed, settings.max_wait)
        self._tuner.measure(measurement, traffic, time.monotonic() - self._began)

    @classmethod
    def analyse(cls, result: Result, margin: float, adaptive: bool) -> Result:
        return cls.examine(finals.summarise(result, margin, adaptive))

    @classmethod
    def exit_status(cls, result: Result) -> int:
        """A search expects some set-ups to fail, and fails if none runs and meets its target."""
        return 0 if answer.usable_pick(result) else 1

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        if any(map(generates, result.cases)):
            return [*token_rates.instance_against_user(result.cases), charts.finalists(result)]
        return [
            charts.finalists(result),
            agreement_report.chart(result),
            charts.all_tried(result),
            *super().headlines(result),
        ]

    @classmethod
    def overview_charts(cls, result: Result) -> list[Chart]:
        if any(map(generates, result.cases)):
            return []
        return [agreement_report.chart(result), charts.all_tried(result)]


def tune(
    *models: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Search for the best set-up, as `percore tune` does. It is the result's `pick`."""
    return python_api.measure(Tune, models, args, kwargs, progress, settings)
